use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Index;

use minke_graph::{Bucket, Executor, Graph, Program, Resources, Result};
use minke_models::{Model, Pass};

/// One of the drafter's graphs or else the model's, for a bucket.
pub(crate) type Kind = (Option<Pass>, Bucket);

pub(crate) fn graph((pass, bucket): Kind, model: &Model, resources: &Resources) -> Graph {
    match pass.zip(model.drafter()) {
        Some((pass, drafter)) => drafter.graph(pass, bucket, resources),
        None => model.graph(bucket, resources),
    }
}

/// Graphs, each compiled when it is first needed.
#[derive(Default)]
pub(crate) struct Programs(HashMap<Kind, Program>);

impl Programs {
    pub fn get(&mut self, kind: Kind, model: &Model, executor: &mut Executor) -> Result<&Program> {
        Ok(match self.0.entry(kind) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(executor.compile(graph(kind, model, executor.resources()))?),
        })
    }
}

impl Index<Kind> for Programs {
    type Output = Program;

    /// Panics unless [`get`](Self::get) has compiled it.
    fn index(&self, kind: Kind) -> &Program {
        &self.0[&kind]
    }
}
