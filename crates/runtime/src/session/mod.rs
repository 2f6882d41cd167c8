//! The blocking interface that the `minke` crate exports. Everything that is public here is stable.

mod answer;
mod batch;
mod embedding;
mod message;
mod prompt;

use std::fmt;
use std::path::Path;

use minke_chat::{Conversation, Reasoning};
use minke_engine::Generation;
use minke_formats::Checkpoint;
use minke_models::Pooling;

pub use self::answer::Answer;
pub use self::batch::{Batch, Canceller, Reply, Update};
pub use self::embedding::Embeddings;
pub use self::message::{Call, Image, Message, Piece};
pub use self::prompt::{Prompt, PromptOptions, ResponseFormat, Tool, ToolChoice};
use crate::setup::{Setup, find_vision_encoder};
use crate::{InputOptions, OpenModel, Options, Overrides, RawPrompt, Result, Runtime};

/// A model's files, opened and checked. Its weights are read only by [`load`](Self::load).
pub struct Model(OpenModel);

impl Model {
    /// Opens a GGUF or any part of one, or a folder of safetensors. A vision encoder in it or beside it is opened too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut model = OpenModel::new(Checkpoint::open(path.as_ref())?, Overrides::default())?;
        model.add_vision_encoder_by(find_vision_encoder);
        Ok(Self(model))
    }

    /// Gives the pooling for [`Session::embed`], if the model's files declare none or another one.
    pub fn with_pooling(mut self, pooling: Pooling) -> Result<Self> {
        self.0.set_pooling(pooling)?;
        Ok(self)
    }

    /// Opens a device and puts the weights on it. What does not fit is refused before any weight is read.
    pub fn load(self, options: &Options) -> Result<Session> {
        let OpenModel { checkpoint, mut model, mut resources, input, .. } = self.0;
        let mut setup = Setup::drafting(&mut model, &mut resources, &checkpoint, options, |_| {})?;
        setup.open_cache(&model, &resources, &|_| {}, |_| {})?;
        let engine = setup.load(model, resources, &|_| {})?;
        Ok(Session { runtime: Runtime::new(engine, input.into()) })
    }
}

/// A loaded model and its prefix cache. A prompt that starts as an earlier one did computes only what is new.
pub struct Session {
    runtime: Runtime,
}

impl Session {
    /// The most tokens that a prompt and its answer may have together.
    pub fn context(&self) -> usize {
        self.runtime.engine().context()
    }

    /// The sampling that the checkpoint recommends, with seed 0 and no limit.
    pub fn generation(&self) -> Generation {
        self.runtime.input().default_generation()
    }

    /// Renders a conversation in the model's format. Nothing that a message spells becomes a control token.
    pub fn prompt(&self, messages: &[Message], reasoning: Reasoning) -> Result<Prompt> {
        self.prompt_with(messages, &PromptOptions::new(reasoning))
    }

    /// Renders a conversation with tools or a response format, and compiles the grammar that enforces them.
    pub fn prompt_with(&self, messages: &[Message], options: &PromptOptions) -> Result<Prompt> {
        let conversation = options.conversation(messages);
        let mut request = self.runtime.input().chat_request(&conversation, InputOptions::default())?;
        self.runtime.input().compile_grammar(&mut request, ())?;
        Ok(Prompt(request))
    }

    /// Takes text as it is. Spellings of control tokens count as those tokens.
    pub fn raw_prompt(&self, text: &str) -> Result<Prompt> {
        let prompts = [RawPrompt::Text(text.to_owned())];
        self.runtime
            .input()
            .raw_request(&prompts, &Conversation::default(), InputOptions::default())
            .map(Prompt)
    }

    /// Checks a PNG, JPEG, WebP or GIF file, for a model that has a vision encoder.
    pub fn image(&self, file: impl Into<Vec<u8>>) -> Result<Image> {
        self.runtime.input().read_image(file.into()).map(Image)
    }

    /// Starts an answer, which is computed as it is iterated over.
    pub fn answer(&mut self, prompt: Prompt, generation: Generation) -> Result<Answer<'_>> {
        let mut batch = self.batch();
        batch.submit(prompt, generation)?;
        Ok(Answer::new(batch))
    }

    /// Starts an empty batch, which computes up to [`Options::parallel`] answers at once.
    pub fn batch(&mut self) -> Batch<'_> {
        Batch::new(self)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model").finish_non_exhaustive()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
