//! Finds ops that can run in the dispatches of a neighbour. A small dispatch costs a GPU more than its work.
//!
//! A fusion can change the last bits of floats. So whether an op is fused for a row depends only on the model, the device and the
//! KV cache's banks: never on the bucket, nor on where a submission ends. Top-k is the exception, since its result is exact.

use minke_graph::ops::{Among, Compress, FoldStreams, Op, Route, Store, TopK, Weighing};
use minke_graph::{Matrix, Node, Rows, Storage, Value};

use super::{Lowering, Result};
use crate::Kernel;
use crate::block::RowSpan;
use crate::kernel::Access;

/// Metal counts a kernel's two uniform buffers against the limit on storage buffers.
const UNIFORMS: usize = 2;
/// Storage buffers that `store` binds beside its banks, and that each compressor adds.
const STORE_BINDINGS: usize = 6;
const COMPRESSOR_BINDINGS: usize = 5;
/// What `fold_streams` needs to route too: storage buffers, and bytes of workgroup memory.
const ROUTING_BINDINGS: usize = 10;
const ROUTING_WORKGROUP_BYTES: u32 = 20 << 10;
/// The router's sums for each stream are the lanes of one vector.
const MAX_ROUTED_STREAMS: usize = 4;
/// The most scores that attention selects from. Its workgroups are half as wide as `top_k`'s, so on a longer list they would lose
/// more time than a dispatch takes.
const MAX_ATTENTION_SCORES: usize = 2048;

/// A router's `Project` and its `Route`, whose decode rows run in the dispatches of the fold that gives their input.
#[derive(Clone, Copy)]
pub(super) struct Router<'n> {
    pub matrix: Matrix,
    pub route: &'n Route,
    /// The result of `route`.
    pub choices: Value,
}

impl Lowering<'_> {
    /// The compressors at the start of `later` that run in the dispatch of a `Store`. They need nothing that it writes.
    pub(super) fn compressors_after<'n>(&self, store: &Store, later: &[&'n Node]) -> Vec<&'n Compress> {
        let storage = store.cache.storage(&self.banks.capacity);
        let mut bindings = STORE_BINDINGS + self.banks.sizes(store.cache).len();
        let mut fused: Vec<&Compress> = Vec::new();
        for node in later {
            let Op::Compress(op) = &node.op else { break };
            bindings += COMPRESSOR_BINDINGS + self.banks.sizes(op.entries).len();
            // One kernel has one layout of heads, and one quantized format.
            let has_same_heads = op.entries.storage(&self.banks.capacity) == storage
                && store
                    .rope
                    .is_some_and(|rope| (rope.dims, rope.pairing) == (op.rope.dims, op.rope.pairing))
                && (op.entries.width == store.head_dim
                    || (op.entries.width < store.head_dim && matches!(storage, Storage::F32 | Storage::F16)));
            let is_alike = fused.iter().all(|other| other.ape.is_some() == op.ape.is_some());
            let has_inputs = [op.values, op.gates].iter().all(|value| value.block == store.x.block);
            if op.outputs_entry || !(has_same_heads && is_alike && has_inputs && self.can_bind(bindings)) {
                break;
            }
            fused.push(op);
        }
        fused
    }

    /// The router that `later` starts with, if it runs in the dispatches of a fold whose result is `x`.
    pub(super) fn router_after<'n>(
        &self,
        fold: &FoldStreams,
        x: Value,
        later: &[&'n Node],
    ) -> Option<Router<'n>> {
        let [
            Node { op: Op::Project(project), results: logits, .. },
            Node { op: Op::Route(route), results, .. },
            ..,
        ] = *later
        else {
            return None;
        };
        let [matrix] = project.matrices[..] else { return None };
        let is_its_router =
            project.x == x && project.groups == 1 && matrix.cols == x.width && route.logits == logits[0];
        // Lagged weights would be read while the router's results are written, perhaps to the same scratch slot.
        let suits =
            fold.normed && matches!(fold.weighing, Weighing::Computed) && fold.count() <= MAX_ROUTED_STREAMS;
        let fits = self.can_bind(ROUTING_BINDINGS)
            && self.shaders.abilities().limits.max_compute_workgroup_storage_size >= ROUTING_WORKGROUP_BYTES;
        let has_decode_rows = x.rows == Rows::All && self.bucket.decode_rows > 0;
        (is_its_router && suits && fits && has_decode_rows).then_some(Router {
            matrix,
            route,
            choices: results[0],
        })
    }

    /// Whether the attention that `later` starts with makes the selection of a `TopK`, whose result is `ids`. Each of its
    /// workgroups repeats that work, which is free only while one row leaves most of the device idle.
    pub(super) fn leaves_to_attention(&self, top_k: &TopK, ids: Value, later: &[&Node]) -> bool {
        let [Node { op: Op::SparseAttention(attention), .. }, ..] = *later else { return false };
        let is_its_attention = attention.chosen == Some(ids)
            && attention.entries.is_some_and(|entries| entries.ratio() == top_k.ratio);
        let is_plain = matches!(top_k.among, Among::Entries) && top_k.carried.is_none();
        let is_one_row = self.bucket.prefill_rows == 0 && self.bucket.decode_rows == 1;
        is_its_attention && is_plain && is_one_row && top_k.count() <= MAX_ATTENTION_SCORES
    }

    /// Lowers what is left of an op that has been fused into an earlier one: a router's prefill rows, for which a GEMM is better.
    pub(super) fn rest_of_fused(&mut self, Node { op, results, .. }: &Node) -> Result {
        match op {
            Op::Project(op) if self.bucket.prefill_rows > 0 => {
                let matrix = op.matrices[0];
                let pieces = self.dense_pieces(&[matrix], 0..matrix.rows, [0; 2], f32::MAX);
                self.multiply(pieces, RowSpan::Prefill, &[], [self.view(op.x), self.view(results[0])])
            }
            Op::Route(op) if self.bucket.prefill_rows > 0 => self.route(op, results[0], RowSpan::Prefill),
            _ => Ok(()),
        }
    }

    /// Whether a kernel's buffers and workgroup memory are within the device's limits.
    pub(super) fn can_run(&self, kernel: &Kernel) -> bool {
        let storage_buffers =
            kernel.bindings.iter().filter(|binding| binding.access != Access::Uniform).count();
        self.can_bind(storage_buffers)
            && kernel.workgroup_bytes <= self.shaders.abilities().limits.max_compute_workgroup_storage_size
    }

    fn can_bind(&self, storage_buffers: usize) -> bool {
        storage_buffers + UNIFORMS
            <= self.shaders.abilities().limits.max_storage_buffers_per_shader_stage as usize
    }
}
