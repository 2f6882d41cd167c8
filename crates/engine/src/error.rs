/// A result whose error is about a request, or the device under it.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request cannot run. Each message is one line and ends with the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the prompt is empty; give at least one token")]
    EmptyPrompt,
    #[error("the prompt has {tokens} tokens, but the context holds {context}; {}", if *tokens <= *most {
        format!("shorten it, or raise --ctx-size (this model allows {most})")
    } else {
        format!("shorten it (--ctx-size can be at most {most} with this model)")
    })]
    PromptTooLong { tokens: usize, context: usize, most: usize },
    #[error("token id {token} at position {position} is outside the vocabulary; use ids from 0 to {}", vocabulary - 1)]
    UnknownToken { token: u32, position: usize, vocabulary: usize },
    #[error("the embedding at position {position} has {found} values; give {expected}")]
    BadEmbedding { position: usize, found: usize, expected: usize },
    #[error("{name} is {found}; set it from {min} to {max}")]
    OutOfRange { name: &'static str, found: f64, min: f64, max: f64 },
    #[error("all {0} sequences are in use; close one, or load the model with more")]
    NoFreeSequence(usize),
    #[error("the cache has no free page; drop a snapshot or close a sequence")]
    NoFreePage,
    #[error(
        "the state after {0} tokens is not in the cache; take the snapshot within a chunk of the sequence's end"
    )]
    StateGone(usize),
    #[error("the snapshot is from another engine; compute the tokens again")]
    ForeignSnapshot,
    #[error(transparent)]
    Device(#[from] minke_graph::Error),
}

pub(crate) fn within(name: &'static str, found: f64, min: f64, max: f64) -> Result<()> {
    if (min..=max).contains(&found) { Ok(()) } else { Err(Error::OutOfRange { name, found, min, max }) }
}
