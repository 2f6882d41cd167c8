//! The lightning indexer of compressed sparse attention (CSA).

use minke_graph::ops::{Among, Candidates, IndexScores, TopK};
use minke_graph::{Builder, Cache, Matrix, Rope, Value};

use super::config::Config;
use super::sharing::CandidateConfig;
use crate::weights::Weights;

/// Scores every compressed entry against a row's index queries, and selects the top k for attention.
pub(super) struct Indexer {
    /// Projects the queries' latent to the index queries.
    pub q_b: Matrix,
    /// Projects the layer's input to a weight for each index head.
    pub weights: Matrix,
    keys: Cache,
    top_k: usize,
    /// Present in the one V4.1 layer that also selects candidate blocks for later indexers.
    candidate_config: Option<CandidateConfig>,
}

/// What the indexers so far have selected in this forward pass, for the layers after them.
#[derive(Default)]
pub(super) struct IndexSelection {
    /// The ids of each row's selected entries. `None` means all of them.
    pub entries: Option<Value>,
    candidates: Option<Candidates>,
}

impl Indexer {
    pub fn load(w: &mut Weights, config: &Config, layer: usize, keys: Cache) -> Self {
        let has_readers = config.layers[layer + 1..].iter().any(|later| later.has_indexer);
        Self {
            q_b: w.linear("attn.indexer.wq_b"),
            weights: w.linear("attn.indexer.weights_proj"),
            keys,
            top_k: config.index_top_k,
            candidate_config: config
                .candidate_config
                .filter(|candidates| candidates.layer == layer && has_readers),
        }
    }

    /// Whether there is anything to select. Index keys are written from the start, but scored only once they outnumber
    /// the top k.
    pub fn is_needed(&self, g: &Builder) -> bool {
        g.bucket().depth / self.keys.ratio() > self.top_k
    }

    /// Selects entries into `choice`. It scores a tile of them at a time, so that scratch memory does not grow with the
    /// context.
    pub fn choose(&self, g: &mut Builder, q: Value, weights: Value, rope: Rope, choice: &mut IndexSelection) {
        let keys = self.keys;
        let ratio = self.keys.ratio();
        let candidates = choice.candidates;
        let scored = candidates
            .map_or(g.bucket().depth / ratio, |candidates| candidates.blocks.width * candidates.size);
        let candidate_config = self.candidate_config.filter(|config| scored > config.blocks * config.size);
        let block = candidate_config.map_or(1, |config| config.size);
        let tile = (g.bucket().score_tile / block).max(1) * block;

        let mut entries = None;
        let mut blocks = None;
        for first in (0..scored).step_by(tile) {
            let count = tile.min(scored - first);
            let [scores] = g.add(IndexScores { q, weights, rope, keys, candidates, first, count });
            let mut best = |among, k, carried| g.add(TopK { scores, among, first, ratio, k, carried });
            entries = Some(best(candidates.map_or(Among::Entries, Among::Candidates), self.top_k, entries));
            blocks = candidate_config.map(|config| best(Among::Blocks(config.size), config.blocks, blocks));
        }
        choice.entries = entries.map(|[ids, _]| ids);
        choice.candidates = blocks.map(|[blocks, _]| Candidates { blocks, size: block }).or(candidates);
    }
}
