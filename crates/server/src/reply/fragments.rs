//! Fragments of JSON text that are spliced into a reply verbatim.
//!
//! A `Value` cannot hold every number, and takes over a kilobyte for one logprob. So a reply has a placeholder string for
//! such a part, which is replaced when the reply is serialized.

use serde_json::Value;

pub(super) struct Fragments {
    /// The prefix of each placeholder. It has the reply's random id, which neither the model nor the client knows
    /// beforehand.
    mark: String,
    texts: Vec<String>,
}

/// The index of a fragment.
#[derive(Clone, Copy)]
pub(super) struct FragmentId(usize);

impl Fragments {
    pub fn new(reply_id: &str) -> Self {
        Self { mark: format!("insert of {reply_id} number "), texts: Vec::new() }
    }

    pub fn add(&mut self, json: String) -> FragmentId {
        self.texts.push(json);
        FragmentId(self.texts.len() - 1)
    }

    pub fn add_array(&mut self) -> FragmentId {
        self.add("[]".to_owned())
    }

    /// Appends an item to an array.
    pub fn push(&mut self, array: FragmentId, item: &Value) {
        let text = &mut self.texts[array.0];
        text.pop();
        text.extend((text.len() > 1).then_some(','));
        *text += &item.to_string();
        text.push(']');
    }

    pub fn placeholder(&self, id: FragmentId) -> Value {
        format!("{}{}", self.mark, id.0).into()
    }

    /// Serializes a reply, with each placeholder replaced by its fragment.
    pub fn print(&self, reply: &Value) -> String {
        let json = reply.to_string();
        let start = format!("\"{}", self.mark);
        let mut parts = json.split(&start);
        let mut printed = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let found = part
                .split_once('"')
                .and_then(|(index, rest)| Some([self.texts.get(index.parse::<usize>().ok()?)?, rest]));
            printed.extend(found.unwrap_or([&start, part]));
        }
        printed
    }

    /// Drops all fragments. Call it only when no later event has a placeholder for them.
    pub fn clear(&mut self) {
        self.texts.clear();
    }
}
