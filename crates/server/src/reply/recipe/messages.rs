use deepseek_recipe::anthropic::messages::response::{
    MessagesChunkGenerator, MessagesResponse, MessagesStreamEvent,
};
use deepseek_recipe::response::{Accumulate, ProtocolResponse};
use deepseek_recipe::stream::OutputChunk;
use minke_chat::Piece;
use serde_json::{Value, json};

use super::{chunk, counts, generate, json, start};
use crate::error::Maker;
use crate::job::{End, Update};
use crate::reply::inserts::Inserts;
use crate::reply::{Head, Writer};
use minke_runtime::Usage;

pub(in crate::reply) struct Messages {
    head: Head,
    generator: MessagesChunkGenerator,
    whole: MessagesResponse,
    /// An empty piece of the block that is open, or that will be.
    nothing: Piece,
    /// Of each call.
    inputs: Vec<String>,
    last: Option<(End, Usage)>,
}

impl Messages {
    pub fn new(head: Head) -> Self {
        let id = format!("msg_{}", head.id);
        Self {
            generator: MessagesChunkGenerator::new(&id, &head.model, head.opens_reasoning),
            whole: MessagesResponse::new(id, head.model.clone(), head.created, 0, 0),
            nothing: if head.opens_reasoning {
                Piece::Reasoning(String::new())
            } else {
                Piece::Text(String::new())
            },
            inputs: Vec::new(),
            last: None,
            head,
        }
    }

    fn emit(&mut self, chunk: OutputChunk) -> Vec<Value> {
        let mut events = Vec::new();
        for mut event in generate(&mut self.generator, chunk) {
            if let (MessagesStreamEvent::MessageDelta { usage, .. }, Some((_, own))) =
                (&mut event, &self.last)
            {
                *usage = counts(own).into();
            }
            if self.head.stream { events.push(json(&event)) } else { self.whole.accumulate(event) }
        }
        events.iter_mut().filter(|event| event["type"] == "message_delta").for_each(|event| self.sign(event));
        events
    }

    fn sign(&self, reply: &mut Value) {
        if let Some((end, usage)) = &self.last {
            reply["usage"]["output_tokens_details"] = json!({ "thinking_tokens": usage.reasoning_tokens });
            if matches!(end, End::Cut(End::CONTEXT_FULL)) {
                let holder = if self.head.stream { &mut reply["delta"] } else { &mut *reply };
                holder["stop_reason"] = "model_context_window_exceeded".into();
            }
            self.head.sign(reply, end, usage);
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
                self.nothing = Piece::Reasoning(String::new())
            }
            Update::Piece { piece: Piece::Text(_), .. } => self.nothing = Piece::Text(String::new()),
            Update::Piece { piece: Piece::Call(_), .. } => {
                self.nothing = Piece::Arguments(String::new());
                self.inputs.push(String::new());
            }
            Update::Piece { piece: Piece::Arguments(text), .. } => {
                self.inputs.last_mut().into_iter().for_each(|input| *input += text)
            }
            Update::Ended { end, usage, .. } => self.last = Some((end.clone(), *usage)),
            Update::Failed(error) => return vec![error.body(Maker::Anthropic)],
            Update::Piece { .. } | Update::Progress { .. } | Update::Prompt { .. } => {}
        }
        chunk(&update, &self.head).map_or(Vec::new(), |chunk| self.emit(chunk))
    }

    fn idle(&mut self) -> Vec<Value> {
        self.write(Update::Piece { choice: 0, piece: self.nothing.clone(), scores: Vec::new() })
    }

    /// Inputs go in as the model wrote them, since a `Value` cannot hold every number.
    fn whole(&mut self) -> String {
        let mut whole = json(&self.whole);
        self.sign(&mut whole);
        let mut inserts = Inserts::new(&self.head.id);
        let blocks = whole["content"].as_array_mut().into_iter().flatten();
        for (input, text) in blocks.filter_map(|block| block.get_mut("input")).zip(self.inputs.drain(..)) {
            let insert = inserts.add(text);
            *input = inserts.stand_in(insert);
        }
        inserts.print(&whole)
    }
}
