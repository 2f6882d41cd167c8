//! DeepSeek-V2's tensors with their shapes, their names in each dialect, and the two layouts of MLA's up-projections.

use minke_formats::{Format, Tensor};

use super::config::Config;
use crate::bind::Bound;
use crate::dialect::Dialect;
use crate::feed_forward::PROJECTIONS;
use crate::residual;
use crate::spec::Kind::{Blocks, Constant, Experts, Matrix};
use crate::spec::{Kind, Spec};

/// MLA's up-projections in one matrix: for each head, the rows that make its key, then those that make its value.
const JOINED: &str = "self_attn.kv_b_proj.weight";

pub(super) const ALL: [&Dialect; 4] = [&OFFICIAL, &TRANSFORMERS, &MLX, &GGUF];

const OFFICIAL: Dialect = Dialect { name: "official", layers: "model.layers.", base: None, names: &[] };

const TRANSFORMERS: Dialect = Dialect {
    name: "transformers",
    layers: "model.layers.",
    base: None,
    names: &[
        ("mlp.experts.{n}.gate_proj.weight", "mlp.experts.gate_up_proj[first half]"),
        ("mlp.experts.{n}.up_proj.weight", "mlp.experts.gate_up_proj[second half]"),
        ("mlp.experts.{n}.down_proj.weight", "mlp.experts.down_proj"),
    ],
};

const MLX: Dialect = Dialect {
    name: "MLX",
    layers: "model.layers.",
    base: None,
    names: &[
        ("mlp.experts.{n}.gate_proj.weight", "mlp.switch_mlp.gate_proj.weight"),
        ("mlp.experts.{n}.up_proj.weight", "mlp.switch_mlp.up_proj.weight"),
        ("mlp.experts.{n}.down_proj.weight", "mlp.switch_mlp.down_proj.weight"),
    ],
};

pub(crate) const GGUF: Dialect = residual::GGUF.with(
    "blk.",
    &[
        ("self_attn.q_a_proj.weight", "attn_q_a.weight"),
        ("self_attn.q_a_layernorm.weight", "attn_q_a_norm.weight"),
        ("self_attn.q_b_proj.weight", "attn_q_b.weight"),
        ("self_attn.kv_a_proj_with_mqa.weight", "attn_kv_a_mqa.weight"),
        ("self_attn.kv_a_layernorm.weight", "attn_kv_a_norm.weight"),
        (JOINED, "attn_kv_b.weight"),
        ("self_attn.k_b_proj.weight", "attn_k_b.weight"),
        ("self_attn.v_b_proj.weight", "attn_v_b.weight"),
        ("mlp.shared_experts.gate_proj.weight", "ffn_gate_shexp.weight"),
        ("mlp.shared_experts.up_proj.weight", "ffn_up_shexp.weight"),
        ("mlp.shared_experts.down_proj.weight", "ffn_down_shexp.weight"),
    ],
);

pub(super) fn specs(c: &Config, is_joined: bool) -> Vec<Spec> {
    let d = c.hidden;
    let queries = c.heads * (c.nope_dims + c.rope_dims);
    residual::specs(c.layers, [c.vocabulary, d], c.tied, |index| {
        let joined = [c.heads * (c.nope_dims + c.value_dim), c.kv_rank];
        let mut specs = if is_joined {
            vec![Spec::new(Some(index), JOINED, Matrix, &joined)]
        } else {
            absorbed_specs(c, Some(index)).to_vec()
        };
        let mut add =
            |name: &str, kind: Kind, shape: &[usize]| specs.push(Spec::new(Some(index), name, kind, shape));
        if let Some(rank) = c.q_rank {
            add("self_attn.q_a_proj.weight", Matrix, &[rank, d]);
            add("self_attn.q_a_layernorm.weight", Constant, &[rank]);
            add("self_attn.q_b_proj.weight", Matrix, &[queries, rank]);
        } else {
            add("self_attn.q_proj.weight", Matrix, &[queries, d]);
        }
        add("self_attn.kv_a_proj_with_mqa.weight", Matrix, &[c.kv_rank + c.rope_dims, d]);
        add("self_attn.kv_a_layernorm.weight", Constant, &[c.kv_rank]);
        add("self_attn.o_proj.weight", Matrix, &[d, c.heads * c.value_dim]);

        for name in PROJECTIONS {
            let shape = |width| if name == "down_proj" { [d, width] } else { [width, d] };
            if index < c.dense_layers {
                add(&format!("mlp.{name}.weight"), Matrix, &shape(c.mlp_width));
                continue;
            }
            let [rows, cols] = shape(c.expert_width);
            add(
                &format!("mlp.experts.{{n}}.{name}.weight"),
                Experts(c.experts_per_token),
                &[c.experts, rows, cols],
            );
            add(&format!("mlp.shared_experts.{name}.weight"), Matrix, &shape(c.shared * c.expert_width));
        }
        if index >= c.dense_layers {
            add("mlp.gate.weight", Matrix, &[c.experts, d]);
        }
        specs
    })
}

