use std::sync::Arc;

use minke_chat::{Clock, DateTime, Jinja, JinjaOptions, Template};
use minke_engine::{Engine, Settings};
use minke_formats::Checkpoint;
use minke_graph::{Backend, Resources};
use minke_models::{Model, Pooling, PromptFormat, Revision};
use minke_tokenizer::Tokenizer;

use crate::{InputProcessor, Result, Runtime};

/// A model whose files have been checked. No large tensor has been read.
pub struct OpenModel {
    /// Its files.
    pub checkpoint: Checkpoint,
    /// Its forward pass.
    pub model: Model,
    /// Its weights and caches, as declared.
    pub resources: Resources,
    /// For DeepSeek-V4, its release.
    pub revision: Option<Revision>,
    /// Turns messages into its requests.
    pub input: InputProcessor,
}

/// What the user says in place of what a model's files do.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The source of a Jinja chat template, in place of the model's prompt format.
    pub chat_template: Option<String>,
    /// Variables for a Jinja chat template, which a conversation's own replace.
    pub template_kwargs: serde_json::Map<String, serde_json::Value>,
    /// The time that a Jinja chat template is told, in place of the local clock's.
    pub now: Option<DateTime>,
    /// The release of DeepSeek-V4.
    pub revision: Option<Revision>,
}

impl OpenModel {
    /// Checks a checkpoint's config, tensors and tokenizer.
    pub fn new(checkpoint: Checkpoint, overrides: Overrides) -> Result<Self> {
        let (mut model, resources) = Model::load(&checkpoint)?;
        let tokenizer = Arc::new(Tokenizer::of(&checkpoint)?);
        let revision = overrides.revision.or(model.info().revision.map(|(detected, _)| detected));
        let options = JinjaOptions {
            source: overrides.chat_template,
            kwargs: overrides.template_kwargs,
            clock: clock(overrides.now),
        };
        let template = match (model.info().family.prompt_format(), &options.source) {
            (PromptFormat::Jinja, _) | (_, Some(_)) => {
                Jinja::new(options, &checkpoint, &tokenizer).map(|jinja| Template::Jinja(jinja.into()))
            }
            _ if !options.kwargs.is_empty() => Err(minke_chat::Error::NoKwargs),
            (PromptFormat::DeepSeekV4, None) if revision == Some(Revision::April) => {
                Ok(Template::DeepSeekV4April)
            }
            (PromptFormat::DeepSeekV4, None) => Ok(Template::DeepSeekV4),
            (PromptFormat::DeepSeekV41, None) => Ok(Template::DeepSeekV41),
        };
        // The model's config may not list the tokens that end a turn. An error in the tokenizer's config or in the template is
        // reported later, when a prompt needs it.
        let settings = checkpoint.sidecar_keys("tokenizer_config.json").unwrap_or_default();
        let end_of_turn = template.as_ref().ok().and_then(Template::jinja).and_then(Jinja::end_of_turn);
        for token in end_of_turn.into_iter().chain(tokenizer.control_for(&settings, "eos_token")) {
            model.add_stop_token(token);
        }
        let template = template.map_err(Into::into);
        let info = model.info();
        let mut input =
            InputProcessor::new(info.clone(), info.sampling.for_release(revision), tokenizer, template);
        input.has_lm_head = model.has_lm_head();
        input.pooler = model.pooler();
        Ok(Self { checkpoint, model, resources, revision, input })
    }

    /// Replaces the pooling that the model's files declare, or gives it one. It fails if the model does more to its
    /// embeddings than minke can.
    pub fn set_pooling(&mut self, pooling: Pooling) -> Result<()> {
        self.model.set_pooling(&self.checkpoint, pooling);
        self.input.pooler = self.model.pooler();
        self.input.pooler().map(drop)
    }

    /// Lets `add` give the model a vision encoder. Prompts then take images.
    pub fn add_vision_encoder_by<T>(&mut self, add: impl FnOnce(&mut Model, &Checkpoint) -> T) -> T {
        let outcome = add(&mut self.model, &self.checkpoint);
        self.input.image_geometry = self.model.vision_encoder().map(|encoder| encoder.geometry());
        outcome
    }

    /// Loads the weights onto one backend that the caller has opened, without a memory plan or a disk cache.
    pub async fn load_on(self, backend: Box<dyn Backend>, settings: &Settings) -> Result<Runtime> {
        let engine = Engine::new(self.model, self.resources, vec![backend], settings, &|_| {}).await?;
        Ok(Runtime::new(engine, self.input.into()))
    }
}

/// A clock that stands at `now`, or else the system's, if this build has one.
fn clock(now: Option<DateTime>) -> Option<Clock> {
    match now {
        Some(now) => Some(Arc::new(move || now)),
        #[cfg(feature = "native")]
        None => Some(Arc::new(|| jiff::ZonedDateTime::now().datetime())),
        #[cfg(not(feature = "native"))]
        None => None,
    }
}
