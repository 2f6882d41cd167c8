//! What callers put in and get out.

use std::sync::Arc;

use minke_graph::Class;
use minke_models::{ModelInfo, Sampling};

use crate::{Error, Result, SequenceId};

/// One position of a sequence.
#[derive(Clone, Debug)]
pub struct Token {
    /// Inside the vocabulary.
    pub id: u32,
    /// Takes the place of the id's embedding.
    pub embedding: Option<Arc<[f32]>>,
    /// Fixes its arithmetic.
    pub class: Class,
    /// What to report once it is computed.
    pub want: Want,
}

impl Token {
    /// A token with its own embedding.
    pub fn new(id: u32, class: Class, want: Want) -> Self {
        Self { id, embedding: None, class, want }
    }

    /// Prompt tokens of which nothing is wanted.
    pub fn prompt(ids: &[u32]) -> Vec<Self> {
        ids.iter().map(|&id| Self::new(id, Class::Prompt, Want::Nothing)).collect()
    }
}

/// Checks tokens that would follow `start` others. Kernels use their ids as indices, unchecked.
pub(crate) fn check_tokens(model: &ModelInfo, context: usize, start: usize, tokens: &[Token]) -> Result<()> {
    let ModelInfo { vocabulary, hidden, max_context, .. } = *model;
    if tokens.is_empty() {
        return Err(Error::EmptyPrompt);
    }
    if start + tokens.len() > context {
        return Err(Error::PromptTooLong { tokens: start + tokens.len(), context, most: max_context });
    }
    for (position, token) in (start..).zip(tokens) {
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

/// How to continue a prompt.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Generation {
    /// How tokens are picked.
    pub sampling: Sampling,
    /// With the position, this decides every draw.
    pub seed: u64,
    /// Without a limit, the answer may fill the context.
    pub max_tokens: Option<usize>,
    /// Treats stop tokens as any others.
    pub ignore_eos: bool,
}

impl Generation {
    /// With seed 0 and no limit.
    pub fn new(sampling: Sampling) -> Self {
        Self { sampling, seed: 0, max_tokens: None, ignore_eos: false }
    }
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model picked a stop token, which is not reported.
    Stop,
    /// It has as many tokens as were asked for.
    MaxTokens,
    /// Prompt and answer fill the context.
    ContextFull,
    /// The logits were not finite.
    NotFinite,
}

/// What a step did for one sequence.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Event {
    /// The first `done` of the sequence's tokens are computed, after a chunk of its prompt.
    Prefilled { sequence: SequenceId, done: usize },
    /// The results for a token that wanted them. `taps` are named by layer.
    Logits { sequence: SequenceId, position: usize, logits: Vec<f32>, taps: Vec<(String, Vec<f32>)> },
    /// The next token of an answer.
    Token { sequence: SequenceId, token: u32 },
    /// The end of an answer.
    Finished { sequence: SequenceId, reason: Finish },
}
