//! What callers put in and get out.

use std::collections::HashSet;
use std::sync::Arc;

use minke_graph::Class;
use minke_image::Picture;
use minke_models::ModelInfo;

use crate::{CacheSalt, Error, Generation, Pictured, Result};

/// Tokens to compute, and how to go on from them.
#[derive(Default)]
pub struct Request {
    /// At least one.
    pub tokens: Vec<Token>,
    /// Each with the position at which its block starts. The tokens there only hold its place.
    pub pictures: Vec<(usize, Picture)>,
    /// Positions at which messages start, ascending. Later requests are likely to part from this one there.
    pub boundaries: Vec<usize>,
    /// Each becomes a sequence, and they share the prompt's pages. With none, one sequence only computes the tokens.
    pub choices: Vec<Choice>,
    /// Gives each output token a step of its own, as generating without drafts does.
    pub singly: bool,
    /// It shares cached prefixes only with requests that have the same.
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

/// One answer to a request.
pub struct Choice {
    /// How its tokens are picked.
    pub generation: Generation,
    /// Has a say in each of them.
    pub guide: Option<Box<dyn Guide>>,
    /// Tokens across which [`Dry`](crate::Dry) sees no repetition.
    pub breakers: Arc<HashSet<u32>>,
}

impl From<Generation> for Choice {
    fn from(generation: Generation) -> Self {
        Self { generation, guide: None, breakers: Arc::default() }
    }
}

/// Steers an answer by what its tokens mean, of which the engine knows nothing.
pub trait Guide: Send {
    /// Sets the logits of tokens that must not come next to minus infinity, and leaves at least one. An error, which
    /// is the cause, fails the sequence.
    fn constrain(&mut self, logits: &mut [f32]) -> Result<(), String>;

    /// Hears each token that is picked.
    fn accept(&mut self, token: u32);

    /// Whether it will never constrain, so that a greedy answer needs no logits from the device.
    fn only_listens(&self) -> bool {
        false
    }

    /// Whether the caller will cancel the answer at the last token. No drafted token is then added in the same step, so the
    /// checkpoint is where it would have been without drafts.
    fn is_over(&self) -> bool {
        false
    }
}

/// A sequence, from its request to its last event. Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SequenceId(pub(crate) u64);

/// One position of a sequence.
#[derive(Clone, Debug)]
pub struct Token {
    /// Inside the vocabulary.
    pub id: u32,
    /// Takes the place of the id's embedding.
    pub embedding: Option<Arc<[f32]>>,
    /// Set by the engine, for the positions of a request's pictures.
    pub pictured: Option<Arc<Pictured>>,
    /// Fixes its arithmetic.
    pub class: Class,
    /// What to report once it is computed.
    pub want: Want,
}

impl Token {
    /// A token with its own embedding.
    pub fn new(id: u32, class: Class, want: Want) -> Self {
        Self { id, embedding: None, pictured: None, class, want }
    }

    /// Whether it can be a row. One of a picture has its embedding only from the tower's last pass to its own step.
    pub(crate) fn is_ready(&self) -> bool {
        self.pictured.is_none() || self.embedding.is_some()
    }

    /// Whether it brings an embedding that nothing would know again.
    pub(crate) fn is_nameless(&self) -> bool {
        self.pictured.is_none() && self.embedding.is_some()
    }

    /// Prompt tokens of which nothing is wanted.
    pub fn prompt(ids: &[u32]) -> Vec<Self> {
        ids.iter().map(|&id| Self::new(id, Class::Prompt, Want::Nothing)).collect()
    }
}

pub(crate) fn check_length(model: &ModelInfo, context: usize, tokens: usize) -> Result<()> {
    match tokens {
        0 => Err(Error::EmptyPrompt),
        _ if tokens > context => Err(Error::PromptTooLong { tokens, context, most: model.max_context }),
        _ => Ok(()),
    }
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
pub enum Want {
    /// No event.
    Nothing,
    /// Its logits.
    Logits,
    /// Its logits, and its hidden state after each layer.
    Taps,
}

/// Why a sequence ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model picked a stop token, which is no part of the answer; or there was nothing to generate.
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

impl Finish {
    /// Whether the answer was cut short, which APIs call `length`.
    #[doc(hidden)]
    pub fn is_length(self) -> bool {
        matches!(self, Self::MaxTokens | Self::ContextFull | Self::Repetition)
    }
}

/// Natural logarithms of the model's own probabilities, before any bias, penalty or filter.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// The token that was picked, with its own.
    pub chosen: (u32, f32),
    /// The likeliest tokens, best first.
    pub top: Vec<(u32, f32)>,
}

/// What happened to a sequence. Its last event is `Finished` or `Failed`.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Event {
    /// It has left the queue, and the cache had its first `cached` tokens.
    Started { cached: usize },
    /// The first `done` of its tokens are computed, after a chunk of its prompt.
    Prefilled { done: usize },
    /// The results for a token that wanted them. `taps` are named by layer.
    Logits { position: usize, logits: Vec<f32>, taps: Vec<(String, Vec<f32>)> },
    /// The step has checked so many guesses, and the first `accepted` were right. Their tokens follow.
    Drafted { checked: usize, accepted: usize },
    /// The next token of its answer.
    Token { token: u32, logprobs: Option<Logprobs> },
    /// The logprobs of the stop token that ends its answer, if logprobs are wanted. `Finished` follows.
    StopToken { logprobs: Logprobs },
    /// Its end.
    Finished(Finish),
    /// Its end, where others may go on.
    Failed(Arc<Error>),
}
