//! DeepSeek-V4's attention: a sliding window, compressed sparse attention (CSA) and heavily compressed attention (HCA).

use minke_graph::ops::{Norm, Project, RmsNorm, SparseAttention};
use minke_graph::{
    Builder, Cache, CacheLayout, Constant, Matrix, Pairing, Projections, Rope, Storage, Value,
};

use super::compressor::{KvSource, store};
use super::config::{Config, Generation};
use super::indexer::{IndexSelection, Indexer};
use crate::weights::Weights;

/// One layer's attention. It is multi-query attention in which one cached vector is both key and value for every head.
///
/// One softmax covers an attention sink, the sliding window and, in most layers, compressed entries that reach back to
/// the start of the sequence. HCA attends to all the entries, and CSA to those that the lightning indexer selects.
pub(super) struct Attention {
    q_a: Matrix,
    q_norm: RmsNorm,
    q_b: Matrix,
    /// The epsilon of V4's weightless RMSNorm of each query head. V4.1 has no such norm.
    head_norm: Option<f32>,
    pub kv: Matrix,
    kv_norm: RmsNorm,
    rope: Rope,
    /// The sliding window's ring buffer.
    window: Cache,
    /// The first position that the sliding window may attend to: 1 in the MTP drafter, and else 0.
    pub window_start: usize,
    /// Present if this layer compresses its own entries.
    source: Option<KvSource>,
    /// The compressed entries that the layer attends to: its own, or an earlier KV source's.
    entries: Option<Cache>,
    indexer: Option<Indexer>,
    /// Each head's attention sink: a logit that only adds to the softmax's denominator.
    sinks: Constant,
    /// The first, grouped half of the low-rank output projection.
    o_a: Matrix,
    o_groups: usize,
    o_b: Matrix,
}

/// While layers are loaded: the compressed entries and index keys of the latest KV source, which later layers may
/// share.
#[derive(Default)]
pub(super) struct SharedCaches {
    entries: Option<Cache>,
    keys: Option<Cache>,
}

impl Attention {
    pub fn load(w: &mut Weights, config: &Config, index: usize, shared: &mut SharedCaches) -> Self {
        let layer = config.layers[index];
        let packed = Storage::Fp8(config.head_dim - config.rope_dims);
        let window = w.resources.cache(config.head_dim, CacheLayout::Ring { span: config.window }, packed);
        let source = layer.is_kv_source.then(|| KvSource::load(w, config, layer, packed));
        if let Some(source) = &source {
            *shared = SharedCaches { entries: Some(source.entries()), keys: source.keys() };
        }
        let entries = shared.entries.filter(|_| layer.ratio > 0);
        let keys = shared.keys.filter(|_| layer.has_indexer);
        for cache in entries.into_iter().chain(keys) {
            w.resources.share(cache);
        }
        Self {
            q_a: w.linear("attn.wq_a"),
            q_norm: w.norm("attn.q_norm"),
            q_b: w.linear("attn.wq_b"),
            head_norm: (config.generation == Generation::V4).then_some(config.norm_eps),
            kv: w.linear("attn.wkv"),
            kv_norm: w.norm("attn.kv_norm"),
            rope: w.resources.rope(&config.frequencies(layer.ratio), 0, Pairing::Adjacent),
            window,
            window_start: 0,
            source,
            entries,
            indexer: keys.map(|keys| Indexer::load(w, config, index, keys)),
            sinks: w.constant("attn.attn_sink"),
            o_a: w.linear("attn.wo_a"),
            o_groups: config.o_groups,
            o_b: w.linear("attn.wo_b"),
        }
    }

    /// Writes only the sliding window. `key` is a hidden state that `kv` has projected.
    pub fn store_window(&self, g: &mut Builder, key: Value) {
        g.add_any(store(key, self.kv_norm, self.rope, self.window, None));
    }

    /// Writes all of the layer's KV cache. Returns the projections of `x`, and the queries' normed latent.
    pub fn store(&self, g: &mut Builder, x: Value) -> (Projections, Value) {
        let pooled = self.source.iter().flat_map(KvSource::matrices);
        let weights =
            self.indexer.as_ref().filter(|indexer| indexer.is_needed(g)).map(|indexer| indexer.weights);
        let projections = g.project_all(x, [self.q_a, self.kv].into_iter().chain(pooled).chain(weights));
        let latent = Norm { x: projections[self.q_a], norm: self.q_norm };
        let [latent] = g.add(store(projections[self.kv], self.kv_norm, self.rope, self.window, Some(latent)));
        if let Some(source) = &self.source {
            source.forward(g, &projections);
        }
        (projections, latent)
    }

    pub fn forward(&self, g: &mut Builder, x: Value, choice: &mut IndexSelection) -> Value {
        let (projections, latent) = self.store(g, x);
        let indexer = self.indexer.as_ref().filter(|indexer| indexer.is_needed(g));
        let latent_projections =
            g.project_all(latent, std::iter::once(self.q_b).chain(indexer.map(|indexer| indexer.q_b)));
        // An earlier layer's selection refers to other entries than this layer's new ones.
        if self.source.is_some() {
            *choice = IndexSelection::default();
        }
        if let Some(indexer) = indexer {
            indexer.choose(
                g,
                latent_projections[indexer.q_b],
                projections[indexer.weights],
                self.rope,
                choice,
            );
        }
        let [heads] = g.add(SparseAttention {
            q: latent_projections[self.q_b], // [heads, head_dim]
            head_dim: self.window.width,
            kv_heads: 1,
            query_norm: self.head_norm,
            query_weight: None,
            logit_scale: 1.0,
            rope: self.rope,
            keys_are_values: true,
            window: Some(self.window),
            window_start: self.window_start,
            entries: self.entries,
            paged_window: None,
            chosen: self.entries.and(choice.entries),
            sinks: Some(self.sinks),
            appended: None,
            unmasked: false,
        });

        let [grouped] = g.add(Project { x: heads, matrices: vec![self.o_a], groups: self.o_groups });
        g.project(grouped, self.o_b)
    }
}
