//! Attention and the KV cache: storing keys and values, compressing them, and attending to them.

use serde::{Deserialize, Serialize};

use super::{MAX_HEAD_DIM, Norm, Operand, RmsNorm, Signature, operands};
use crate::{Bucket, Cache, Constant, Pairing, Rope, Storage, Value};

pub(super) fn assert_head(dim: usize, rope: Option<Rope>) {
    assert!(dim <= MAX_HEAD_DIM && dim.is_multiple_of(4));
    if let Some(Rope { dims, pairing, .. }) = rope {
        assert!(dims <= dim && dims.is_multiple_of(if pairing == Pairing::Halves { 8 } else { 4 }));
    }
}

/// Writes to the KV cache at the row's position, after an optional norm and RoPE on each head of `x`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Store {
    /// `[heads, head_dim]`.
    pub x: Value,
    /// Values in a head.
    pub head_dim: usize,
    /// Its weight is `[head_dim]`, or leaves out the RoPE dimensions.
    pub norm: Option<RmsNorm>,
    /// Applied after the norm.
    pub rope: Option<Rope>,
    /// If several positions make one of its rows, only the last of them is written.
    pub cache: Cache,
    /// The number of heads at the end of `x` that are values, and get neither the norm nor RoPE.
    pub value_heads: usize,
    /// The norm of the queries' low-rank latent, fused in here to save a dispatch. Its output is the op's only result.
    pub latent: Option<Norm>,
}

impl Store {
    /// The heads of `x`.
    pub fn heads(&self) -> usize {
        self.x.width / self.head_dim
    }
}

impl Signature for Store {
    fn widths(&self) -> Vec<usize> {
        let normed = self.norm.map_or(self.head_dim, |norm| norm.weight.len);
        assert_head(normed, self.rope);
        assert!(self.x.width.is_multiple_of(self.head_dim));
        assert!(normed == self.head_dim || self.rope.is_some_and(|rope| normed + rope.dims == self.head_dim));
        assert_eq!(self.x.width, self.cache.width);
        assert!(
            matches!(self.cache.smallest, Storage::F32 | Storage::F16) || self.head_dim == self.cache.width
        );
        self.latent.iter().flat_map(Norm::widths).collect()
    }

    fn operands(&self) -> Vec<Operand> {
        let operands: Vec<_> =
            operands!(Value: [self.x]; Constant: self.norm.map(|norm| norm.weight); Cache: [self.cache];);
        operands.into_iter().chain(self.latent.iter().flat_map(Norm::operands)).collect()
    }
}

/// Reads what a [`Store`] wrote for the previous position, or zeros at position 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recall {
    /// An F32 ring buffer. A span of 1 is enough for a snapshot to have what the next position needs.
    pub ring: Cache,
}

impl Signature for Recall {
    fn widths(&self) -> Vec<usize> {
        assert!(self.ring.span().is_some() && self.ring.smallest == Storage::F32);
        vec![self.ring.width]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Cache: [self.ring];)
    }
}

/// The KV compressor: pools each finished block of `ratio` positions into one cache entry, then applies a norm and
/// RoPE.
///
/// Each channel takes a softmax of `gates + ape` over the positions, and sums `values` by it. With two overlapping
/// blocks, an entry pools the first half of the previous block's channels with the second half of its own block's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compress {
    /// `[blocks, d]`.
    pub values: Value,
    /// `[blocks, d]`.
    pub gates: Value,
    /// A learned position embedding, `[ratio, blocks, d]`, by position within the block.
    pub ape: Option<Constant>,
    /// Its weight is `[d]`.
    pub norm: RmsNorm,
    /// Lags by `ratio - 1`, so that an entry is rotated by its block's first position.
    pub rope: Rope,
    /// The compressor state, which keeps `values` and `gates` until their blocks finish: an F32 ring buffer that spans
    /// `blocks * ratio`.
    pub pending: Cache,
    /// The compressed KV cache: paged, `d` wide.
    pub entries: Cache,
    /// Whether there is a result, `[d]`: the entry before RoPE, and zeros in a row that ends no block.
    pub outputs_entry: bool,
}

impl Compress {
    /// 1, or 2 where blocks overlap.
    pub fn blocks(&self) -> usize {
        self.values.width / self.entries.width
    }
}

