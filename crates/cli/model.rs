use std::fmt;
use std::path::Path;
use std::sync::Arc;

use minke_chat::{AnswerParser, Conversation, Encoded, Jinja, Template};
use minke_engine::Settings;
use minke_formats::Checkpoint;
use minke_graph::Resources;
use minke_image::{Geometry, Picture};
use minke_models::{Family, Revision};
use minke_tokenizer::Tokenizer;

use crate::setup::Setup;
use crate::{Error, Image, Message, Options, Reasoning, Result, Sampling, Session, sight};

/// A model's files, opened and checked. Its weights are read only by [`load`](Self::load).
pub struct Model {
    pub(crate) model: minke_models::Model,
    pub(crate) resources: Resources,
    pub(crate) prompts: Prompts,
}

/// Tokens that are ready to be answered.
#[derive(Debug)]
pub struct Prompt {
    pub(crate) encoded: Encoded,
    pub(crate) boundaries: Vec<usize>,
    pub(crate) parser: AnswerParser,
    pub(crate) reasoning_budget: Option<usize>,
}

impl Prompt {
    /// Its token ids.
    pub fn tokens(&self) -> &[u32] {
        &self.encoded.ids
    }

    /// Ends the answer's text before this string, wherever tokens divide it. Reasoning may contain it.
    pub fn stop_at(&mut self, string: impl Into<String>) {
        self.parser.stop_at(string.into());
    }

    /// Ends the reasoning after so many tokens, so that the answer begins.
    pub fn limit_reasoning(&mut self, tokens: usize) {
        self.reasoning_budget = Some(tokens);
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model").finish_non_exhaustive()
    }
}

impl Model {
    /// Opens a GGUF or any part of one, or a folder of safetensors. A vision tower in it or beside it is opened too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut opened = Self::with_overrides(Checkpoint::open(path.as_ref())?, None, None)?;
        opened.add_tower_by(sight::find_tower);
        Ok(opened)
    }

    /// Prompts then take images, if `add` has given the model a tower.
    pub(crate) fn add_tower_by<T>(
        &mut self,
        add: impl FnOnce(&mut minke_models::Model, &Checkpoint) -> T,
    ) -> T {
        let outcome = add(&mut self.model, &self.prompts.checkpoint);
        self.prompts.sight = sight::of(&self.model);
        outcome
    }

    pub(crate) fn with_overrides(
        checkpoint: Checkpoint,
        template: Option<String>,
        revision: Option<Revision>,
    ) -> Result<Self> {
        let (mut model, resources) = minke_models::Model::load(&checkpoint)?;
        let tokenizer = Arc::new(Tokenizer::of(&checkpoint)?);
        for token in minke_chat::end_of_turn_tokens(template.as_deref(), &checkpoint, &tokenizer) {
            model.add_stop_token(token);
        }
        let revision = revision.or(model.info().revision.map(|(detected, _)| detected));
        let sampling = model.info().sampling.for_release(revision);
        let prompts = Prompts {
            family: model.info().family,
            revision,
            sampling,
            checkpoint,
            tokenizer,
            template,
            sight: sight::of(&model),
        };
        Ok(Self { model, resources, prompts })
    }

    /// Opens a device and puts the weights on it. What does not fit is refused before any weight is read.
    pub fn load(mut self, options: &Options) -> Result<Session> {
        let mut setup = self.setup(options, |_| {})?;
        setup.open_cache(&self.model, &self.resources, &|_| {}, |_| {})?;
        Ok(Session::new(setup.load(self.model, self.resources, &|_| {})?, self.prompts))
    }

    pub(crate) fn setup(&mut self, options: &Options, adjust: impl FnOnce(&mut Settings)) -> Result<Setup> {
        Setup::drafting(&mut self.model, &mut self.resources, &self.prompts.checkpoint, options, adjust)
    }
}

/// Everything that turns text into a prompt.
pub(crate) struct Prompts {
    family: Family,
    pub revision: Option<Revision>,
    /// The checkpoint's own, or its release's.
    pub sampling: Sampling,
    pub checkpoint: Checkpoint,
    pub tokenizer: Arc<Tokenizer>,
    /// Jinja source that replaces the model's own format.
    template: Option<String>,
    pub sight: Result<Geometry, &'static str>,
}

impl Prompts {
    /// The template is compiled only here, so that a model without a usable one still takes raw prompts.
    pub fn template(&self) -> Result<Template> {
        Ok(match (self.family, self.template.as_deref()) {
            (Family::DeepSeekV4, None) if self.revision == Some(Revision::April) => Template::DeepSeekV4April,
            (Family::DeepSeekV4, None) => Template::DeepSeekV4,
            (Family::DeepSeekV41, None) => Template::DeepSeekV41,
            (_, source) => Template::Jinja(Box::new(Jinja::new(source, &self.checkpoint, &self.tokenizer)?)),
        })
    }

    /// The effort that DeepSeek's own encoder takes if none is given.
    #[cfg(feature = "cli")]
    pub fn usual_effort(&self) -> Reasoning {
        if self.family == Family::DeepSeekV41 { Reasoning::High } else { Reasoning::Low }
    }

    pub fn image(&self, file: Vec<u8>) -> Result<Image> {
        Ok(Image(Picture::read(file, self.sight.map_err(|why| Error(why.into()))?)?))
    }

    pub fn render(&self, messages: &[Message], reasoning: Reasoning) -> Result<minke_chat::Prompt> {
        let messages = messages.iter().map(|message| message.0.clone()).collect();
        Ok(self
            .template()?
            .render(&Conversation { messages, reasoning, ..Conversation::default() }, &self.tokenizer)?)
    }

    pub fn chat(&self, messages: &[Message], reasoning: Reasoning) -> Result<Prompt> {
        let rendered = self.render(messages, reasoning)?;
        Ok(self.prompt(rendered.encode(&self.tokenizer)?, AnswerParser::after(&rendered)))
    }

    pub fn raw(&self, text: &str) -> Result<Prompt> {
        Ok(self.prompt(self.tokenizer.encode(text)?.into(), AnswerParser::raw()))
    }

    fn prompt(&self, encoded: Encoded, parser: AnswerParser) -> Prompt {
        Prompt {
            boundaries: minke_chat::boundaries(&encoded.ids, &self.tokenizer),
            encoded,
            parser,
            reasoning_budget: None,
        }
    }
}
