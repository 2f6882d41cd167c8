//! A Llama-style decoder's tensors with their shapes, and their names in each dialect. Qwen's names serve as the official ones.

use minke_formats::{Checkpoint, Container};

use super::config::Config;
use crate::dialect::Dialect;
use crate::feed_forward::PROJECTIONS;
use crate::residual;
use crate::spec::Kind::{Constant, Experts, Matrix};
use crate::spec::{Kind, Spec};

const ROUTER: &str = "mlp.gate.weight";
const GATES: &str = "mlp.experts.{n}.gate_proj.weight";
const UPS: &str = "mlp.experts.{n}.up_proj.weight";
const DOWNS: &str = "mlp.experts.{n}.down_proj.weight";

const TRANSFORMERS: Dialect = Dialect {
    name: "transformers",
    layers: "model.layers.",
    base: None,
    names: &[
        // As Qwen publishes them.
        (ROUTER, ROUTER),
        (GATES, GATES),
        (UPS, UPS),
        (DOWNS, DOWNS),
        // Stacked, as `transformers` 5 holds them.
        (GATES, "mlp.experts.gate_up_proj[first half]"),
        (UPS, "mlp.experts.gate_up_proj[second half]"),
        (DOWNS, "mlp.experts.down_proj"),
    ],
};

/// For the families that call their MoE `block_sparse_moe`.
const BLOCK_SPARSE: Dialect = TRANSFORMERS.with(
    "model.layers.",
    &[
        // As IBM publishes them.
        (ROUTER, "block_sparse_moe.router.layer.weight"),
        (GATES, "block_sparse_moe.input_linear.weight[first half]"),
        (UPS, "block_sparse_moe.input_linear.weight[second half]"),
        (DOWNS, "block_sparse_moe.output_linear.weight"),
        // As Mistral publishes them.
        (ROUTER, "block_sparse_moe.gate.weight"),
        (GATES, "block_sparse_moe.experts.{n}.w1.weight"),
        (UPS, "block_sparse_moe.experts.{n}.w3.weight"),
        (DOWNS, "block_sparse_moe.experts.{n}.w2.weight"),
        // As `transformers` 5 holds them.
        (ROUTER, "block_sparse_moe.router.weight"),
        (GATES, "block_sparse_moe.experts.gate_up_proj[first half]"),
        (UPS, "block_sparse_moe.experts.gate_up_proj[second half]"),
        (DOWNS, "block_sparse_moe.experts.down_proj"),
    ],
);

const MLX: Dialect = Dialect {
    name: "MLX",
    layers: "model.layers.",
    base: Some(&BLOCK_SPARSE),
    names: &[
        (GATES, "mlp.switch_mlp.gate_proj.weight"),
        (UPS, "mlp.switch_mlp.up_proj.weight"),
        (DOWNS, "mlp.switch_mlp.down_proj.weight"),
        (GATES, "block_sparse_moe.switch_mlp.gate_proj.weight"),
        (UPS, "block_sparse_moe.switch_mlp.up_proj.weight"),
        (DOWNS, "block_sparse_moe.switch_mlp.down_proj.weight"),
    ],
};

pub(super) const GGUF: Dialect = residual::GGUF.with(
    "blk.",
    &[
        ("self_attn.k_proj.weight", "attn_k.weight"),
        ("self_attn.v_proj.weight", "attn_v.weight"),
        ("self_attn.q_proj.bias", "attn_q.bias"),
        ("self_attn.k_proj.bias", "attn_k.bias"),
        ("self_attn.v_proj.bias", "attn_v.bias"),
        ("self_attn.o_proj.bias", "attn_output.bias"),
        ("self_attn.q_norm.weight", "attn_q_norm.weight"),
        ("self_attn.k_norm.weight", "attn_k_norm.weight"),
    ],
);

/// The dialect of a checkpoint. Only the experts' names differ among safetensors files, and the first layers may have none.
pub(super) fn dialect(checkpoint: &Checkpoint) -> &'static Dialect {
    let has = |part: &str| checkpoint.names().any(|name| name.contains(part));
    if checkpoint.container() == Container::Gguf {
        &GGUF
    } else if has(".switch_mlp.") {
        &MLX
    } else if has(".block_sparse_moe.") {
        &BLOCK_SPARSE
    } else {
        &TRANSFORMERS
    }
}

pub(super) fn specs(c: &Config) -> Vec<Spec> {
    let d = c.hidden;
    let q = c.heads * c.head_dim;
    let kv = c.kv_heads * c.head_dim;
    residual::specs(c.layers.len(), [c.vocabulary, d], c.tied, |index| {
        let mut specs = Vec::new();
        let mut add =
            |name: &str, kind: Kind, shape: &[usize]| specs.push(Spec::new(Some(index), name, kind, shape));
        for (name, shape @ [rows, _], has_bias) in [
            ("q", [q, d], c.has_qkv_biases),
            ("k", [kv, d], c.has_qkv_biases),
            ("v", [kv, d], c.has_qkv_biases),
            ("o", [d, q], c.has_output_bias),
        ] {
            add(&format!("self_attn.{name}_proj.weight"), Matrix, &shape);
            if has_bias {
                add(&format!("self_attn.{name}_proj.bias"), Constant, &[rows]);
            }
        }
        if c.architecture.has_qk_norm {
            add("self_attn.q_norm.weight", Constant, &[c.head_dim]);
            add("self_attn.k_norm.weight", Constant, &[c.head_dim]);
        }

        let moe = c.layers[index].moe;
        for name in PROJECTIONS {
            let width = moe.map_or(c.mlp_width, |moe| moe.expert_width);
            let [rows, cols] = if name == "down_proj" { [d, width] } else { [width, d] };
            match moe {
                Some(moe) => add(
                    &format!("mlp.experts.{{n}}.{name}.weight"),
                    Experts(moe.experts_per_token),
                    &[moe.experts, rows, cols],
                ),
                None => add(&format!("mlp.{name}.weight"), Matrix, &[rows, cols]),
            }
        }
        if let Some(moe) = moe {
            add(ROUTER, Matrix, &[moe.experts, d]);
        }
        specs
    })
}
