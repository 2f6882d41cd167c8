//! Every tensor of the trunk, with its official name and its shape.

use super::config::{Config, INDEXED_RATIO};
use crate::spec::Kind::{Blocks, Constant, ExpertIds, Experts, Matrix};
use crate::spec::{Kind, Spec};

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
        add(
            "attn.wo_a.weight",
            Blocks(c.o_groups),
            &[c.o_groups * c.o_rank, c.heads * c.head_dim / c.o_groups],
        );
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
            add(&format!("ffn.experts.{{n}}.{name}.weight"), Experts(c.chosen), &[c.experts, rows, cols]);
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
