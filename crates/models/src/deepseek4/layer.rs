//! One DeepSeek-V4 layer: attention and an MoE block, each wrapped in a hyper-connection (mHC).

use minke_graph::Builder;
use minke_graph::ops::{Scoring, Selection};

use super::attention::{Attention, SharedCaches};
use super::config::{Config, LayerConfig};
use super::indexer::IndexSelection;
use super::memory::EngramBlock;
use super::streams::{HyperConnection, Streams};
use crate::feed_forward::{Moe, Sublayer};
use crate::weights::Weights;

pub(super) struct Layer {
    /// The Engram lookup, in the layers that have one.
    pub memory: Option<EngramBlock>,
    pub attn_hc: HyperConnection,
    pub attn: Attention,
    moe_hc: HyperConnection,
    moe: Moe,
}

impl Layer {
    pub fn load(w: &mut Weights, config: &Config, index: usize, shared: &mut SharedCaches) -> Self {
        let engram_index =
            config.engram.as_ref().and_then(|engram| engram.shape.layers.binary_search(&index).ok());
        Self {
            memory: engram_index.map(|engram_index| EngramBlock::load(w, engram_index, config.norm_eps)),
            attn_hc: HyperConnection::load(w, config, "hc_attn", "attn_norm"),
            attn: Attention::load(w, config, index, shared),
            moe_hc: HyperConnection::load(w, config, "hc_ffn", "ffn_norm"),
            moe: Self::load_moe(w, config, config.layers[index]).pooled(&mut w.resources),
        }
    }

    fn load_moe(w: &mut Weights, config: &Config, layer: LayerConfig) -> Moe {
        Moe {
            router: w.linear("ffn.gate"),
            scoring: Scoring::SqrtSoftplus,
            selection: if layer.hashed {
                Selection::Hashed(w.constant("ffn.gate.tid2eid"))
            } else if config.image_bias {
                Selection::BiasedApart(["ffn.gate.bias", "ffn.gate.bias_vl"].map(|name| w.constant(name)))
            } else {
                Selection::Biased(w.constant("ffn.gate.bias"))
            },
            k: config.experts_per_token,
            normalise: true,
            scale: config.route_scale,
            shared: Some(w.mlp("ffn.shared_experts", ["w1", "w3", "w2"], layer.shared_limit)),
            routed: w.mlp("ffn.experts.{n}", ["w1", "w3", "w2"], layer.routed_limit),
        }
    }

    /// For each sublayer, the hyper-connection mixes the residual streams into one input, and adds the output back to
    /// them.
    pub fn forward(
        &self,
        g: &mut Builder,
        name: &str,
        streams: Streams,
        choice: &mut IndexSelection,
    ) -> Streams {
        g.scope(format!("{name}.attn"));
        let (x, mix) = self.attn_hc.fold(g, streams); // [n, d] -> [d]
        let streams = mix.absorb(self.attn.forward(g, x, choice), None);

        g.scope(format!("{name}.ffn"));
        let (x, mix) = self.moe_hc.fold(g, streams);
        let (outputs, weights) = self.moe.forward(g, x);
        mix.absorb(outputs, weights)
    }
}
