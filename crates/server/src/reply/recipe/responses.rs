//! Replies of OpenAI's Responses.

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
use minke_runtime::Usage;
use serde_json::{Map, Value, json};

use super::{chunk, counts, generate, json, request, start};
use crate::items::ItemStore;
use crate::job::Update;
use crate::reply::fragments::{FragmentId, Fragments};
use crate::reply::{ReplyMetadata, Writer};

/// What a reply needs to know of its request.
#[derive(Default)]
pub(crate) struct ResponsesOptions {
    /// The names of custom tools, which take free text.
    pub custom: HashSet<String>,
    /// Maps a tool's name in the prompt to its namespace and its name within that namespace.
    pub namespaced: HashMap<String, (String, String)>,
    /// Request fields that the response repeats unchanged.
    pub repeated: Map<String, Value>,
    /// Whether a call of `tool_search` is the client's search for tools.
    pub has_tool_search: bool,
    /// Where output items are kept, and the salt of the API key, unless the request has `store: false`.
    pub store: Option<(Arc<ItemStore>, CacheSalt)>,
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
    metadata: ReplyMetadata,
    generator: ResponsesChunkGenerator,
    repeated: Map<String, Value>,
    namespaced: HashMap<String, (String, String)>,
    /// The `name` of the output item that was added last.
    name: Value,
    /// The response object, from the last event that had one.
    response: Value,
    events: usize,
    is_within_call: bool,
    store: Option<(Arc<ItemStore>, CacheSalt)>,
    /// The logprobs of each message, by its id. The generator would copy them into every event that has the message.
    logprobs: HashMap<String, FragmentId>,
    fragments: Fragments,
}

impl Responses {
    pub fn new(
        metadata: ReplyMetadata,
        ResponsesOptions { custom, namespaced, mut repeated, has_tool_search, store }: ResponsesOptions,
    ) -> Self {
        let mut request = request(&metadata);
        request.response_options.custom_tool_names = custom;
        request.response_options.client_tool_search = has_tool_search;
        request.response_options.namespace_tool_map = Some(namespaced.clone());
        let generator = ResponsesRequest::chunk_generator(
            &request,
            format!("resp_{}", metadata.id),
            metadata.model.clone(),
        );
        let sampling = metadata.generation.sampling;
        repeated.extend(
            [("temperature", sampling.temperature), ("top_p", sampling.top_p)]
                .map(|(key, value)| (key.to_owned(), crate::routes::shortest_decimal(value))),
        );
        Self {
            store,
            logprobs: HashMap::new(),
            fragments: Fragments::new(&metadata.id),
            metadata,
            generator,
            repeated,
            namespaced,
            name: Value::Null,
            response: Value::Null,
            events: 0,
            is_within_call: false,
        }
    }

    /// Splits a custom tool call's name into namespace and name. The generator does so only for functions.
    fn qualify(&self, item: &mut Value) {
        let name = item["name"].as_str().filter(|_| item["type"] == "custom_tool_call");
        if let Some((namespace, name)) = name.and_then(|name| self.namespaced.get(name)) {
            item["namespace"] = namespace.as_str().into();
            item["name"] = name.as_str().into();
        }
    }

    /// Adds the logprobs of message `id` to `text`, which is its text part in an item or in an event.
    fn attach_logprobs(&self, id: &Value, text: Option<&mut Value>) {
        if let Some((array, text)) = id.as_str().and_then(|id| self.logprobs.get(id)).zip(text) {
            text["logprobs"] = self.fragments.placeholder(*array);
        }
    }

    fn complete(&self, item: &mut Value) {
        self.qualify(item);
        self.attach_logprobs(&item["id"].clone(), item.pointer_mut("/content/0"));
    }

    /// Numbers the generator's events, fills in what it leaves out, and stores finished items.
    fn send(&mut self, mut events: Vec<Value>) -> Vec<Value> {
        for event in &mut events {
            event["sequence_number"] = self.events.into();
            self.events += 1;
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
                    self.attach_logprobs(&event["item"]["id"].clone(), event.pointer_mut("/item/content/0"));
                }
                Some("response.output_text.done") => self.attach_logprobs(&id, Some(event)),
                Some("response.content_part.done") => self.attach_logprobs(&id, event.get_mut("part")),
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
        let mut chunk = chunk(&update, &self.metadata);
        let logprobs = match &mut chunk {
            Some(OutputChunk::Content { logprobs, .. }) => logprobs.take(),
            _ => None,
        };
        let events = chunk.map_or(Vec::new(), |chunk| generate(&mut self.generator, chunk));
        let mut events: Vec<_> = events.iter().map(json).collect();
        if let Some((logprobs, delta)) = logprobs.zip(events.last_mut()) {
            let id = delta["item_id"].as_str().unwrap_or_default().to_owned();
            let array = *self.logprobs.entry(id).or_insert_with(|| self.fragments.add_array());
            delta["logprobs"] =
                logprobs.iter().map(|token| json(&ResponsesTokenLogprob::from(token))).collect();
            for token in delta["logprobs"].as_array().into_iter().flatten() {
                self.fragments.push(array, token);
            }
        }
        match update {
            Update::Piece { piece, .. } => {
                self.is_within_call = matches!(piece, Piece::Call(_) | Piece::Arguments(_))
            }
            Update::Ended { end, usage, .. } => {
                // A call that was cut off gets no `done` events, since Codex runs any call that is done, whatever its
                // status.
                if self.is_within_call {
                    events.drain(..events.len() - 1);
                }
                for response in events.iter_mut().filter_map(|event| event.get_mut("response")) {
                    response["usage"] = json(&ResponsesUsage::from(counts(&usage)));
                    response["usage"]["input_tokens_details"]["cache_write_tokens"] = 0.into();
                    self.metadata.add_extensions(response, &end, &usage);
                }
            }
            Update::Failed(error) => {
                let mut response = self.response.take();
                response["status"] = "failed".into();
                response["error"] = json!({ "code": error.code(), "message": error.message });
                events.push(json!({ "type": "response.failed", "response": response }));
            }
            Update::Progress { .. } | Update::Prompt { .. } | Update::Embedded { .. } => {}
        }
        self.send(events)
    }

    fn idle(&mut self) -> Vec<Value> {
        self.send(vec![json!({ "type": "response.in_progress", "response": self.response })])
    }

    fn print(&mut self, event: &Value) -> String {
        self.fragments.print(event)
    }

    fn whole(&mut self) -> String {
        self.fragments.print(&self.response)
    }
}
