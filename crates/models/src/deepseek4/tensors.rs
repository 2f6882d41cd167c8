//! Every tensor of the trunk with its shape, and its name in each dialect.

use super::config::{Config, INDEXED_RATIO};
use crate::weights::Kind::{Constant, ExpertIds, Experts, Matrix};
use crate::weights::{Dialect, Kind, Spec};

pub(crate) const OFFICIAL: Dialect = Dialect { layers: "layers.", names: &[] };

pub(crate) const GGUF: Dialect = Dialect {
    layers: "blk.",
    names: &[
        ("embed.weight", "token_embd.weight"),
        ("head.weight", "output.weight"),
        ("norm.weight", "output_norm.weight"),
        ("hc_head_fn", "output_hc_fn.weight"),
        ("hc_head_base", "output_hc_base.weight"),
        ("hc_head_scale", "output_hc_scale.weight"),
        ("hc_attn_fn", "hc_attn_fn.weight"),
        ("hc_attn_base", "hc_attn_base.weight"),
        ("hc_attn_scale", "hc_attn_scale.weight"),
        ("hc_ffn_fn", "hc_ffn_fn.weight"),
        ("hc_ffn_base", "hc_ffn_base.weight"),
        ("hc_ffn_scale", "hc_ffn_scale.weight"),
        ("attn.wq_a.weight", "attn_q_a.weight"),
        ("attn.q_norm.weight", "attn_q_a_norm.weight"),
        ("attn.wq_b.weight", "attn_q_b.weight"),
        ("attn.wkv.weight", "attn_kv.weight"),
        ("attn.kv_norm.weight", "attn_kv_a_norm.weight"),
        ("attn.attn_sink", "attn_sinks.weight"),
        ("attn.wo_a.weight", "attn_output_a.weight"),
        ("attn.wo_b.weight", "attn_output_b.weight"),
        ("attn.compressor.wkv.weight", "attn_compressor_kv.weight"),
        ("attn.compressor.wgate.weight", "attn_compressor_gate.weight"),
        ("attn.compressor.ape", "attn_compressor_ape.weight"),
        ("attn.compressor.norm.weight", "attn_compressor_norm.weight"),
        ("attn.indexer.wq_b.weight", "indexer.attn_q_b.weight"),
        ("attn.indexer.weights_proj.weight", "indexer.proj.weight"),
        ("attn.indexer.compressor.wkv.weight", "indexer_compressor_kv.weight"),
        ("attn.indexer.compressor.wgate.weight", "indexer_compressor_gate.weight"),
        ("attn.indexer.compressor.ape", "indexer_compressor_ape.weight"),
        ("attn.indexer.compressor.norm.weight", "indexer_compressor_norm.weight"),
        ("ffn.gate.weight", "ffn_gate_inp.weight"),
        ("ffn.gate.bias", "exp_probs_b.bias"),
        ("ffn.gate.tid2eid", "ffn_gate_tid2eid.weight"),
        ("ffn.experts.{e}.w1.weight", "ffn_gate_exps.weight"),
        ("ffn.experts.{e}.w3.weight", "ffn_up_exps.weight"),
        ("ffn.experts.{e}.w2.weight", "ffn_down_exps.weight"),
        ("ffn.shared_experts.w1.weight", "ffn_gate_shexp.weight"),
        ("ffn.shared_experts.w3.weight", "ffn_up_shexp.weight"),
        ("ffn.shared_experts.w2.weight", "ffn_down_shexp.weight"),
    ],
};

pub(crate) fn specs(c: &Config) -> Vec<Spec> {
    let (d, n) = (c.hidden, c.streams);
    let mut specs = vec![Spec::new(None, "embed.weight", Matrix, &[c.vocabulary, d])];
    for (index, layer) in c.layers.iter().enumerate() {
        let mut add =
            |name: &str, kind: Kind, shape: &[usize]| specs.push(Spec::new(Some(index), name, kind, shape));
        for sublayer in ["attn", "ffn"] {
            add(&format!("hc_{sublayer}_fn"), Matrix, &[(2 + n) * n, n * d]);
            add(&format!("hc_{sublayer}_base"), Constant, &[(2 + n) * n]);
            add(&format!("hc_{sublayer}_scale"), Constant, &[3]);
            add(&format!("{sublayer}_norm.weight"), Constant, &[d]);
        }

        add("attn.wq_a.weight", Matrix, &[c.q_rank, d]);
        add("attn.q_norm.weight", Constant, &[c.q_rank]);
        add("attn.wq_b.weight", Matrix, &[c.heads * c.head_dim, c.q_rank]);
        add("attn.wkv.weight", Matrix, &[c.head_dim, d]);
        add("attn.kv_norm.weight", Constant, &[c.head_dim]);
        add("attn.attn_sink", Constant, &[c.heads]);
        add("attn.wo_a.weight", Matrix, &[c.o_groups * c.o_rank, c.heads * c.head_dim / c.o_groups]);
        add("attn.wo_b.weight", Matrix, &[d, c.o_groups * c.o_rank]);
        let indexed = layer.ratio == INDEXED_RATIO;
        for (owner, dim, present) in
            [("attn", c.head_dim, layer.ratio > 0), ("attn.indexer", c.index_dim, indexed)]
        {
            let width = if indexed { 2 * dim } else { dim };
            if present {
                add(&format!("{owner}.compressor.wkv.weight"), Matrix, &[width, d]);
                add(&format!("{owner}.compressor.wgate.weight"), Matrix, &[width, d]);
                add(&format!("{owner}.compressor.ape"), Constant, &[layer.ratio, width]);
                add(&format!("{owner}.compressor.norm.weight"), Constant, &[dim]);
            }
        }
        if indexed {
            add("attn.indexer.wq_b.weight", Matrix, &[c.index_heads * c.index_dim, c.q_rank]);
            add("attn.indexer.weights_proj.weight", Matrix, &[c.index_heads, d]);
        }

        add("ffn.gate.weight", Matrix, &[c.experts, d]);
        if layer.hashed {
            add("ffn.gate.tid2eid", ExpertIds(c.experts), &[c.vocabulary, c.chosen]);
        } else {
            add("ffn.gate.bias", Constant, &[c.experts]);
        }
        for name in ["w1", "w3", "w2"] {
            let shape = |width| if name == "w2" { [d, width] } else { [width, d] };
            let [rows, cols] = shape(c.expert_width);
            add(&format!("ffn.experts.{{e}}.{name}.weight"), Experts, &[c.experts, rows, cols]);
            add(&format!("ffn.shared_experts.{name}.weight"), Matrix, &shape(c.shared * c.expert_width));
        }
    }
    specs.extend([
        Spec::new(None, "hc_head_fn", Matrix, &[n, n * d]),
        Spec::new(None, "hc_head_base", Constant, &[n]),
        Spec::new(None, "hc_head_scale", Constant, &[1]),
        Spec::new(None, "norm.weight", Constant, &[d]),
    ]);
    specs.extend((!c.tied).then(|| Spec::new(None, "head.weight", Matrix, &[c.vocabulary, d])));
    specs
}
