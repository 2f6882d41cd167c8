//! The KV compressor. A KV source layer writes two things to KV pages: compressed entries, and the narrow index keys by
//! which the lightning indexer scores them.

use minke_graph::ops::{Compress, Norm, RmsNorm, Store};
use minke_graph::{
    Builder, Cache, CacheLayout, Constant, Matrix, Pairing, Projections, Rope, Storage, Value,
};

use super::config::{Config, Generation, LayerConfig};
use crate::weights::Weights;

/// The parts of a layer that make compressed entries and index keys.
pub(super) struct KvSource {
    compressor: Compressor,
    keys: Option<IndexKeys>,
}

enum IndexKeys {
    /// V4 compresses its index keys from the layer's input, with a second compressor.
    Compressed(Compressor),
    /// V4.1 projects its index keys from the compressed entries, before RoPE.
    Derived { matrix: Matrix, norm: RmsNorm, cache: Cache },
}

/// Compresses each group of `ratio` positions into one entry: pooling, RMSNorm, then RoPE at the group's first
/// position.
#[derive(Clone, Copy)]
struct Compressor {
    values: Matrix,
    /// `None` in V4.1's layers of ratio 1, which have nothing to pool.
    pooling: Option<Pooling>,
    norm: RmsNorm,
    rope: Rope,
    entries: Cache,
}

/// A weighted sum over a group's positions, with a softmax of the gates for each channel.
#[derive(Clone, Copy)]
struct Pooling {
    gates: Matrix,
    /// V4's absolute position embedding: a bias on the gates for each position in a group.
    ape: Option<Constant>,
    /// The compressor state: a ring buffer of the values and gates of the positions that are still to be pooled.
    pending: Cache,
}

impl KvSource {
    pub fn load(
        w: &mut Weights,
        config: &Config,
        LayerConfig { ratio, has_indexer, .. }: LayerConfig,
        packed: Storage,
    ) -> Self {
        let compressor = Compressor::load(w, config, "attn.compressor", ratio, packed);
        let keys = has_indexer.then(|| match config.generation {
            Generation::V4 => IndexKeys::Compressed(Compressor::load(
                w,
                config,
                "attn.indexer.compressor",
                ratio,
                Storage::Fp4,
            )),
            Generation::V41 => IndexKeys::Derived {
                matrix: w.linear("attn.indexer.wk"),
                norm: w.norm("attn.indexer.k_norm"),
                cache: w.resources.cache(config.index_dim, CacheLayout::Paged { ratio }, Storage::Fp4),
            },
        });
        Self { compressor, keys }
    }

    pub fn entries(&self) -> Cache {
        self.compressor.entries
    }

    pub fn keys(&self) -> Option<Cache> {
        self.keys.as_ref().map(|keys| match keys {
            IndexKeys::Compressed(compressor) => compressor.entries,
            IndexKeys::Derived { cache, .. } => *cache,
        })
    }

    /// The matrices that project the layer's input, so that the caller can apply them in one op with its own.
    pub fn matrices(&self) -> Vec<Matrix> {
        let key_compressor =
            if let Some(IndexKeys::Compressed(compressor)) = &self.keys { Some(compressor) } else { None };
        let matrices = |compressor: &Compressor| {
            std::iter::once(compressor.values).chain(compressor.pooling.map(|pooling| pooling.gates))
        };
        std::iter::once(&self.compressor).chain(key_compressor).flat_map(matrices).collect()
    }

    pub fn forward(&self, g: &mut Builder, projections: &Projections) {
        let unrotated =
            self.compressor.forward(g, projections, matches!(self.keys, Some(IndexKeys::Derived { .. })));
        match &self.keys {
            Some(IndexKeys::Compressed(keys)) => drop(keys.forward(g, projections, false)),
            &Some(IndexKeys::Derived { matrix, norm, cache }) => {
                let x = g.project(unrotated[0], matrix);
                g.add_any(store(x, norm, self.compressor.rope, cache, None));
            }
            None => {}
        }
    }
}

impl Compressor {
    fn load(w: &mut Weights, config: &Config, name: &str, ratio: usize, packed: Storage) -> Self {
        let values = w.linear(&format!("{name}.wkv"));
        let norm = w.norm(&format!("{name}.norm"));
        // Where groups overlap (V4's CSA), the projections are twice as wide as an entry, and two groups stay in the
        // ring buffer.
        let span = ratio * values.rows / norm.weight.len;
        let gates = format!("{name}.wgate.weight");
        let ape = format!("{name}.ape");
        Self {
            values,
            pooling: w.has(&gates).then(|| Pooling {
                gates: w.matrix(&gates),
                ape: w.has(&ape).then(|| w.constant(&ape)),
                pending: w.resources.cache(2 * values.rows, CacheLayout::Ring { span }, Storage::F32),
            }),
            norm,
            rope: w.resources.rope(&config.frequencies(ratio), ratio - 1, Pairing::Adjacent),
            entries: w.resources.cache(norm.weight.len, CacheLayout::Paged { ratio }, packed),
        }
    }

    /// Writes the entries that this step completes. With `outputs_entry`, also returns each entry as it is before RoPE.
    fn forward(&self, g: &mut Builder, projections: &Projections, outputs_entry: bool) -> Vec<Value> {
        let Self { norm, rope, entries, .. } = *self;
        let values = projections[self.values];
        match self.pooling {
            Some(Pooling { gates, ape, pending }) => g.add_any(Compress {
                values,
                gates: projections[gates],
                ape,
                norm,
                rope,
                pending,
                entries,
                outputs_entry,
            }),
            None => g.add_any(store(
                values,
                norm,
                rope,
                entries,
                outputs_entry.then_some(Norm { x: values, norm }),
            )),
        }
    }
}

/// The op that norms `x`, applies RoPE and writes it to a cache whose rows are a single head.
pub(super) fn store(x: Value, norm: RmsNorm, rope: Rope, cache: Cache, latent: Option<Norm>) -> Store {
    Store { x, head_dim: cache.width, norm: Some(norm), rope: Some(rope), cache, value_heads: 0, latent }
}
