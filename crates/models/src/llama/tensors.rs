//! Llama's tensors with their shapes, and their names in each dialect.

use super::config::Config;
use crate::dialect::Dialect;
use crate::residual;
use crate::spec::Kind::Matrix;
use crate::spec::Spec;

pub(super) const OFFICIAL: Dialect =
    Dialect { name: "transformers", layers: "model.layers.", base: None, names: &[] };

pub(crate) const GGUF: Dialect = residual::GGUF.with(
    "blk.",
    &[("self_attn.k_proj.weight", "attn_k.weight"), ("self_attn.v_proj.weight", "attn_v.weight")],
);

pub(super) fn specs(c: &Config) -> Vec<Spec> {
    let d = c.hidden;
    let q = c.heads * c.head_dim;
    let kv = c.kv_heads * c.head_dim;
    let matrices = [
        ("self_attn.q_proj.weight", [q, d]),
        ("self_attn.k_proj.weight", [kv, d]),
        ("self_attn.v_proj.weight", [kv, d]),
        ("self_attn.o_proj.weight", [d, q]),
        ("mlp.gate_proj.weight", [c.mlp_width, d]),
        ("mlp.up_proj.weight", [c.mlp_width, d]),
        ("mlp.down_proj.weight", [d, c.mlp_width]),
    ];
    residual::specs(c.layers, [c.vocabulary, d], c.tied, |layer| {
        matrices.map(|(name, shape)| Spec::new(Some(layer), name, Matrix, &shape)).to_vec()
    })
}