/// MLA's up-projections as two tensors, as GGUFs have them since April 2025. The keys' matrices are transposed, so that
/// they take a query into the latent space (absorption).
fn absorbed_specs(c: &Config, layer: Option<usize>) -> [Spec; 2] {
    [
        Spec::new(layer, "self_attn.k_b_proj.weight", Blocks(c.heads), &[c.heads, c.kv_rank, c.nope_dims]),
        Spec::new(layer, "self_attn.v_b_proj.weight", Blocks(c.heads), &[c.heads, c.value_dim, c.kv_rank]),
    ]
}

/// Splits each joined `kv_b_proj` into the layout of [`absorbed_specs`]. The values' rows stay in the file, and the keys' are
/// copied without loss.
pub(super) fn part(c: &Config, bound: &mut Bound) {
    while let Some(at) = bound.tensors.iter().position(|(spec, _)| spec.name == JOINED) {
        let (spec, tensors) = &bound.tensors[at];
        // A tile of quantization scales may run across heads, so such a matrix is dequantized first.
        let joined =
            if tensors[0].format().tile_rows() > 1 { dequantized(&tensors[0]) } else { tensors[0].clone() };
        let starts = (0..joined.rows()).step_by(c.nope_dims + c.value_dim);
        let keys = starts.clone().map(|start| joined.slice_rows(start..start + c.nope_dims));
        let values = starts
            .map(|start| start + c.nope_dims)
            .map(|start| joined.slice_rows(start..start + c.value_dim));
        let parted =
            absorbed_specs(c, spec.layer).into_iter().zip([vec![transposed(keys)], values.collect()]);
        // The two tensors take the joined one's position, so that both layouts convert to the same GGUF.
        bound.tensors.splice(at..=at, parted);
    }
}

fn dequantized(matrix: &Tensor) -> Tensor {
    Tensor::from_f32(matrix.name(), matrix.shape(), &matrix.to_f32())
}

/// Transposes each matrix and stacks the results. Quant blocks run along rows, so quantized matrices become F32.
fn transposed(matrices: impl Iterator<Item = Tensor>) -> Tensor {
    let is_float = |matrix: &Tensor| matches!(matrix.format(), Format::F32 | Format::F16 | Format::BF16);
    let matrices =
        Vec::from_iter(matrices.map(|matrix| if is_float(&matrix) { matrix } else { dequantized(&matrix) }));
    let first = &matrices[0];
    let size = first.format().block_bytes();
    let mut bytes = Vec::new();
    for matrix in &matrices {
        for column in 0..matrix.cols() {
            for value in matrix.planes()[0].chunks(size).skip(column).step_by(matrix.cols()) {
                bytes.extend_from_slice(value);
            }
        }
    }
    let shape = [matrices.len() * first.cols(), first.rows()];
    Tensor::new(format!("{}, transposed", first.name()), first.format(), &shape, [bytes.into()])
        .expect("the values fill the shape")
}
