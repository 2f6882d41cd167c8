//! Every tensor with its shape, and its name in each dialect.

use super::config::Config;
use crate::dialect::Dialect;
use crate::spec::Kind::{Constant, Matrix};
use crate::spec::Spec;

pub(super) const OFFICIAL: Dialect = Dialect { name: "transformers", layers: "model.layers.", names: &[] };

pub(crate) const GGUF: Dialect = Dialect {
    name: "GGUF",
    layers: "blk.",
    names: &[
        ("model.embed_tokens.weight", "token_embd.weight"),
        ("model.norm.weight", "output_norm.weight"),
        ("lm_head.weight", "output.weight"),
        ("input_layernorm.weight", "attn_norm.weight"),
        ("self_attn.q_proj.weight", "attn_q.weight"),
        ("self_attn.k_proj.weight", "attn_k.weight"),
        ("self_attn.v_proj.weight", "attn_v.weight"),
        ("self_attn.o_proj.weight", "attn_output.weight"),
        ("post_attention_layernorm.weight", "ffn_norm.weight"),
        ("mlp.gate_proj.weight", "ffn_gate.weight"),
        ("mlp.up_proj.weight", "ffn_up.weight"),
        ("mlp.down_proj.weight", "ffn_down.weight"),
    ],
};

pub(super) fn specs(c: &Config) -> Vec<Spec> {
    let (d, q, kv) = (c.hidden, c.heads * c.head_dim, c.kv_heads * c.head_dim);
    let mut specs = vec![
        Spec::new(None, "model.embed_tokens.weight", Matrix, &[c.vocabulary, d]),
        Spec::new(None, "model.norm.weight", Constant, &[d]),
    ];
    specs.extend((!c.tied).then(|| Spec::new(None, "lm_head.weight", Matrix, &[c.vocabulary, d])));
    for layer in (0..c.layers).map(Some) {
        specs.extend([
            Spec::new(layer, "input_layernorm.weight", Constant, &[d]),
            Spec::new(layer, "self_attn.q_proj.weight", Matrix, &[q, d]),
            Spec::new(layer, "self_attn.k_proj.weight", Matrix, &[kv, d]),
            Spec::new(layer, "self_attn.v_proj.weight", Matrix, &[kv, d]),
            Spec::new(layer, "self_attn.o_proj.weight", Matrix, &[d, q]),
            Spec::new(layer, "post_attention_layernorm.weight", Constant, &[d]),
            Spec::new(layer, "mlp.gate_proj.weight", Matrix, &[c.mlp_width, d]),
            Spec::new(layer, "mlp.up_proj.weight", Matrix, &[c.mlp_width, d]),
            Spec::new(layer, "mlp.down_proj.weight", Matrix, &[d, c.mlp_width]),
        ]);
    }
    specs
}