impl Signature for Compress {
    fn widths(&self) -> Vec<usize> {
        let d = self.entries.width;
        let ratio = self.entries.ratio();
        let width = self.values.width;
        assert_head(d, Some(self.rope));
        assert_eq!(self.rope.pairing, Pairing::Adjacent);
        assert!(
            (width == d || width == 2 * d)
                && self.entries.span().is_none()
                && self.pending.smallest == Storage::F32
        );
        assert_eq!((self.gates.width, self.norm.weight.len), (width, d));
        assert!(self.ape.is_none_or(|ape| ape.len == ratio * width));
        assert_eq!((self.pending.width, self.pending.span()), (2 * width, Some(self.blocks() * ratio)));
        Vec::from_iter(self.outputs_entry.then_some(d))
    }

    fn operands(&self) -> Vec<Operand> {
        operands! {
            Value: [self.values, self.gates];
            Constant: self.ape, [self.norm.weight];
            Cache: [self.pending, self.entries];
        }
    }
}

/// Attention, in one softmax over a row's sliding window and its paged KV cache entries: `[heads, head_dim]`.
///
/// It covers dense causal attention, MLA and DeepSeek's sparse attention. A cache row starts with `kv_heads` keys, each
/// shared by an equal number of consecutive query heads (GQA).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SparseAttention {
    /// `[heads, head_dim]`.
    pub q: Value,
    /// Values in a head.
    pub head_dim: usize,
    /// Keys in a cache row.
    pub kv_heads: usize,
    /// The `eps` of an RMS norm on each query head (QK norm).
    pub query_norm: Option<f32>,
    /// The weight of `query_norm`, `[head_dim]`, if it has one.
    pub query_weight: Option<Constant>,
    /// A factor on the attention logits, on top of `1 / sqrt(head_dim)`.
    pub logit_scale: f32,
    /// Applied to the queries, after the norm.
    pub rope: Rope,
    /// Whether the keys serve as values. If not, values follow the keys.
    pub keys_are_values: bool,
    /// The sliding window, a ring buffer: a row attends to the last `span` of the positions that are visible to it.
    pub window: Option<Cache>,
    /// The sliding window holds nothing before this position, and no row has an earlier position.
    pub window_start: usize,
    /// The paged KV cache. A row attends to every finished entry, unless some are `chosen`.
    pub entries: Option<Cache>,
    /// Sliding-window attention over the paged KV cache: a row attends only to so many of the latest entries. Unlike
    /// `window` this saves no memory, but prefixes are shared page by page, and snapshots stay small.
    pub paged_window: Option<usize>,
    /// The ids of the entries to attend to, from [`TopK`](super::TopK).
    pub chosen: Option<Value>,
    /// Attention sinks, `[heads]`: one more logit in each softmax, with no value.
    pub sinks: Option<Constant>,
    /// For MLA: makes keys and queries longer than values, by the RoPE dimensions.
    pub appended: Option<Appended>,
    /// Asserts that the step has one sequence whose rows all see the same positions, as in a vision encoder. Rows then
    /// share each key that is loaded.
    pub unmasked: bool,
}

/// DeepSeek-V2's multi-head latent attention (MLA), with absorbed projections. A cache row is the latent, which is the
/// value and gets no RoPE, followed by the key's RoPE dimensions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Appended {
    /// `[heads, n]`. The end of each head has that query's RoPE dimensions.
    pub q: Value,
    /// The factors for a query's latent part and for its RoPE dimensions, in place of `1 / sqrt(head_dim)`.
    pub scales: [f32; 2],
}

impl Appended {
    /// The most RoPE dimensions. With more, four queries would not fit a workgroup's memory.
    pub const MAX_DIMS: usize = 128;
}

impl SparseAttention {
    /// For split-KV decoding (flash-decoding), a decode row's keys are cut into runs of this many, which are dealt out
    /// among the splits.
    pub const STRETCH: usize = 128;
    /// The most splits, each a partial softmax, for a decode row. One alone would leave most of a device idle.
    pub const MAX_SPLITS: usize = 8;

    /// Dense causal attention: each row sees every position so far, whose keys and values lie in pages.
    pub fn causal(q: Value, head_dim: usize, rope: Rope, cache: Cache) -> Self {
        Self {
            q,
            head_dim,
            kv_heads: cache.width / (2 * head_dim),
            query_norm: None,
            query_weight: None,
            logit_scale: 1.0,
            rope,
            keys_are_values: false,
            window: None,
            window_start: 0,
            entries: Some(cache),
            paged_window: None,
            chosen: None,
            sinks: None,
            appended: None,
            unmasked: false,
        }
    }

