//! V4.1's Engram (conditional memory) inside a layer. `crate::engram` reads the table rows on the host.

use minke_formats::Tensor;
use minke_graph::ops::Engram;
use minke_graph::{Builder, Constant, Matrix, Value};

use super::streams::Streams;
use crate::bind::Bound;
use crate::weights::Weights;

/// Projects a token's Engram table rows to a key for each residual stream and one value. The value is added to each
/// stream, gated by how well the stream matches its key.
pub(super) struct EngramBlock {
    /// The layer's index among the Engram layers.
    engram_index: usize,
    kv: Matrix,
    gate: Constant,
    eps: f32,
}

impl EngramBlock {
    pub fn load(w: &mut Weights, engram_index: usize, eps: f32) -> Self {
        Self { engram_index, kv: w.linear("engram.wkv"), gate: w.constant("engram.gate"), eps }
    }

    /// `engram_rows` has the table rows of every Engram layer.
    pub fn forward(&self, g: &mut Builder, streams: Streams, engram_rows: &[Value]) -> Streams {
        let whole = streams.materialize(g);
        let memory = g.project(engram_rows[self.engram_index], self.kv);
        let [whole] = g.add(Engram { streams: whole, memory, gate: self.gate, eps: self.eps });
        streams.replaced(whole)
    }
}

/// Replaces `q_weight` and `k_weight` by their elementwise product, `engram.gate`, which is all that the forward pass
/// uses.
pub(crate) fn join_gates(bound: &mut Bound) {
    let keys = Vec::from_iter(bound.tensors.extract_if(.., |(spec, _)| spec.name == "engram.k_weight"));
    let queries = bound.tensors.iter_mut().filter(|(spec, _)| spec.name == "engram.q_weight");
    for ((spec, queries), (_, keys)) in queries.zip(keys) {
        let product =
            Vec::from_iter(queries[0].to_f32().into_iter().zip(keys[0].to_f32()).map(|(q, k)| q * k));
        queries[0] = Tensor::from_f32(queries[0].name(), &spec.shape, &product);
        spec.name = "engram.gate".to_owned();
    }
}
