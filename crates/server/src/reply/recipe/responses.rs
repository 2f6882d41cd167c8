use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use deepseek_recipe::openai::responses::request::ResponsesRequest;
use deepseek_recipe::openai::responses::response::{
    ResponsesChunkGenerator, ResponsesTokenLogprob, ResponsesUsage,
};
use deepseek_recipe::request::{ConversionOptions, ModelVersion, ProtocolRequest};
use deepseek_recipe::stream::OutputChunk;
use minke_chat::{Piece, Tool};
use minke_engine::CacheSalt;
use serde_json::{Map, Value, json};

use super::{chunk, counts, generate, json, request, start};
use crate::items::Items;
use crate::job::Update;
use crate::reply::inserts::{Insert, Inserts};
use crate::reply::{Head, Writer};
use minke_runtime::Usage;

/// What a reply needs to know of its request.
#[derive(Default)]
pub(crate) struct Offer {
    /// Tools that take free text.
    pub custom: HashSet<String>,
    /// From the name that the model knows to the namespace, and the name within it.
    pub namespaced: HashMap<String, (String, String)>,
    /// Fields that go back as they came.
    pub repeated: Map<String, Value>,
    /// Whether a call of `tool_search` is the client's search for tools.
    pub has_tool_search: bool,
    /// Where output items are kept, and the salt of the API key, unless the request has `store: false`.
    pub store: Option<(Arc<Items>, CacheSalt)>,
}

/// Codex's tool for editing files, as DeepSeek's own service describes it to the model.
pub(crate) fn apply_patch() -> Option<Tool> {
    let request =
        json!({ "model": "any", "input": ".", "tools": [{ "type": "custom", "name": "apply_patch" }] });
    let options = ConversionOptions::new().with_model_alias("any", ModelVersion::DeepseekV4Pro);
    let tool = serde_json::from_value::<ResponsesRequest>(request)
        .ok()?
        .convert(options)
        .ok()?
        .conversation
        .tools
        .pop()?;
    Some(Tool {
        name: tool.name,
        description: tool.description?,
        parameters: tool.parameters,
        strict: false,
        deferred: false,
    })
}

pub(in crate::reply) struct Responses {
    head: Head,
    generator: ResponsesChunkGenerator,
    repeated: Map<String, Value>,
    namespaced: HashMap<String, (String, String)>,
    /// That of the last item to be added.
    name: Value,
    /// As of the last event that had it.
    response: Value,
    events: usize,
    is_within_call: bool,
    store: Option<(Arc<Items>, CacheSalt)>,
    /// Those of each message, by its id. The generator would copy them into every event that has the message.
    logprobs: HashMap<String, Insert>,
    inserts: Inserts,
}

impl Responses {
    pub fn new(
        head: Head,
        Offer { custom, namespaced, mut repeated, has_tool_search, store }: Offer,
    ) -> Self {
        let mut request = request(&head);
        request.response_options.custom_tool_names = custom;
        request.response_options.client_tool_search = has_tool_search;
        request.response_options.namespace_tool_map = Some(namespaced.clone());
        let generator =
            ResponsesRequest::chunk_generator(&request, format!("resp_{}", head.id), head.model.clone());
        let sampling = head.generation.sampling;
        repeated.extend(
            [("temperature", sampling.temperature), ("top_p", sampling.top_p)]
                .map(|(key, value)| (key.to_owned(), crate::routes::short(value))),
        );
        Self {
            store,
            logprobs: HashMap::new(),
            inserts: Inserts::new(&head.id),
            head,
            generator,
            repeated,
            namespaced,
            name: Value::Null,
            response: Value::Null,
            events: 0,
            is_within_call: false,
        }
    }

    /// The generator parts a namespace only from a function's name.
    fn qualify(&self, item: &mut Value) {
        let name = item["name"].as_str().filter(|_| item["type"] == "custom_tool_call");
        if let Some((namespace, name)) = name.and_then(|name| self.namespaced.get(name)) {
            (item["namespace"], item["name"]) = (namespace.as_str().into(), name.as_str().into());
        }
    }