    /// Whether a row attends to one run of consecutive positions, all in the paged KV cache.
    pub fn is_contiguous(&self) -> bool {
        self.window.is_none() && self.chosen.is_none()
    }

    /// Values in a key.
    pub fn key_dim(&self) -> usize {
        self.head_dim + self.appended.map_or(0, |_| self.rope.dims)
    }

    /// Whether the values carry RoPE, being the keys, so that the output needs the inverse rotation.
    pub fn needs_inverse_rope(&self) -> bool {
        self.keys_are_values && self.appended.is_none()
    }

    /// The most sliding-window positions, and the most entries, that a row attends to.
    fn lengths(&self, bucket: &Bucket) -> [usize; 2] {
        let entries = self.entries.map_or(0, |cache| bucket.depth / cache.ratio());
        let entries = self.paged_window.map_or(entries, |paged_window| paged_window.min(entries));
        let window = self.window.and_then(|cache| cache.span()).unwrap_or(0);
        [window, self.chosen.map_or(entries, |chosen| chosen.width.min(entries))]
    }

    /// The splits that a decode row may need, and the words in each: every head's weighted sums, then its largest logit
    /// and its softmax denominator.
    pub fn partial_sums(&self, bucket: &Bucket) -> [usize; 2] {
        let [window, entries] = self.lengths(bucket);
        let stretches = window.div_ceil(Self::STRETCH) + entries.div_ceil(Self::STRETCH);
        [stretches.min(Self::MAX_SPLITS), self.heads() * (self.head_dim + 4)]
    }

    /// Query heads.
    pub fn heads(&self) -> usize {
        self.q.width / self.head_dim
    }

    /// Where the values start in a cache row.
    pub fn value_column(&self) -> usize {
        if self.keys_are_values { 0 } else { self.kv_heads * self.head_dim }
    }
}

impl Signature for SparseAttention {
    fn widths(&self) -> Vec<usize> {
        assert_head(self.head_dim, Some(self.rope));
        let width = self.value_column() + self.kv_heads * self.key_dim();
        assert!(self.q.width.is_multiple_of(self.kv_heads * self.head_dim));
        assert!(self.window.is_none_or(|cache| cache.width == width && cache.span().is_some()));
        assert!(self.entries.is_none_or(|cache| cache.width == width && cache.span().is_none()));
        assert!(
            self.window.is_some() || self.entries.is_some_and(|cache| cache.ratio() == 1),
            "a row sees itself"
        );
        assert!(
            self.window.zip(self.entries).is_none_or(|(window, entries)| window.smallest == entries.smallest)
        );
        assert!(self.chosen.is_none() || self.entries.is_some());
        assert!(self.paged_window.is_none_or(|paged_window| paged_window > 0 && self.is_contiguous()));
        assert!(
            self.query_weight.is_none_or(|weight| weight.len == self.head_dim && self.query_norm.is_some())
        );
        assert!(self.sinks.is_none_or(|sinks| sinks.len == self.heads()));
        assert!(!self.keys_are_values || self.rope.pairing == Pairing::Adjacent);
        if let Some(Appended { q, .. }) = self.appended {
            assert!(self.keys_are_values && self.kv_heads == 1 && self.query_norm.is_none());
            assert!(q.width.is_multiple_of(4 * self.heads()));
            assert!(self.rope.dims <= Appended::MAX_DIMS.min(q.width / self.heads()));
        }
        let is_plain = self.is_contiguous() && self.paged_window.is_none() && self.sinks.is_none();
        assert!(!self.unmasked || (is_plain && self.kv_heads == self.heads() && !self.keys_are_values));
        vec![self.q.width]
    }

    fn operands(&self) -> Vec<Operand> {
        operands! {
            Value: [self.q], self.chosen, self.appended.map(|appended| appended.q);
            Constant: self.sinks, self.query_weight;
            Cache: self.window, self.entries;
        }
    }

    fn work(&self, bucket: &Bucket) -> usize {
        2 * self.q.width * self.lengths(bucket).iter().sum::<usize>()
    }

    fn scratch(&self, bucket: &Bucket) -> usize {
        bucket.decode_rows * self.partial_sums(bucket).iter().product::<usize>()
    }
}
