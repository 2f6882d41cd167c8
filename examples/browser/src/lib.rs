//! minke in a browser: the same graph, models and kernels, on WebGPU. `scripts/browser` builds it.
//!
//! Start at [`Chat`]. A page must not block, so this drives the engine itself and awaits each step.
#![cfg(target_arch = "wasm32")]

mod files;

use minke_chat::{AnswerParser, Conversation, Jinja, Message, Part, Piece, Reasoning, Template, Turn};
use minke_engine::{Engine, Event, Generation, Request, SequenceId, Settings, Token, Want};
use minke_formats::Checkpoint;
use minke_gpu::{Adapter, Gpu};
use minke_graph::{CacheType, Class, Precision};
use minke_models::{Family, Model};
use minke_tokenizer::Tokenizer;
use wasm_bindgen::prelude::*;

pub use crate::files::Files;

const CONTEXT: usize = 4096;
/// Short steps leave the GPU to the rest of the page.
const CHUNK: usize = 128;
/// They share 4 GiB of addresses with the files.
const CHECKPOINT_BYTES: u64 = 64 << 20;

/// A loaded model and a conversation with it. Await each call before the next.
#[wasm_bindgen]
pub struct Chat {
    engine: Engine,
    checkpoint: Checkpoint,
    tokenizer: Tokenizer,
    conversation: Conversation,
    answering: Option<(SequenceId, AnswerParser)>,
}

/// An answer so far.
#[wasm_bindgen(getter_with_clone)]
#[derive(Default)]
pub struct Answer {
    /// What the model has thought first.
    pub reasoning: String,
    /// What it has said.
    pub text: String,
    /// Tokens in both.
    pub tokens: usize,
    /// Whether it has ended.
    pub is_over: bool,
    /// Whether it has ended for want of room, or because it kept repeating itself.
    pub is_cut_off: bool,
}

#[wasm_bindgen]
impl Answer {
    /// An empty one.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }
}

#[wasm_bindgen]
impl Chat {
    /// Puts a model on the browser's GPU. An `exact` one computes in F32 throughout.
    pub async fn load(files: Files, exact: bool) -> Result<Self, JsError> {
        console_error_panic_hook::set_once();
        let checkpoint = files.into_checkpoint()?;
        let (mut model, resources) = Model::load(&checkpoint)?;
        let tokenizer = Tokenizer::of(&checkpoint)?;
        for token in minke_chat::end_of_turn_tokens(None, &checkpoint, &tokenizer) {
            model.add_stop_token(token);
        }

        let mut settings = Settings::default();
        settings.context = Some(CONTEXT.min(model.info().documented_context));
        (settings.chunk, settings.checkpoint_bytes) = (CHUNK, CHECKPOINT_BYTES);
        if exact {
            (settings.precision, settings.cache_type) = (Precision::Exact, CacheType::F32);
        }
        let no_adapter =
            |_| JsError::new("this browser offers no WebGPU; turn it on, or use another browser");
        let gpu = Gpu::open(&Adapter::find(None).await.map_err(no_adapter)?, Default::default()).await?;
        let engine = Engine::new(model, resources, vec![Box::new(gpu)], &settings, &|_| {}).await?;
        Ok(Self { engine, checkpoint, tokenizer, conversation: Conversation::default(), answering: None })
    }

    /// Starts the answer to a further question, with the checkpoint's own sampling.
    pub fn ask(&mut self, question: String, reasons: bool, seed: u32) -> Result<(), JsError> {
        let (info, mut conversation) = (self.engine.model(), self.conversation.clone());
        conversation.messages.push(Message::User([Part::Text(question)].into_iter().collect()));
        conversation.reasoning = if reasons { Reasoning::Low } else { Reasoning::Off };
        let is_v4 = matches!(info.family, Family::DeepSeekV4 | Family::DeepSeekV41);
        let source = is_v4.then_some(include_str!("deepseek.jinja"));
        let template = Template::Jinja(Box::new(Jinja::new(source, &self.checkpoint, &self.tokenizer)?));
        let prompt = template.render(&conversation, &self.tokenizer)?;
        let ids = prompt.encode(&self.tokenizer)?.ids;
        if ids.len() >= self.engine.context() {
            return Err(JsError::new("the context is full; ask something shorter, or pick the model again"));
        }
        let revision = info.revision.map(|(detected, _)| detected);
        let mut generation = Generation::new(info.sampling.for_release(revision));
        generation.seed = seed.into();
        let sequence = self.engine.submit(Request::answer(&ids, generation))?[0];
        (self.conversation, self.answering) = (conversation, Some((sequence, AnswerParser::after(&prompt))));
        Ok(())
    }

    /// Runs one step, and adds to the answer. With `stop`, that is its last.
    pub async fn step(&mut self, mut answer: Answer, stop: bool) -> Result<Answer, JsError> {
        let (sequence, mut parser) = self.answering.take().ok_or(JsError::new("nothing was asked"))?;
        if stop {
            self.engine.cancel(sequence);
        }
        let mut pieces = Vec::new();
        for (_, event) in self.engine.step().await {
            match event {
                Event::Token { token, .. } => {
                    answer.tokens += 1;
                    pieces.extend(parser.push(token, &self.tokenizer));
                }
                Event::Finished(reason) => {
                    (answer.is_over, answer.is_cut_off) = (true, reason.is_length());
                    pieces.extend(parser.finish());
                }
                Event::Failed(error) => {
                    self.conversation.messages.pop();
                    return Err(error.into());
                }
                _ => {}
            }
        }
        for piece in pieces {
            match piece {
                Piece::Reasoning(more) => answer.reasoning += &more,
                Piece::Text(more) => answer.text += &more,
                _ => {}
            }
        }
        if answer.is_over {
            let turn = Turn { text: answer.text.clone(), ..Turn::default() };
            self.conversation.messages.push(Message::Assistant(turn));
        } else {
            self.answering = Some((sequence, parser));
        }
        Ok(answer)
    }

    /// As `minke logits`: [tokens, vocabulary], with the tokens after `prefill` decoded singly.
    pub async fn logits(&mut self, ids: Vec<u32>, prefill: usize) -> Result<Vec<f32>, JsError> {
        let class = |position| if position < prefill { Class::Prompt } else { Class::Output };
        let tokens = ids.iter().enumerate().map(|(at, &id)| Token::new(id, class(at), Want::Logits));
        self.engine.submit(Request { tokens: tokens.collect(), singly: true, ..Request::default() })?;
        let mut all = Vec::new();
        while !self.engine.is_idle() {
            for (_, event) in self.engine.step().await {
                match event {
                    Event::Logits { logits, .. } => all.extend(logits),
                    Event::Failed(error) => return Err(error.into()),
                    _ => {}
                }
            }
        }
        Ok(all)
    }
}
