//! The tensors of DeepSeek-V4 and V4.1, with their official names and shapes. A drafter's are in `drafter::tensors`.

use super::config::{Config, Generation};
use crate::spec::Kind::{Blocks, Constant, ExpertIds, Experts, Matrix};
use crate::spec::{Kind, Spec};

pub(crate) fn specs(c: &Config) -> Vec<Spec> {
    let table = |name| Spec::new(None, name, Matrix, &[c.vocabulary, c.hidden]);
    let mut specs = [vec![table("embed.weight")], layer_specs(c), last_fold_specs(c)].concat();
    specs.extend((!c.tied).then(|| table("head.weight")));
    specs.extend(c.engram.iter().flat_map(|engram| engram.tables()));
    specs
}

pub(super) fn layer_specs(c: &Config) -> Vec<Spec> {
    let d = c.hidden;
    let n = c.streams;
    let is_v4 = c.generation == Generation::V4;
    let mut specs = Vec::new();
    for (index, layer) in c.layers.iter().enumerate() {
        let mut add =
            |name: &str, kind: Kind, shape: &[usize]| specs.push(Spec::new(Some(index), name, kind, shape));
        if let Some(engram) = c.engram.as_ref().filter(|engram| engram.shape.layers.contains(&index)) {
            add("engram.wkv.weight", Matrix, &[(n + 1) * d, engram.shape.columns() * engram.shape.width]);
            let gates =
                if engram.merged { &["engram.gate"][..] } else { &["engram.q_weight", "engram.k_weight"] };
            for gate in gates {
                add(gate, Constant, &[n, d]);
            }
        }
        // A hyper-connection computes n pre weights, n post weights and an n × n mixing matrix.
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
        add(
            "attn.wo_a.weight",
            Blocks(c.o_groups),
            &[c.o_groups * c.o_rank, c.heads * c.head_dim / c.o_groups],
        );
        add("attn.wo_b.weight", Matrix, &[d, c.o_groups * c.o_rank]);
        let compressors = [
            ("attn", c.head_dim, layer.is_kv_source),
            ("attn.indexer", c.index_dim, is_v4 && layer.has_indexer),
        ];
        for (owner, dim, _) in compressors.into_iter().filter(|&(.., present)| present) {
            let width = if is_v4 && layer.has_indexer { 2 * dim } else { dim };
            add(&format!("{owner}.compressor.wkv.weight"), Matrix, &[width, d]);
            if is_v4 || layer.ratio > 1 {
                add(&format!("{owner}.compressor.wgate.weight"), Matrix, &[width, d]);
            }
            if is_v4 {
                add(&format!("{owner}.compressor.ape"), Constant, &[layer.ratio, width]);
            }
            add(&format!("{owner}.compressor.norm.weight"), Constant, &[dim]);
        }
        if layer.is_kv_source && !is_v4 {
            add("attn.indexer.wk.weight", Matrix, &[c.index_dim, c.head_dim]);
            add("attn.indexer.k_norm.weight", Constant, &[c.index_dim]);
        }
        if layer.has_indexer {
            add("attn.indexer.wq_b.weight", Matrix, &[c.index_heads * c.index_dim, c.q_rank]);
            add("attn.indexer.weights_proj.weight", Matrix, &[c.index_heads, d]);
        }

        add("ffn.gate.weight", Matrix, &[c.experts, d]);
        if layer.hashed {
            add("ffn.gate.tid2eid", ExpertIds(c.experts), &[c.vocabulary, c.experts_per_token]);
        } else {
            add("ffn.gate.bias", Constant, &[c.experts]);
        }
        if c.image_bias {
            add("ffn.gate.bias_vl", Constant, &[c.experts]);
        }
        for name in ["w1", "w3", "w2"] {
            let shape = |width| if name == "w2" { [d, width] } else { [width, d] };
            let [rows, cols] = shape(c.expert_width);
            add(
                &format!("ffn.experts.{{n}}.{name}.weight"),
                Experts(c.experts_per_token),
                &[c.experts, rows, cols],
            );
            add(&format!("ffn.shared_experts.{name}.weight"), Matrix, &shape(c.shared * c.expert_width));
        }
    }
    specs
}

pub(super) fn last_fold_specs(c: &Config) -> Vec<Spec> {
    let d = c.hidden;
    let n = c.streams;
    let mut specs = Vec::new();
    if c.generation == Generation::V4 {
        specs.extend([
            Spec::new(None, "hc_head_fn", Matrix, &[n, n * d]),
            Spec::new(None, "hc_head_base", Constant, &[n]),
            Spec::new(None, "hc_head_scale", Constant, &[1]),
        ]);
    }
    specs.push(Spec::new(None, "norm.weight", Constant, &[d]));
    specs
}
