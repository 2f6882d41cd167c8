//! V4.1's cross-layer sharing. Only KV source layers compress entries, and only index source layers run the lightning
//! indexer. The layers after them reuse the results.

use minke_formats::Result;
use minke_formats::gguf::Value;

use super::config::{Config, LayerConfig};
use crate::keys::{Key, Keys};

const KV_SOURCES: Key = Key("kv_source_layer_ids", "attention.kv_source_layers");
const INDEX_SOURCES: Key = Key("index_source_layer_ids", "attention.indexer.source_layers");
const CANDIDATE_SOURCE: Key = Key("candidate_source_layer_id", "attention.indexer.candidate_source_layer");
const BLOCKS: Key = Key("candidate_topk_blocks", "attention.indexer.candidate_top_k_blocks");
const BLOCK_SIZE: Key = Key("candidate_block_size", "attention.indexer.candidate_block_size");

/// V4.1's two-level selection: one layer's indexer also keeps its best blocks of entries as candidates, and later
/// indexers score only those.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CandidateConfig {
    /// The layer that selects the candidates.
    pub layer: usize,
    /// The candidate blocks that are kept for each row.
    pub blocks: usize,
    /// Entries in a candidate block.
    pub size: usize,
}

/// Marks the KV sources and the index sources among `layers`, and reads the candidate settings.
pub(super) fn read(keys: &Keys, layers: &mut [LayerConfig], top_k: usize) -> Result<Option<CandidateConfig>> {
    let kv_sources = keys.get::<Vec<usize>>(KV_SOURCES)?;
    let index_sources = keys.get::<Vec<usize>>(INDEX_SOURCES)?;
    let mut shared_ratio = 0;
    for (index, layer) in layers.iter_mut().enumerate() {
        layer.is_kv_source = layer.ratio > 0 && kv_sources.contains(&index);
        layer.has_indexer = layer.ratio > 0 && index_sources.contains(&index);
        if layer.is_kv_source {
            shared_ratio = layer.ratio;
        }
        let lacks = format!("a list with layer {index} in it");
        keys.require(KV_SOURCES, [0, shared_ratio].contains(&layer.ratio), &lacks)?;
        keys.require(INDEX_SOURCES, layer.has_indexer || !layer.is_kv_source, &lacks)?;
    }

    // A model without candidates gives the layer as -1.
    if keys.optional::<f32>(CANDIDATE_SOURCE)?.is_none_or(|layer| layer < 0.0) {
        return Ok(None);
    }
    let layer = keys.count(CANDIDATE_SOURCE, 0..=layers.len() - 1)?;
    let is_last = layers[layer].has_indexer && layers[layer + 1..].iter().all(|later| !later.is_kv_source);
    keys.require(CANDIDATE_SOURCE, is_last, "a layer with an indexer, at or after the last KV source layer")?;
    let size = keys.count(BLOCK_SIZE, 1..=256)?;
    // The candidates must hold `top_k` entries even if the last block has only one.
    let blocks = keys.count(BLOCKS, (top_k - 1).div_ceil(size) + 1..=1 << 17)?;
    Ok(Some(CandidateConfig { layer, blocks, size }))
}

/// The metadata keys that [`read`] reads.
pub(super) fn keys(config: &Config) -> Vec<(Key, Value)> {
    let layers_where = |has: fn(&LayerConfig) -> bool| {
        Value::U32s(
            (0..).zip(&config.layers).filter(|(_, layer)| has(layer)).map(|(index, _)| index).collect(),
        )
    };
    let candidate_config = config.candidate_config;
    vec![
        (KV_SOURCES, layers_where(|layer| layer.is_kv_source)),
        (INDEX_SOURCES, layers_where(|layer| layer.has_indexer)),
        (CANDIDATE_SOURCE, Value::I32(candidate_config.map_or(-1, |config| config.layer as i32))),
        (BLOCKS, Value::U32(candidate_config.map_or(0, |config| config.blocks) as u32)),
        (BLOCK_SIZE, Value::U32(candidate_config.map_or(0, |config| config.size) as u32)),
    ]
}
