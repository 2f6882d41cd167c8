//! What callers put in and get out.

use std::collections::HashSet;
use std::sync::Arc;

use minke_graph::Phase;
use minke_image::Image;
use minke_models::ModelInfo;

use crate::{CacheSalt, Error, Generation, ImageToken, Result};

/// Tokens to compute, and how to go on from them.
#[derive(Default)]
pub struct Request {
    /// The prompt: at least one token.
    pub tokens: Vec<Token>,
    /// The prompt's images, each with its first position. The tokens there are only placeholders.
    pub images: Vec<(usize, Image)>,
    /// Positions at which messages start, ascending. Later requests are likely to diverge from this one there.
    pub boundaries: Vec<usize>,
    /// Each becomes a sequence, and they share the prompt's KV pages. With none, one sequence only computes the tokens.
    pub choices: Vec<Choice>,
    /// Gives each decode token a step of its own, as generating without speculative decoding does.
    pub one_row_per_step: bool,
    /// The request shares cached prefixes only with requests that have the same salt.
    pub salt: CacheSalt,
    /// Computes the whole prompt, whatever is cached.
    pub skips_cache: bool,
}

impl Request {
    /// One answer to a prompt.
    pub fn answer(prompt: &[u32], generation: Generation) -> Self {
        Self { tokens: Token::prompt(prompt), choices: vec![generation.into()], ..Self::default() }
    }
}

/// One of the answers that a request asks for.
pub struct Choice {
    /// How its tokens are sampled.
    pub generation: Generation,
    /// Constrains each of its tokens.
    pub logits_processor: Option<Box<dyn LogitsProcessor>>,
    /// Tokens across which [`Dry`](crate::Dry) sees no repetition.
    pub dry_breakers: Arc<HashSet<u32>>,
}

impl From<Generation> for Choice {
    fn from(generation: Generation) -> Self {
        Self { generation, logits_processor: None, dry_breakers: Arc::default() }
    }
}

/// Constrained decoding: masks logits by what the tokens mean, of which the engine knows nothing.
pub trait LogitsProcessor: Send {
    /// Sets the logits of tokens that must not come next to minus infinity, and leaves at least one. An error, which
    /// is the cause, fails the sequence.
    fn mask(&mut self, logits: &mut [f32]) -> Result<(), String>;

    /// Gets each token that is sampled.
    fn accept(&mut self, token: u32);

    /// Whether it will never mask a logit, so that a greedy answer needs only the argmax from the device.
    fn never_masks(&self) -> bool {
        false
    }

    /// Whether the caller will cancel the answer at the last token. No draft token is then accepted in the same step, so the
    /// snapshot is where it would have been without speculative decoding.
    fn is_over(&self) -> bool {
        false
    }
}

/// Identifies a sequence from its request to its last event. Later sequences have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SequenceId(pub(crate) u64);

/// One position of a sequence.
#[derive(Clone, Debug)]
pub struct Token {
    /// Its id, inside the vocabulary.
    pub id: u32,
    /// Takes the place of the id's embedding.
    pub embedding: Option<Arc<[f32]>>,
    /// Set by the engine, for the positions of a request's images.
    pub image_token: Option<Arc<ImageToken>>,
    /// Whether the prefill or the decode kernels compute it.
    pub phase: Phase,
    /// What to report once it is computed.
    pub report: Report,
}

impl Token {
    /// A token that takes its id's embedding.
    pub fn new(id: u32, phase: Phase, report: Report) -> Self {
        Self { id, embedding: None, image_token: None, phase, report }
    }

    /// Prefill tokens of which nothing is reported.
    pub fn prompt(ids: &[u32]) -> Vec<Self> {
        ids.iter().map(|&id| Self::new(id, Phase::Prefill, Report::Nothing)).collect()
    }

    pub(crate) fn generated(id: u32) -> Self {
        Self::new(id, Phase::Decode, Report::Nothing)
    }

