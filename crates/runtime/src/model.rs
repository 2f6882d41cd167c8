use std::sync::Arc;

use minke_chat::{Jinja, Template};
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
    /// The release of DeepSeek-V4.
    pub revision: Option<Revision>,
}

impl OpenModel {
    /// Checks a checkpoint's config, tensors and tokenizer.
    pub fn new(checkpoint: Checkpoint, overrides: Overrides) -> Result<Self> {
        let (mut model, resources) = Model::load(&checkpoint)?;
        let tokenizer = Arc::new(Tokenizer::of(&checkpoint)?);
        let source = overrides.chat_template.as_deref();
        for token in minke_chat::end_of_turn_tokens(source, &checkpoint, &tokenizer) {
            model.add_stop_token(token);
        }
        let info = model.info();
        let revision = overrides.revision.or(info.revision.map(|(detected, _)| detected));
        let template = match (info.family.prompt_format(), source) {
            (PromptFormat::DeepSeekV4, None) if revision == Some(Revision::April) => {
                Ok(Template::DeepSeekV4April)
            }
            (PromptFormat::DeepSeekV4, None) => Ok(Template::DeepSeekV4),
            (PromptFormat::DeepSeekV41, None) => Ok(Template::DeepSeekV41),
            (PromptFormat::Jinja, _) | (_, Some(_)) => Jinja::new(source, &checkpoint, &tokenizer)
                .map(Box::new)
                .map(Template::Jinja)
                .map_err(Into::into),
        };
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
