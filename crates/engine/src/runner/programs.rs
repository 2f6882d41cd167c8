//! Compiled graphs, one for each bucket of steps, much as vLLM keeps a CUDA graph for each batch size.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use minke_graph::{Bucket, Executor, Graph, Program, Resources, Result};
use minke_models::{Model, Pass};

/// Names a graph: a pass of the drafter or else the model's forward pass, for a bucket.
pub(crate) type GraphKind = (Option<Pass>, Bucket);

pub(crate) fn graph((pass, bucket): GraphKind, model: &Model, resources: &Resources) -> Graph {
    match pass.zip(model.drafter()) {
        Some((pass, drafter)) => drafter.graph(pass, bucket, resources),
        None => model.graph(bucket, resources),
    }
}

#[derive(Default)]
pub(super) struct Programs(HashMap<GraphKind, Program>);

impl Programs {
    /// Compiles the graph when it is first needed.
    pub fn get(&mut self, kind: GraphKind, model: &Model, executor: &mut Executor) -> Result<&Program> {
        Ok(match self.0.entry(kind) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(executor.compile(graph(kind, model, executor.resources()))?),
        })
    }
}