    /// Gives the text of a message, in an item or in an event about its part, the logprobs that it has had.
    fn score(&self, id: &Value, text: Option<&mut Value>) {
        if let Some((array, text)) = id.as_str().and_then(|id| self.logprobs.get(id)).zip(text) {
            text["logprobs"] = self.inserts.stand_in(*array);
        }
    }

    fn complete(&self, item: &mut Value) {
        self.qualify(item);
        self.score(&item["id"].clone(), item.pointer_mut("/content/0"));
    }

    fn send(&mut self, mut events: Vec<Value>) -> Vec<Value> {
        for event in &mut events {
            (event["sequence_number"], self.events) = (self.events.into(), self.events + 1);
            let id = event["item_id"].clone();
            match event["type"].as_str() {
                Some("response.output_item.added") => {
                    self.name = event["item"]["name"].clone();
                    self.qualify(&mut event["item"]);
                }
                Some("response.output_item.done") => {
                    self.qualify(&mut event["item"]);
                    if let Some((items, key)) = &self.store {
                        items.insert(*key, &event["item"]);
                    }
                    self.score(&event["item"]["id"].clone(), event.pointer_mut("/item/content/0"));
                }
                Some("response.output_text.done") => self.score(&id, Some(event)),
                Some("response.content_part.done") => self.score(&id, event.get_mut("part")),
                Some("response.function_call_arguments.done") => event["name"] = self.name.clone(),
                _ => {}
            }
            if let Some(Value::Object(response)) = event.get_mut("response") {
                let output = response.get_mut("output").and_then(Value::as_array_mut);
                for item in output.into_iter().flatten() {
                    self.complete(item);
                }
                response.extend(self.repeated.clone());
                self.response = response.clone().into();
            }
        }
        events
    }
}

impl Writer for Responses {
    fn start(&mut self, usage: &Usage) -> Vec<Value> {
        let events = generate(&mut self.generator, start(usage));
        self.send(events.iter().map(json).collect())
    }

    fn write(&mut self, update: Update) -> Vec<Value> {
        let mut chunk = chunk(&update, &self.head);
        let scores = match &mut chunk {
            Some(OutputChunk::Content { logprobs, .. }) => logprobs.take(),
            _ => None,
        };
        let events = chunk.map_or(Vec::new(), |chunk| generate(&mut self.generator, chunk));
        let mut events: Vec<_> = events.iter().map(json).collect();
        if let Some((scores, delta)) = scores.zip(events.last_mut()) {
            let id = delta["item_id"].as_str().unwrap_or_default().to_owned();
            let array = *self.logprobs.entry(id).or_insert_with(|| self.inserts.add_array());
            delta["logprobs"] =
                scores.iter().map(|score| json(&ResponsesTokenLogprob::from(score))).collect();
            for score in delta["logprobs"].as_array().into_iter().flatten() {
                self.inserts.push(array, score);
            }
        }
        match update {
            Update::Piece { piece, .. } => {
                self.is_within_call = matches!(piece, Piece::Call(_) | Piece::Arguments(_))
            }
            Update::Ended { end, usage, .. } => {
                // Codex runs any call that is done, whatever its status says.
                if self.is_within_call {
                    events.drain(..events.len() - 1);
                }
                for response in events.iter_mut().filter_map(|event| event.get_mut("response")) {
                    response["usage"] = json(&ResponsesUsage::from(counts(&usage)));
                    response["usage"]["input_tokens_details"]["cache_write_tokens"] = 0.into();
                    self.head.sign(response, &end, &usage);
                }
            }
            Update::Failed(error) => {
                let mut response = self.response.take();
                (response["status"], response["error"]) =
                    ("failed".into(), json!({ "code": error.code(), "message": error.message }));
                events.push(json!({ "type": "response.failed", "response": response }));
            }
            Update::Progress { .. } | Update::Prompt { .. } => {}
        }
        self.send(events)
    }

    fn idle(&mut self) -> Vec<Value> {
        self.send(vec![json!({ "type": "response.in_progress", "response": self.response })])
    }

    fn print(&mut self, event: &Value) -> String {
        self.inserts.print(event)
    }

    fn whole(&mut self) -> String {
        self.inserts.print(&self.response)
    }
}
