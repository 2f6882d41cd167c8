//! The ordinary pre-norm transformer with one residual stream, which the Llama-style decoders and DeepSeek-V2 share.

use minke_graph::ops::{Add, Embed, Norm, RmsNorm, Scale};
use minke_graph::{Builder, Matrix, Value};

use crate::dialect::Dialect;
use crate::feed_forward::Sublayer;
use crate::spec::{Kind, Spec};
use crate::weights::Weights;
use crate::{Drafter, Forward};

const NORMS: [&str; 2] = ["input_layernorm", "post_attention_layernorm"];

/// The GGUF names of the tensors that the Llama-style decoders and DeepSeek-V2 have in common.
pub(crate) const GGUF: Dialect = Dialect {
    name: "GGUF",
    layers: "blk.",
    base: None,
    names: &[
        ("model.embed_tokens.weight", "token_embd.weight"),
        ("model.norm.weight", "output_norm.weight"),
        ("lm_head.weight", "output.weight"),
        ("input_layernorm.weight", "attn_norm.weight"),
        ("self_attn.q_proj.weight", "attn_q.weight"),
        ("self_attn.o_proj.weight", "attn_output.weight"),
        ("post_attention_layernorm.weight", "ffn_norm.weight"),
        ("mlp.gate_proj.weight", "ffn_gate.weight"),
        ("mlp.up_proj.weight", "ffn_up.weight"),
        ("mlp.down_proj.weight", "ffn_down.weight"),
        ("mlp.gate.weight", "ffn_gate_inp.weight"),
        ("mlp.experts.{n}.gate_proj.weight", "ffn_gate_exps.weight"),
        ("mlp.experts.{n}.up_proj.weight", "ffn_up_exps.weight"),
        ("mlp.experts.{n}.down_proj.weight", "ffn_down_exps.weight"),
    ],
};

/// A layer's sublayers: attention, then feed-forward.
pub(crate) type Layer = [Box<dyn Sublayer>; 2];

/// Granite's constant factors, from maximal update parametrisation (µP). They are 1 in other models.
#[derive(Clone, Copy)]
pub(crate) struct Multipliers {
    pub embedding: f32,
    /// Multiplies each sublayer's output before it is added to the residual.
    pub residual: f32,
    pub logits_divisor: f32,
}

pub(crate) struct Residual {
    pub multipliers: Multipliers,
    table: Matrix,
    /// Each layer's sublayers, with the norm that comes before each.
    layers: Vec<([RmsNorm; 2], Layer)>,
    norm: RmsNorm,
    head: Matrix,
}

/// The specs of the embedding, the norms and the LM head, and those that `sublayers` gives for each layer. `table` is
/// `[vocabulary, hidden]`.
pub(crate) fn specs(
    layers: usize,
    table @ [_, d]: [usize; 2],
    tied: bool,
    sublayers: impl Fn(usize) -> Vec<Spec>,
) -> Vec<Spec> {
    let mut specs = vec![
        Spec::new(None, "model.embed_tokens.weight", Kind::Matrix, &table),
        Spec::new(None, "model.norm.weight", Kind::Constant, &[d]),
    ];
    specs.extend((!tied).then(|| Spec::new(None, "lm_head.weight", Kind::Matrix, &table)));
    for layer in 0..layers {
        specs
            .extend(NORMS.map(|name| Spec::new(Some(layer), format!("{name}.weight"), Kind::Constant, &[d])));
        specs.extend(sublayers(layer));
    }
    specs
}

impl Residual {
    pub fn load(
        w: &mut Weights,
        layers: usize,
        tied: bool,
        layer: impl Fn(&mut Weights, usize) -> Layer,
    ) -> Self {
        let table = w.linear("model.embed_tokens");
        Self {
            multipliers: Multipliers { embedding: 1.0, residual: 1.0, logits_divisor: 1.0 },
            table,
            layers: w.layers(layers, |w, index| (NORMS.map(|name| w.norm(name)), layer(w, index))),
            norm: w.norm("model.norm"),
            head: if tied { table } else { w.linear("lm_head") },
        }
    }
}

impl Forward for Residual {
    fn backbone(&self, g: &mut Builder, _: Option<&Drafter>) -> Value {
        g.scope("embed");
        let [embedded] = g.add(Embed { table: self.table, copies: 1 });
        let mut x = scaled(g, embedded, self.multipliers.embedding);
        let [mut normed] = g.add(Norm { x, norm: self.layers[0].0[0] });
        for (index, ([_, between], [attn, ffn])) in self.layers.iter().enumerate() {
            // Each residual add is fused with the norm of whatever comes next.
            let next = self.layers.get(index + 1).map_or(self.norm, |([first, _], _)| *first);
            for (name, sublayer, norm) in [("attn", attn, *between), ("ffn", ffn, next)] {
                g.scope(format!("layers.{index}.{name}"));
                let (b, weights) = sublayer.forward(g, normed);
                [x, normed] = g.add(Add { a: x, b, weights, scale: self.multipliers.residual, norm });
            }
            g.tap(format!("layers.{index}.hidden"), x);
        }
        normed
    }

    fn head(&self, g: &mut Builder, x: Value) -> Value {
        // The head is linear, and its input is far narrower than the logits.
        let x = scaled(g, x, 1.0 / self.multipliers.logits_divisor);
        g.project(x, self.head)
    }
}

fn scaled(g: &mut Builder, x: Value, factor: f32) -> Value {
    if factor == 1.0 {
        return x;
    }
    let [scaled] = g.add(Scale { x, factor });
    scaled
}
