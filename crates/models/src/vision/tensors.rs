//! The vision encoder's tensors with their shapes, and their names in each dialect.

use super::config::Config;
use crate::dialect::Dialect;
use crate::spec::Kind::{Constant, Matrix};
use crate::spec::Spec;

/// The learned embeddings that go before an image, after each of its rows of tokens, and at its end.
pub(super) const MARKERS: [&str; 3] = ["image_start", "image_newline", "image_end"];

pub(super) const ALL: [&Dialect; 2] = [&OFFICIAL, &GGUF];

const OFFICIAL: Dialect = Dialect {
    name: "official",
    layers: "vision.blocks.",
    base: None,
    names: &[
        ("mlp.gate.weight", "mlp.w1.weight[first half]"),
        ("mlp.up.weight", "mlp.w1.weight[second half]"),
    ],
};

const GGUF: Dialect = Dialect {
    name: "GGUF",
    layers: "v.blk.",
    base: None,
    names: &[
        ("vision.patch_embed.proj.weight", "v.patch_embd.weight"),
        ("vision.patch_embed.proj.bias", "v.patch_embd.bias"),
        ("norm1.weight", "ln1.weight"),
        ("attn.wqkv.weight", "attn_qkv.weight"),
        ("attn.wqkv.bias", "attn_qkv.bias"),
        ("attn.wo.weight", "attn_out.weight"),
        ("attn.wo.bias", "attn_out.bias"),
        ("norm2.weight", "ln2.weight"),
        ("mlp.gate.weight", "ffn_gate.weight"),
        ("mlp.up.weight", "ffn_up.weight"),
        ("mlp.w2.weight", "ffn_down.weight"),
        ("vision.norm.weight", "v.post_ln.weight"),
        ("aligner.w1.weight", "mm.1.weight"),
        ("aligner.w1.bias", "mm.1.bias"),
        ("aligner.w2.weight", "mm.2.weight"),
        ("aligner.w2.bias", "mm.2.bias"),
        ("image_start", "v.token_embd.img_start"),
        ("image_newline", "v.image_newline"),
        ("image_end", "v.token_embd.img_end"),
    ],
};

pub(super) fn specs(c: &Config) -> Vec<Spec> {
    let d = c.width;
    let patch = c.geometry.patch;
    let merge = c.geometry.merge;
    let affine = |layer, name: &str, shape: [usize; 2]| {
        [
            Spec::new(layer, format!("{name}.weight"), Matrix, &shape),
            Spec::new(layer, format!("{name}.bias"), Constant, &shape[..1]),
        ]
    };
    let mut specs = affine(None, "vision.patch_embed.proj", [d, 3 * patch * patch]).to_vec();
    for layer in (0..c.layers).map(Some) {
        specs.extend([affine(layer, "attn.wqkv", [3 * d, d]), affine(layer, "attn.wo", [d, d])].concat());
        specs.extend([
            Spec::new(layer, "norm1.weight", Constant, &[d]),
            Spec::new(layer, "norm2.weight", Constant, &[d]),
            Spec::new(layer, "mlp.gate.weight", Matrix, &[c.mlp_width, d]),
            Spec::new(layer, "mlp.up.weight", Matrix, &[c.mlp_width, d]),
            Spec::new(layer, "mlp.w2.weight", Matrix, &[d, c.mlp_width]),
        ]);
    }
    specs.push(Spec::new(None, "vision.norm.weight", Constant, &[d]));
    specs.extend(affine(None, "aligner.w1", [c.hidden, merge * merge * d]));
    specs.extend(affine(None, "aligner.w2", [c.hidden, c.hidden]));
    specs.extend(MARKERS.map(|name| Spec::new(None, name, Constant, &[c.hidden])));
    specs
}
