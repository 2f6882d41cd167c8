//! JSON text that goes into a reply as it is.
//!
//! A `Value` cannot hold every number, and takes over a kilobyte for one logprob. So a reply has a stand-in for such a part, which
//! is replaced when the reply is printed.

use serde_json::Value;

pub(super) struct Inserts {
    /// Starts each stand-in. It has the reply's random id, which neither the model nor the client knows beforehand.
    mark: String,
    texts: Vec<String>,
}

/// One of the texts.
#[derive(Clone, Copy)]
pub(super) struct Insert(usize);

impl Inserts {
    pub fn new(reply_id: &str) -> Self {
        Self { mark: format!("insert of {reply_id} number "), texts: Vec::new() }
    }

    pub fn add(&mut self, json: String) -> Insert {
        self.texts.push(json);
        Insert(self.texts.len() - 1)
    }

    pub fn add_array(&mut self) -> Insert {
        self.add("[]".to_owned())
    }

    /// Appends an item to an array.
    pub fn push(&mut self, array: Insert, item: &Value) {
        let text = &mut self.texts[array.0];
        text.pop();
        text.extend((text.len() > 1).then_some(','));
        *text += &item.to_string();
        text.push(']');
    }

    pub fn stand_in(&self, insert: Insert) -> Value {
        format!("{}{}", self.mark, insert.0).into()
    }

    pub fn print(&self, reply: &Value) -> String {
        let (json, start) = (reply.to_string(), format!("\"{}", self.mark));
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

    /// Forgets all texts, once no later event has a stand-in for them.
    pub fn clear(&mut self) {
        self.texts.clear();
    }
}
