//! From texts or token ids to a request for their embeddings. Every fault in an input is found here, before it waits.

use std::time::Instant;

use minke_engine::{CacheSalt, check_prompt};
use minke_models::Pooler;

use super::InputProcessor;
use crate::{Cause, Error, Result, Usage};

/// Something to embed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EmbeddingInput {
    /// Text. Nothing that it spells becomes a control token.
    Text(String),
    /// Token ids, which are taken as they are.
    Tokens(Vec<u32>),
}

impl From<String> for EmbeddingInput {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl<T: AsRef<str> + ?Sized> From<&T> for EmbeddingInput {
    fn from(text: &T) -> Self {
        Self::Text(text.as_ref().to_owned())
    }
}

impl From<Vec<u32>> for EmbeddingInput {
    fn from(ids: Vec<u32>) -> Self {
        Self::Tokens(ids)
    }
}

/// How inputs are embedded.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EmbeddingOptions {
    /// Keeps only the first so many values of each vector, before it is normalised. This suits a model that was trained for
    /// it (Matryoshka representation learning), as Qwen3-Embedding was.
    pub dimensions: Option<usize>,
    /// Whether a text gets the tokens that the model's tokenizer puts around it, such as an end token. It does by default.
    pub add_special_tokens: bool,
}

impl Default for EmbeddingOptions {
    fn default() -> Self {
        Self { dimensions: None, add_special_tokens: true }
    }
}

/// Tokenized and checked inputs, at least one. It comes from an [`InputProcessor`].
pub struct EmbeddingRequest {
    /// Separates what the request leaves in the prefix cache, if it is preempted, from requests with another salt.
    pub salt: CacheSalt,
    /// Where its time in the queue counts from, if not from its submission.
    pub arrival: Option<Instant>,
    pub(crate) inputs: Vec<Vec<u32>>,
    pub(crate) pooler: Pooler,
    pub(crate) dimensions: usize,
}

impl EmbeddingRequest {
    /// The token ids of each input.
    pub fn inputs(&self) -> &[Vec<u32>] {
        &self.inputs
    }

    /// The usage before anything is computed.
    pub fn usage(&self) -> Usage {
        Usage { prompt_tokens: self.inputs.iter().map(Vec::len).sum(), ..Usage::default() }
    }
}

impl InputProcessor {
    /// How the model makes embeddings, or why it makes none.
    pub fn pooler(&self) -> Result<Pooler> {
        Ok(self.pooler.clone().map_err(Cause::UnusablePooling)?.ok_or(Cause::NoPooling)?)
    }

    /// Fails for a model that makes only embeddings.
    pub fn require_lm_head(&self) -> Result<()> {
        if self.has_lm_head { Ok(()) } else { Err(minke_engine::Error::NoLmHead.into()) }
    }

    /// A request for the embedding of each input. One with more than `context` tokens is an error, and is never cut short.
    pub fn embedding_request(
        &self,
        inputs: Vec<EmbeddingInput>,
        options: &EmbeddingOptions,
        context: usize,
    ) -> Result<EmbeddingRequest> {
        let pooler = self.pooler()?;
        let hidden = self.info.hidden;
        let dimensions = options.dimensions.unwrap_or(hidden);
        if !(1..=hidden).contains(&dimensions) {
            let complaint = format!("is {dimensions}; set it from 1 to {hidden}");
            return Err(Cause::InvalidField { field: "dimensions", complaint }.into());
        }
        if inputs.is_empty() {
            let complaint = "is an empty list; give at least one text".to_owned();
            return Err(Cause::InvalidField { field: "input", complaint }.into());
        }

        let encode = |(index, input)| {
            self.encode_input(input, options, context)
                .map_err(|error| Error::from(Cause::Input { index, error }))
        };
        let inputs = inputs.into_iter().enumerate().map(encode).collect::<Result<_>>()?;
        Ok(EmbeddingRequest { salt: CacheSalt::default(), arrival: None, inputs, pooler, dimensions })
    }

    fn encode_input(
        &self,
        input: EmbeddingInput,
        options: &EmbeddingOptions,
        context: usize,
    ) -> Result<Vec<u32>> {
        let ids = match input {
            EmbeddingInput::Tokens(ids) => ids,
            // Special tokens would hide that it is empty.
            EmbeddingInput::Text(text) if text.is_empty() => Vec::new(),
            EmbeddingInput::Text(text) => {
                self.check_text_length(&text, context)?;
                if options.add_special_tokens {
                    self.tokenizer.encode_with_special_tokens(&text)?
                } else {
                    self.tokenizer.encode_marked(&text, &[])?
                }
            }
        };
        check_prompt(&self.info, context, &ids)?;
        Ok(ids)
    }
}
