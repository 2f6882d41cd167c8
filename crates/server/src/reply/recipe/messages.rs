//! Replies of Anthropic's Messages.

use deepseek_recipe::anthropic::messages::response::{
    MessagesChunkGenerator, MessagesResponse, MessagesStreamEvent,
};
use deepseek_recipe::response::{Accumulate, ProtocolResponse};
use deepseek_recipe::stream::OutputChunk;
use minke_chat::Piece;
use minke_runtime::Usage;
use serde_json::{Value, json};

use super::{chunk, counts, generate, json, start};
use crate::error::ErrorFormat;
use crate::job::{StopReason, Update};
use crate::reply::fragments::Fragments;
use crate::reply::{ReplyMetadata, Writer};

pub(in crate::reply) struct Messages {
    metadata: ReplyMetadata,
    generator: MessagesChunkGenerator,
    whole: MessagesResponse,
    /// An empty piece of the content block that is open, or that will open first. It serves as the keep-alive event.
    empty_piece: Piece,
    /// The JSON text of each tool call's `input`.
    inputs: Vec<String>,
    last: Option<(StopReason, Usage)>,
}

impl Messages {
    pub fn new(metadata: ReplyMetadata) -> Self {
        let id = format!("msg_{}", metadata.id);
        Self {
            generator: MessagesChunkGenerator::new(&id, &metadata.model, metadata.opens_reasoning),
            whole: MessagesResponse::new(id, metadata.model.clone(), metadata.created, 0, 0),
            empty_piece: if metadata.opens_reasoning {
                Piece::Reasoning(String::new())
            } else {
                Piece::Text(String::new())
            },
            inputs: Vec::new(),
            last: None,
            metadata,
        }
    }

    fn emit(&mut self, chunk: OutputChunk) -> Vec<Value> {
        let mut events = Vec::new();
        for mut event in generate(&mut self.generator, chunk) {
            if let (MessagesStreamEvent::MessageDelta { usage, .. }, Some((_, final_usage))) =
                (&mut event, &self.last)
            {
                *usage = counts(final_usage).into();
            }
            if self.metadata.stream { events.push(json(&event)) } else { self.whole.accumulate(event) }
        }
        for event in events.iter_mut().filter(|event| event["type"] == "message_delta") {
            self.add_extensions(event);
        }
        events
    }

    fn add_extensions(&self, reply: &mut Value) {
        if let Some((end, usage)) = &self.last {
            reply["usage"]["output_tokens_details"] = json!({ "thinking_tokens": usage.reasoning_tokens });
            if matches!(end, StopReason::Length(StopReason::CONTEXT_FULL)) {
                let holder = if self.metadata.stream { &mut reply["delta"] } else { &mut *reply };
                holder["stop_reason"] = "model_context_window_exceeded".into();
            }
            self.metadata.add_extensions(reply, end, usage);
        }
    }
}

impl Writer for Messages {
    fn start(&mut self, usage: &Usage) -> Vec<Value> {
        self.emit(start(usage))
    }

    fn write(&mut self, update: Update) -> Vec<Value> {
        match &update {
            Update::Piece { piece: Piece::Reasoning(_), .. } => {
                self.empty_piece = Piece::Reasoning(String::new())
            }
            Update::Piece { piece: Piece::Text(_), .. } => self.empty_piece = Piece::Text(String::new()),
            Update::Piece { piece: Piece::Call(_), .. } => {
                self.empty_piece = Piece::Arguments(String::new());
                self.inputs.push(String::new());
            }
            Update::Piece { piece: Piece::Arguments(text), .. } => {
                if let Some(input) = self.inputs.last_mut() {
                    *input += text;
                }
            }
            Update::Ended { end, usage, .. } => self.last = Some((end.clone(), *usage)),
            Update::Failed(error) => return vec![error.body(ErrorFormat::Anthropic)],
            Update::Piece { .. }
            | Update::Progress { .. }
            | Update::Prompt { .. }
            | Update::Embedded { .. } => {}
        }
        chunk(&update, &self.metadata).map_or(Vec::new(), |chunk| self.emit(chunk))
    }

    fn idle(&mut self) -> Vec<Value> {
        self.write(Update::Piece { choice: 0, piece: self.empty_piece.clone(), logprobs: Vec::new() })
    }

    /// Tool inputs are spliced in as the model wrote them, since a `Value` cannot hold every number.
    fn whole(&mut self) -> String {
        let mut whole = json(&self.whole);
        self.add_extensions(&mut whole);
        let mut fragments = Fragments::new(&self.metadata.id);
        let blocks = whole["content"].as_array_mut().into_iter().flatten();
        for (input, text) in blocks.filter_map(|block| block.get_mut("input")).zip(self.inputs.drain(..)) {
            let fragment = fragments.add(text);
            *input = fragments.placeholder(fragment);
        }
        fragments.print(&whole)
    }
}
