//! minke in a browser: the same graph, models and kernels, on WebGPU. `scripts/browser` builds it.
//!
//! Start at [`Chat`]. A page must not block, so it awaits each step of the runtime.
#![cfg(target_arch = "wasm32")]

mod files;

use minke_chat::{Conversation, Message, Piece, Reasoning, Turn};
use minke_engine::{Report, Settings, Token};
use minke_gpu::{Adapter, Gpu};
use minke_graph::{CacheType, Phase, Precision};
use minke_models::{Family, PromptFormat};
use minke_runtime::{Event, Finish, InputOptions, OpenModel, Overrides, RequestId, Runtime};
use wasm_bindgen::prelude::*;

pub use crate::files::Files;

const CONTEXT: usize = 4096;
/// Short steps leave the GPU to the rest of the page.
const CHUNK: usize = 128;
/// The prefix cache's snapshots share 4 GiB of addresses with the files.
const SNAPSHOT_BYTES: u64 = 64 << 20;

/// A loaded model and a conversation with it. Await each call before the next.
#[wasm_bindgen]
pub struct Chat {
    runtime: Runtime,
    conversation: Conversation,
    answering: Option<RequestId>,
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
    /// An answer with no tokens yet.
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
        let has_template = Family::of(&checkpoint)?.prompt_format() == PromptFormat::Jinja;
        let chat_template = (!has_template).then(|| include_str!("deepseek.jinja").to_owned());
        let model =
            OpenModel::new(checkpoint, Overrides { chat_template, now: today(), ..Overrides::default() })?;

        let mut settings = Settings::default();
        settings.context = Some(CONTEXT.min(model.input.model().documented_context));
        settings.chunk = CHUNK;
        settings.snapshot_bytes = SNAPSHOT_BYTES;
        if exact {
            settings.precision = Precision::Exact;
            settings.cache_type = CacheType::F32;
        }
        let no_adapter =
            |_| JsError::new("this browser offers no WebGPU; turn it on, or use another browser");
        let options = minke_gpu::Options { falls_back: true, ..Default::default() };
        let gpu = Gpu::open(&Adapter::find(None).await.map_err(no_adapter)?, options).await?;
        let runtime = model.load_on(Box::new(gpu), &settings).await?;
        Ok(Self { runtime, conversation: Conversation::default(), answering: None })
    }

    /// Starts the answer to a further question, with the checkpoint's own sampling.
    pub fn ask(&mut self, question: String, reasons: bool, seed: u32) -> Result<(), JsError> {
        let mut conversation = self.conversation.clone();
        conversation.messages.push(Message::User(question.into()));
        conversation.reasoning = if reasons { Reasoning::Low } else { Reasoning::Off };
        let mut request = self.runtime.input().chat_request(&conversation, InputOptions::default())?;
        if request.tokens().len() >= self.runtime.engine().context() {
            return Err(JsError::new("the context is full; ask something shorter, or pick the model again"));
        }
        request.generation.seed = seed.into();
        self.answering = Some(self.runtime.submit(request)?);
        self.conversation = conversation;
        Ok(())
    }

    /// Runs one step, and adds to the answer. With `stop`, that step is its last.
    pub async fn step(&mut self, mut answer: Answer, stop: bool) -> Result<Answer, JsError> {
        let request = self.answering.ok_or(JsError::new("nothing was asked"))?;
        if stop {
            self.runtime.cancel(request);
        }
        for (_, event) in self.runtime.step().await {
            match event {
                Event::Token { .. } => answer.tokens += 1,
                Event::Piece { piece: Piece::Reasoning(more), .. } => answer.reasoning += &more,
                Event::Piece { piece: Piece::Text(more), .. } => answer.text += &more,
                Event::Finished { finish, .. } => {
                    answer.is_over = true;
                    answer.is_cut_off =
                        matches!(finish, Finish::MaxTokens | Finish::ContextFull | Finish::Repetition);
                    self.answering = None;
                    self.conversation
                        .messages
                        .push(Message::Assistant(Turn { text: answer.text.clone(), ..Turn::default() }));
                }
                Event::Failed { error, .. } => {
                    self.answering = None;
                    self.conversation.messages.pop();
                    return Err(error.into());
                }
                _ => {}
            }
        }
        Ok(answer)
    }

    /// As `minke logits`: [tokens, vocabulary], with each token after `prefill` decoded in a step of its own.
    pub async fn logits(&mut self, ids: Vec<u32>, prefill: usize) -> Result<Vec<f32>, JsError> {
        let phase = |position| if position < prefill { Phase::Prefill } else { Phase::Decode };
        let tokens =
            ids.iter().enumerate().map(|(position, &id)| Token::new(id, phase(position), Report::Logits));
        let engine = self.runtime.engine_mut();
        engine.submit(minke_engine::Request {
            tokens: tokens.collect(),
            one_row_per_step: true,
            ..Default::default()
        })?;
        let mut all = Vec::new();
        while !engine.is_idle() {
            for (_, event) in engine.step().await {
                match event {
                    minke_engine::Event::Logits { logits, .. } => all.extend(logits),
                    minke_engine::Event::Failed(error) => return Err(error.into()),
                    _ => {}
                }
            }
        }
        Ok(all)
    }
}

/// The local date, for chat templates that state it.
fn today() -> Option<minke_chat::DateTime> {
    let now = js_sys::Date::new_0();
    format!("{:04}-{:02}-{:02}", now.get_full_year(), now.get_month() + 1, now.get_date()).parse().ok()
}
