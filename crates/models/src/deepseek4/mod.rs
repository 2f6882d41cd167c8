//! DeepSeek-V4 and V4.1.
//!
//! | Concept | Module |
//! |---|---|
//! | Hyper-connections (mHC) over several residual streams | `streams` |
//! | Sliding window, compressed sparse attention (CSA), heavily compressed attention (HCA) | `attention` |
//! | The compressor, which makes the compressed KV entries and the index keys | `compressor` |
//! | The lightning indexer, which selects entries | `indexer` |
//! | MoE with hash routing or learned routing | `layer` |
//! | V4.1's cross-layer sharing of entries and selections | `sharing` |
//! | V4.1's Engram | `memory` |
//! | DSpark and multi-token prediction (MTP) | `drafter` |
//!
//! Like most ports, this leaves out the FP8 rounding of activations that DeepSeek's code does. Whether the KV cache is
//! rounded depends on the storage that is chosen for it.

mod attention;
mod compressor;
pub(crate) mod config;
pub(crate) mod dialects;
pub(crate) mod drafter;
mod header;
mod indexer;
mod layer;
pub(crate) mod memory;
pub(crate) mod revision;
pub(crate) mod sharing;
mod streams;
pub(crate) mod tensors;

use minke_formats::{Checkpoint, Result};
use minke_graph::ops::Embed;
use minke_graph::{Builder, Matrix, Resources, Value};

use self::attention::SharedCaches;
use self::config::{Config, Generation};
use self::drafter::Drafter;
use self::indexer::IndexSelection;
use self::layer::Layer;
use self::streams::LastFold;
use crate::bind::{self, Bound};
use crate::convert::GgufSource;
use crate::engram::Lookup;
use crate::keys;
use crate::sampling::stop_tokens;
use crate::weights::Weights;
use crate::{Family, Forward, Inventory, Model, ModelInfo, Sampling};

/// The end-of-sentence token id, for configs that do not name one.
const END_OF_SENTENCE: u32 = 1;

struct DeepSeekV4 {
    config: Config,
    embed: Embed,
    /// For each Engram layer, the values that a token reads from its table. They are the graph's inputs.
    engram_widths: Vec<usize>,
    layers: Vec<Layer>,
    /// The last layer that writes to KV pages, where an early exit ends the forward pass.
    last_kv_source: Option<usize>,
    last_fold: LastFold,
    head: Matrix,
}

fn bind(checkpoint: &Checkpoint, generation: Generation) -> Result<(Config, Bound)> {
    let config = Config::read(checkpoint, generation)?;
    let bound = bind::bind(checkpoint, &dialects::ALL, tensors::specs(&config))?;
    Ok((config, bound))
}

pub(crate) fn gguf_source(checkpoint: &Checkpoint, generation: Generation) -> Result<GgufSource> {
    let (mut config, mut bound) = bind(checkpoint, generation)?;
    memory::join_gates(&mut bound);
    config.engram = config.engram.map(|engram| if engram.merged { engram } else { engram.laid_out(true) });
    let keys = keys::in_gguf(generation.architecture(), config.keys());
    Ok(GgufSource { keys, bound, dialect: &dialects::GGUF, rope_halves: None, extra: None })
}

