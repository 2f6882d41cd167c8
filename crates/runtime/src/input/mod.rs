//! From a conversation or a raw prompt to what the engine takes: rendering, tokenizing, and compiling grammars.

mod embedding;
mod grammar;
mod request;
mod tools;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use minke_chat::{
    AnswerCache, AnswerParser, AnswerStore, Constraints, Conversation, Encoded, Ending, Grammars, Prompt,
    PromptHash, Reasoning, Spelling, Template,
};
use minke_engine::{CacheSalt, Generation};
use minke_image::{Geometry, Image};
use minke_models::{ModelInfo, Pooler, PromptFormat, Sampling};
use minke_tokenizer::Tokenizer;

pub use self::embedding::{EmbeddingInput, EmbeddingOptions, EmbeddingRequest};
pub use self::grammar::GRAMMAR_TIME;
pub use self::request::{PreparedRequest, Request};
use crate::{Cause, Result};

/// Turns messages into requests for one model. It needs no weights, and any number of threads may use it at once.
pub struct InputProcessor {
    info: ModelInfo,
    sampling: Sampling,
    tokenizer: Arc<Tokenizer>,
    /// A model without a usable template still takes raw prompts.
    template: Result<Template>,
    /// Set if a vision encoder is loaded.
    pub(crate) image_geometry: Option<Geometry>,
    pub(crate) has_lm_head: bool,
    /// As [`Model::pooler`](minke_models::Model::pooler) gives it.
    pub(crate) pooler: Result<Option<Pooler>, Arc<minke_formats::Error>>,
    grammars: Arc<Grammars>,
    answer_cache: Option<AnswerCache>,
    default_dry_breakers: OnceLock<Arc<HashSet<u32>>>,
}

/// How a prompt is cached, and how long it may be.
#[derive(Clone, Copy, Debug, Default)]
pub struct InputOptions {
    /// The request shares cached prefixes, answers and grammars only with requests that have the same salt.
    pub salt: CacheSalt,
    /// Computes the whole prompt, whatever is cached.
    pub skips_cache: bool,
    /// A text of far more tokens than this is refused without being tokenized to its end.
    pub max_tokens: Option<usize>,
}

/// A prompt that is taken as it is, without a chat template.
#[derive(Clone, Debug)]
pub enum RawPrompt {
    /// Text, in which spellings of control tokens count. It gets a BOS token if the model expects one.
    Text(String),
    /// The same without a BOS token.
    TextWithoutBos(String),
    /// Token ids.
    Ids(Vec<u32>),
}

impl InputProcessor {
    pub(crate) fn new(
        info: ModelInfo,
        sampling: Sampling,
        tokenizer: Arc<Tokenizer>,
        template: Result<Template>,
    ) -> Self {
        let call_format = template.as_ref().ok().and_then(Template::call_format).unwrap_or_default();
        let grammars = Grammars::new(tokenizer.clone(), info.vocabulary, &info.stop_tokens, call_format);
        Self {
            info,
            sampling,
            tokenizer,
            template,
            image_geometry: None,
            has_lm_head: true,
            pooler: Ok(None),
            grammars: grammars.into(),
            answer_cache: None,
            default_dry_breakers: OnceLock::new(),
        }
    }

    /// From now on, an answer that comes back in a later conversation gets the tokens that it was generated in, however the
    /// client spells it. With a `store`, that outlives the process.
    pub fn cache_answers(&mut self, store: Option<AnswerStore>) {
        self.answer_cache = Some(AnswerCache::new(&self.tokenizer, self.info.vocabulary, store));
    }

    /// A request for the next answer in a conversation, with the model's default sampling.
    pub fn chat_request(&self, conversation: &Conversation, options: InputOptions) -> Result<Request> {
        self.require_lm_head()?;
        let prompt = self.render(conversation)?;
        let mut parser = AnswerParser::after(&prompt);
        parser.expect(conversation);
        let encoded = self.encode(conversation, &prompt, options)?;
        let mut request = self.request(vec![encoded], parser, conversation, options);
        request.prompt_hash =
            (conversation.ending == Ending::Open).then(|| PromptHash::of(&prompt, options.salt));
        Ok(request)
    }

    /// A request to continue each of some prompts. Of `rules`, only the response format counts.
    pub fn raw_request(
        &self,
        prompts: &[RawPrompt],
        rules: &Conversation,
        options: InputOptions,
    ) -> Result<Request> {
        self.require_lm_head()?;
        let encode = |prompt| self.encode_raw(prompt, options.max_tokens).map(Encoded::from);
        let prompts = prompts.iter().map(encode).collect::<Result<_>>()?;
        Ok(self.request(prompts, AnswerParser::raw(), rules, options))
    }