    /// Whether it can be a row. An image's position must wait for the vision encoder.
    pub(crate) fn is_ready(&self) -> bool {
        self.image_token.is_none() || self.embedding.is_some()
    }

    /// An image's embeddings take up to 20 MB, so they are kept only until their rows are computed.
    pub(crate) fn drop_image_embedding(&mut self) {
        if self.image_token.is_some() {
            self.embedding = None;
        }
    }

    /// Whether it brings an embedding that no key of the prefix cache covers.
    pub(crate) fn is_unhashable(&self) -> bool {
        self.image_token.is_none() && self.embedding.is_some()
    }
}

pub(crate) fn check_length(model: &ModelInfo, context: usize, tokens: usize) -> Result<()> {
    match tokens {
        0 => Err(Error::EmptyPrompt),
        _ if tokens > context => {
            Err(Error::PromptTooLong { tokens, context, max_context: model.max_context })
        }
        _ => Ok(()),
    }
}

/// Checks a prompt's length and ids as an engine with this context will.
pub fn check_prompt(model: &ModelInfo, context: usize, ids: &[u32]) -> Result<()> {
    // A token takes many times the memory of its id.
    check_length(model, context, ids.len())?;
    check_tokens(model, context, &Token::prompt(ids))
}

/// Kernels use ids as indices, unchecked.
pub(crate) fn check_tokens(model: &ModelInfo, context: usize, tokens: &[Token]) -> Result<()> {
    let ModelInfo { vocabulary, hidden, .. } = *model;
    check_length(model, context, tokens.len())?;
    for (position, token) in tokens.iter().enumerate() {
        if token.id as usize >= vocabulary {
            return Err(Error::UnknownToken { token: token.id, position, vocabulary });
        }
        if let Some(embedding) = token.embedding.as_ref().filter(|embedding| embedding.len() != hidden) {
            return Err(Error::BadEmbedding { position, found: embedding.len(), expected: hidden });
        }
    }
    Ok(())
}

/// What is reported of a token, as an [`Event::Logits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// No event.
    Nothing,
    /// Its logits.
    Logits,
    /// Its logits, and its hidden state after each layer.
    Taps,
}

/// Why a sequence ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The model sampled a stop token, which is no part of the answer; or there was nothing to generate.
    Stop,
    /// It has as many tokens as were asked for.
    MaxTokens,
    /// Prompt and answer fill the context.
    ContextFull,
    /// The answer kept repeating itself.
    Repetition,
    /// Its caller no longer wants it.
    Cancelled,
}

/// Natural logarithms of the model's own probabilities, before any bias, penalty or filter.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// The token that was sampled, and its logprob.
    pub chosen: (u32, f32),
    /// The most probable tokens and their logprobs, best first.
    pub top: Vec<(u32, f32)>,
}

/// What happened to a sequence. Its last event is `Finished` or `Failed`.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Event {
    /// It has left the waiting queue, and the prefix cache had its first `cached` tokens.
    Started { cached: usize },
    /// A chunk of its prompt has been computed, which makes `done` tokens in all.
    Prefilled { done: usize },
    /// The results for a token that reports them. `taps` are hidden states, named by layer.
    Logits { position: usize, logits: Vec<f32>, taps: Vec<(String, Vec<f32>)> },
    /// The step has verified so many draft tokens, and accepted the first `accepted`. Their `Token` events follow.
    Drafted { verified: usize, accepted: usize },
    /// The next token of its answer.
    Token { token: u32, logprobs: Option<Logprobs> },
    /// The logprobs of the stop token that ends its answer, if logprobs are wanted. `Finished` follows.
    StopToken { logprobs: Logprobs },
    /// The mean of its pooled hidden states, `[hidden]`, if it is [embedded](crate::Engine::submit_embedding). `Finished`
    /// follows.
    Embedding(Vec<f32>),
    /// It has ended.
    Finished(Finish),
    /// It has failed. Other sequences may go on.
    Failed(Arc<Error>),
}
