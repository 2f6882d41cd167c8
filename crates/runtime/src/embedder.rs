//! A request for embeddings in progress: passes its inputs to the engine, and collects their vectors.
//!
//! The engine admits sequences in order, so a thousand inputs at once would hold up every later request. It gets only as many
//! as can run, and one more whenever one ends.

use std::collections::HashMap;

use minke_engine::{Engine, Event as EngineEvent, Finish as EngineFinish, SequenceId};

use crate::{EmbeddingRequest, Event, Finish, Result, Usage};

pub(crate) struct Embedder {
    request: EmbeddingRequest,
    /// The sequences that the engine has, each with the index of its input.
    sequences: HashMap<SequenceId, usize>,
    /// One for each input that has been submitted. It is empty until its sequence ends.
    vectors: Vec<Vec<f32>>,
}

impl Embedder {
    pub fn new(request: EmbeddingRequest) -> Self {
        Self { request, sequences: HashMap::new(), vectors: Vec::new() }
    }

    /// The sequences that have not ended.
    pub fn sequences(&self) -> Vec<SequenceId> {
        self.sequences.keys().copied().collect()
    }

    /// Submits further inputs, until the engine has as many as it can run at once.
    pub fn refill(&mut self, engine: &mut Engine) -> Result<()> {
        let EmbeddingRequest { inputs, pooler, salt, .. } = &self.request;
        let room = engine.max_running() - self.sequences.len();
        for ids in inputs[self.vectors.len()..].iter().take(room) {
            let sequence = engine.submit_embedding(ids, pooler.pooling, *salt)?;
            self.sequences.insert(sequence, self.vectors.len());
            self.vectors.push(Vec::new());
        }
        Ok(())
    }

    /// Takes one sequence's event, and returns the request's last event if that has come.
    pub fn process(
        &mut self,
        sequence: SequenceId,
        event: EngineEvent,
        usage: Usage,
        engine: &mut Engine,
    ) -> Option<Event> {
        match event {
            EngineEvent::Embedding(pooled) => {
                let EmbeddingRequest { pooler, dimensions, .. } = self.request;
                self.vectors[self.sequences[&sequence]] = pooler.finish(pooled, dimensions);
                None
            }
            EngineEvent::Finished(EngineFinish::Cancelled) => Some(Event::Finished {
                choice: 0,
                finish: Finish::Cancelled,
                stop_string: None,
                usage,
                is_last: true,
            }),
            EngineEvent::Finished(_) => {
                self.sequences.remove(&sequence);
                if let Err(error) = self.refill(engine) {
                    return Some(Event::Failed { error, usage });
                }
                let is_done = self.sequences.is_empty();
                is_done.then(|| Event::Embedded { vectors: std::mem::take(&mut self.vectors), usage })
            }
            EngineEvent::Failed(error) => Some(Event::Failed { error: error.into(), usage }),
            _ => None,
        }
    }
}
