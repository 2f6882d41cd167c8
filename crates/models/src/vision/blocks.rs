//! The vision encoder's transformer block.

use std::ops::Range;

use minke_formats::{Result, Tensor};
use minke_graph::ops::{Add, Bias, Mlp, Norm, RmsNorm, SparseAttention, Store};
use minke_graph::{Builder, Cache, Constant, Matrix, Rope, Value};

use crate::bind::rows_of;
use crate::feed_forward::Sublayer;
use crate::weights::Weights;

/// A linear layer with a bias.
pub(super) struct Affine {
    pub matrix: Matrix,
    bias: Constant,
}

impl Affine {
    pub fn load(w: &mut Weights, name: &str) -> Self {
        Self { matrix: w.linear(name), bias: w.constant(&format!("{name}.bias")) }
    }

    pub fn forward(&self, g: &mut Builder, x: Value, gelu: bool) -> Value {
        let x = g.project(x, self.matrix);
        let [y] = g.add(Bias { x, bias: self.bias, gelu });
        y
    }
}

/// A transformer block with bidirectional attention: every patch attends to every other.
pub(super) struct Block {
    pub norm: RmsNorm,
    queries: Affine,
    keys_and_values: Affine,
    output: Affine,
    mlp_norm: RmsNorm,
    mlp: Mlp,
    rope: Rope,
    cache: Cache,
}

impl Block {
    pub fn load(w: &mut Weights, rope: Rope, cache: Cache) -> Result<Self> {
        // The fused QKV projection is split, because the keys and values are computed one pass before the queries.
        let [matrix, bias] = ["attn.wqkv.weight", "attn.wqkv.bias"].map(|name| w.take(name).remove(0));
        let mut part = |rows: Range<usize>| -> Result<Affine> {
            let bias = Tensor::from_f32(bias.name(), &[rows.len()], &bias.to_f32()[rows.clone()]);
            Ok(Affine {
                matrix: w.resources.matrix(vec![rows_of(&matrix, rows)?]),
                bias: w.resources.constant(bias),
            })
        };
        Ok(Self {
            queries: part(0..matrix.cols())?,
            keys_and_values: part(matrix.cols()..matrix.rows())?,
            norm: w.norm("norm1"),
            output: Affine::load(w, "attn.wo"),
            mlp_norm: w.norm("norm2"),
            mlp: w.mlp("mlp", ["gate", "up", "w2"], f32::MAX),
            rope,
            cache,
        })
    }

    /// The block's first half: writes the keys and values of the graph's patches to the KV cache.
    pub fn store(&self, g: &mut Builder, normed: Value) {
        let Self { rope, cache, .. } = *self;
        let x = self.keys_and_values.forward(g, normed, false);
        let value_heads = normed.width / rope.dims;
        let [] = g.add(Store {
            x,
            head_dim: rope.dims,
            norm: None,
            rope: Some(rope),
            cache,
            value_heads,
            latent: None,
        });
    }

    /// The block's second half, once all patches are stored: attention and the MLP. Returns the residual, and the
    /// residual normed by `next`.
    pub fn forward(&self, g: &mut Builder, x: Value, next: RmsNorm) -> [Value; 2] {
        let [normed] = g.add(Norm { x, norm: self.norm });
        let q = self.queries.forward(g, normed, false);
        let [heads] = g.add(SparseAttention {
            unmasked: true,
            ..SparseAttention::causal(q, self.rope.dims, self.rope, self.cache)
        });
        let b = self.output.forward(g, heads, false);
        let [x, normed] = g.add(Add { a: x, b, weights: None, scale: 1.0, norm: self.mlp_norm });
        let (b, weights) = self.mlp.forward(g, normed);
        g.add(Add { a: x, b, weights, scale: 1.0, norm: next })
    }
}