    fn request(
        &self,
        prompts: Vec<Encoded>,
        parser: AnswerParser,
        rules: &Conversation,
        options: InputOptions,
    ) -> Request {
        Request {
            generation: self.default_generation(),
            choices: 1,
            echo: false,
            reasoning_budget: None,
            dry_breakers: None,
            arrival: None,
            constraints: Constraints::of(rules, &parser, options.salt),
            prompts,
            parser,
            options,
            grammar: None,
            dry_breaker_tokens: None,
            mentions_tools: rules.mentions_tools(),
            prompt_hash: None,
        }
    }

    /// A conversation in the model's prompt format. Nothing that a message spells becomes a control token.
    pub fn render(&self, conversation: &Conversation) -> Result<Prompt> {
        tools::check(conversation)?;
        Ok(self.template()?.render(conversation, &self.tokenizer)?)
    }

    fn encode(&self, conversation: &Conversation, prompt: &Prompt, options: InputOptions) -> Result<Encoded> {
        if let Some(max_tokens) = options.max_tokens {
            self.check_text_length(prompt.text(), max_tokens)?;
            if prompt.image_tokens() > max_tokens {
                return Err(self.far_too_long(prompt.image_tokens(), max_tokens).into());
            }
        }
        Ok(match self.answer_cache.as_ref().filter(|_| !options.skips_cache) {
            Some(answer_cache) => answer_cache.encode(conversation, prompt, options.salt, &self.tokenizer)?,
            None => prompt.encode(&self.tokenizer)?,
        })
    }

    fn encode_raw(&self, prompt: &RawPrompt, max_tokens: Option<usize>) -> Result<Vec<u32>> {
        if let (RawPrompt::Text(text) | RawPrompt::TextWithoutBos(text), Some(max_tokens)) =
            (prompt, max_tokens)
        {
            self.check_text_length(text, max_tokens)?;
        }
        Ok(match prompt {
            RawPrompt::Text(text) => self.tokenizer.encode(text)?,
            RawPrompt::TextWithoutBos(text) => {
                self.tokenizer.encode_marked(text, &self.tokenizer.find_controls(text))?
            }
            RawPrompt::Ids(ids) => ids.clone(),
        })
    }

    /// Fails as soon as a long text turns out to have many more tokens than `max_tokens`.
    pub fn check_text_length(&self, text: &str, max_tokens: usize) -> Result<()> {
        match self.tokenizer.estimate_if_beyond(text, max_tokens)? {
            Some(estimate) => Err(self.far_too_long(estimate, max_tokens).into()),
            None => Ok(()),
        }
    }

    fn far_too_long(&self, estimate: usize, context: usize) -> Cause {
        Cause::PromptFarTooLong { estimate, context, max_context: self.info.max_context }
    }

    /// Checks a PNG, JPEG, WebP or GIF file, and plans its patches.
    pub fn read_image(&self, file: Vec<u8>) -> Result<Image> {
        Ok(Image::read(file, self.image_geometry()?)?)
    }

    /// How images are cut into patches, or why the model takes none.
    pub fn image_geometry(&self) -> Result<Geometry> {
        match (self.image_geometry, &self.template) {
            (Some(geometry), Ok(Template::DeepSeekV41)) => Ok(geometry),
            (Some(_), _) => Err(minke_chat::Error::NoImages.into()),
            (None, _) if self.info.routes_images => Err(Cause::NoVisionEncoder.into()),
            (None, _) => Err(Cause::TextOnlyModel.into()),
        }
    }

    /// The model's prompt format, or why it has none.
    pub fn template(&self) -> Result<&Template> {
        self.template.as_ref().map_err(Clone::clone)
    }

    /// How the prompt format spells tool calls.
    pub fn spelling(&self) -> Spelling {
        self.template.as_ref().map(Template::spelling).unwrap_or_default()
    }

    /// The sampling that the checkpoint or its release recommends, with seed 0 and no limit.
    pub fn default_generation(&self) -> Generation {
        Generation::new(self.sampling)
    }

    /// The reasoning effort that DeepSeek's encoder takes if none is given.
    pub fn default_effort(&self) -> Reasoning {
        if self.info.family.prompt_format() == PromptFormat::DeepSeekV41 {
            Reasoning::High
        } else {
            Reasoning::Low
        }
    }

    /// The model's sizes and stop tokens.
    pub fn model(&self) -> &ModelInfo {
        &self.info
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    pub(crate) fn answer_cache(&self) -> Option<&AnswerCache> {
        self.answer_cache.as_ref()
    }
}
