use super::Session;
use crate::{EmbeddingInput, EmbeddingOptions, Event, Result, Usage};

/// The embeddings of some inputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embeddings {
    /// One for each input, in order.
    pub vectors: Vec<Vec<f32>>,
    /// The tokens and the time that they took.
    pub usage: Usage,
}

impl Session {
    /// Embeds texts or lists of token ids, up to [`Options::parallel`](crate::Options::parallel) at once. Each vector is the
    /// same as it would be alone.
    ///
    /// The model's files must declare a pooling, unless [`Model::with_pooling`](super::Model::with_pooling) has given one. An
    /// input that is empty or longer than the context is an error, and nothing is computed then.
    pub fn embed(&mut self, inputs: impl IntoIterator<Item: Into<EmbeddingInput>>) -> Result<Embeddings> {
        self.embed_with(inputs, &EmbeddingOptions::default())
    }

    /// Embeds as [`embed`](Self::embed) does, with fewer dimensions or without special tokens.
    pub fn embed_with(
        &mut self,
        inputs: impl IntoIterator<Item: Into<EmbeddingInput>>,
        options: &EmbeddingOptions,
    ) -> Result<Embeddings> {
        let inputs = inputs.into_iter().map(Into::into).collect();
        let request = self.runtime.input().embedding_request(inputs, options, self.context())?;
        let id = self.runtime.submit_embedding(request)?;
        loop {
            // A batch that was leaked in place of dropped may have left other requests behind.
            let events = pollster::block_on(self.runtime.step());
            match events.into_iter().find(|(owner, _)| *owner == id) {
                Some((_, Event::Embedded { vectors, usage })) => return Ok(Embeddings { vectors, usage }),
                Some((_, Event::Failed { error, .. })) => {
                    pollster::block_on(self.runtime.cancel_all());
                    return Err(error);
                }
                _ => {}
            }
        }
    }
}