pub(crate) fn load(checkpoint: &Checkpoint, generation: Generation) -> Result<(Model, Resources)> {
    let (config, mut bound) = bind(checkpoint, generation)?;
    let is_v4 = generation == Generation::V4;
    let mut inventory = Inventory::of(&bound);
    if let Some(maker) = revision::gguf_maker(checkpoint, generation) {
        inventory.dialect = format!("{} from {maker}", inventory.dialect);
    }
    memory::join_gates(&mut bound);
    let tables = bound.tables.drain(..).map(|(_, table)| table).collect();
    let mut w = Weights::new(bound, config.norm_eps);
    let blocks = DeepSeekV4::load(&mut w, &config);
    // Each layer after the last KV source widens the receptive field by one sliding window.
    let later_layers = blocks.last_kv_source.map(|source| config.layers.len() - 1 - source);
    let info = ModelInfo {
        family: if is_v4 { Family::DeepSeekV4 } else { Family::DeepSeekV41 },
        revision: revision::revision(checkpoint, &config).filter(|_| is_v4),
        layers: config.layers.len(),
        experts: Some((config.experts_per_token, config.experts)),
        vocabulary: config.vocabulary,
        hidden: config.hidden,
        max_context: config.context,
        documented_context: config.context,
        receptive_field: later_layers
            .filter(|&count| count > 0 && !is_v4)
            .map(|count| count * (config.window - 1) + 1),
        routes_images: config.image_bias,
        sampling: Sampling::of(checkpoint, Sampling::at(1.0))?,
        stop_tokens: Some(stop_tokens(checkpoint)?)
            .filter(|tokens| !tokens.is_empty())
            .unwrap_or(vec![END_OF_SENTENCE]),
    };
    let lookup = config.engram.map(|engram| Lookup::new(engram, tables));
    Ok((Model { lookup, ..Model::new(checkpoint, info, inventory, blocks) }, w.resources))
}

impl DeepSeekV4 {
    fn load(w: &mut Weights, config: &Config) -> Self {
        let table = w.linear("embed");
        let mut shared = SharedCaches::default();
        let shape = config.engram.as_ref().map(|engram| &engram.shape);
        Self {
            config: config.clone(),
            embed: Embed { table, copies: config.streams },
            engram_widths: shape
                .map_or(Vec::new(), |shape| vec![shape.columns() * shape.width; shape.layers.len()]),
            layers: w.layers(config.layers.len(), |w, index| Layer::load(w, config, index, &mut shared)),
            last_kv_source: config.layers.iter().rposition(|layer| layer.is_kv_source),
            last_fold: LastFold::load(w, config),
            head: if config.tied { table } else { w.linear("head") },
        }
    }
}

impl Forward for DeepSeekV4 {
    fn backbone(&self, g: &mut Builder, drafter: Option<&Drafter>) -> Value {
        g.scope("embed");
        let engram_rows =
            if self.engram_widths.is_empty() { Vec::new() } else { g.input(&self.engram_widths) };
        let [embedded] = g.add(self.embed.clone()); // [n, d]
        let mut streams = self.last_fold.begin(embedded);
        let mut choice = IndexSelection::default();
        let drafter_reads = |layer| drafter.is_some_and(|drafter| drafter.reads_layer(layer));
        let mut hidden_states = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            if let Some(memory) = &layer.memory {
                g.scope(format!("layers.{index}.engram"));
                streams = memory.forward(g, streams, &engram_rows);
            }
            g.scope(format!("layers.{index}.attn"));
            if drafter_reads(index) {
                hidden_states.push(streams.materialize(g));
            }
            if g.bucket().early_exit && self.last_kv_source == Some(index) {
                let (x, _) = layer.attn_hc.fold(g, streams);
                return layer.attn.store(g, x).1;
            }
            streams = layer.forward(g, &format!("layers.{index}"), streams, &mut choice);
            if g.bucket().taps {
                let whole = streams.materialize(g);
                g.tap(format!("layers.{index}.streams"), whole);
            }
        }
        let last = self.last_fold.materialize(g, streams);
        if let Some(drafter) = drafter {
            if drafter_reads(self.layers.len()) {
                hidden_states.push(last);
            }
            drafter.fill_ring_buffers(g, hidden_states);
        }
        last
    }

    fn final_norm(&self, g: &mut Builder, x: Value) -> Value {
        self.last_fold.finish(g, x)
    }

    fn head(&self, g: &mut Builder, x: Value) -> Value {
        g.project(x, self.head)
    }

    fn drafter(&self, checkpoint: &Checkpoint, resources: &mut Resources) -> Result<(Drafter, Inventory)> {
        Drafter::load(checkpoint, self, resources)
    }
}
