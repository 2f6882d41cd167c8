//! DeepSeek-V2's multi-head latent attention (MLA), with absorbed projections.

use minke_graph::ops::{Appended, Norm, Project, RmsNorm, SparseAttention, Store};
use minke_graph::{Builder, Cache, CacheLayout, Matrix, Pairing, Rope, Storage, Value};

use super::config::Config;
use crate::feed_forward::{Addend, Sublayer};
use crate::weights::Weights;
use crate::yarn::Yarn;

/// One layer's MLA. Every head's key and value are linear in one latent vector, so the KV cache holds only that latent
/// and the key's RoPE dimensions, which all heads share.
///
/// The up-projections are absorbed, in prefill as in decode: `k_b` is applied to the queries and `v_b` after the
/// softmax, so per-head keys and values are never computed.
pub(super) struct Attention {
    /// Projects to the queries, or to their low-rank latent if there is a `q_b`.
    q_a: Matrix,
    q_b: Option<(RmsNorm, Matrix)>,
    /// Projects to the KV latent, followed by the key's RoPE dimensions.
    kv: Matrix,
    kv_norm: RmsNorm,
    /// The keys' up-projection, transposed: `[heads, kv_rank, nope_dims]`.
    k_b: Matrix,
    /// The values' up-projection: `[heads, value_dim, kv_rank]`.
    v_b: Matrix,
    output: Matrix,
    heads: usize,
    /// The softmax scales of the non-RoPE and the RoPE dimensions.
    scales: [f32; 2],
    rope: Rope,
    cache: Cache,
}

impl Attention {
    pub fn load(w: &mut Weights, config: &Config) -> Self {
        let frequencies = Yarn::frequencies(config.yarn, config.rope_base, config.rope_dims);
        Self {
            q_a: w.linear(if config.q_rank.is_some() { "self_attn.q_a_proj" } else { "self_attn.q_proj" }),
            q_b: config.q_rank.map(|_| (w.norm("self_attn.q_a_layernorm"), w.linear("self_attn.q_b_proj"))),
            kv: w.linear("self_attn.kv_a_proj_with_mqa"),
            kv_norm: w.norm("self_attn.kv_a_layernorm"),
            k_b: w.linear("self_attn.k_b_proj"),
            v_b: w.linear("self_attn.v_b_proj"),
            output: w.linear("self_attn.o_proj"),
            heads: config.heads,
            scales: config.scales(),
            rope: w.resources.rope(&frequencies, 0, Pairing::Adjacent),
            cache: w.resources.cache(
                config.kv_rank + config.rope_dims,
                CacheLayout::Paged { ratio: 1 },
                Storage::F16,
            ),
        }
    }
}

impl Sublayer for Attention {
    fn forward(&self, g: &mut Builder, x: Value) -> Addend {
        let Self { heads, scales, rope, cache, .. } = *self;
        let [q, kv] = g.add(Project { x, matrices: vec![self.q_a, self.kv], groups: 1 });
        let normed = g.add_any(Store {
            x: kv,
            head_dim: cache.width,
            norm: Some(self.kv_norm),
            rope: Some(rope),
            cache,
            value_heads: 0,
            latent: self.q_b.map(|(norm, _)| Norm { x: q, norm }),
        });
        let q = self.q_b.map_or(q, |(_, matrix)| g.project(normed[0], matrix)); // [heads, nope_dims + rope_dims]

        let [absorbed] = g.add(Project { x: q, matrices: vec![self.k_b], groups: heads }); // [heads, kv_rank]
        let [latents] = g.add(SparseAttention {
            kv_heads: 1,
            keys_are_values: true,
            appended: Some(Appended { q, scales }),
            ..SparseAttention::causal(absorbed, cache.width - rope.dims, rope, cache)
        });
        let [values] = g.add(Project { x: latents, matrices: vec![self.v_b], groups: heads });
        (g.project(values, self.output), None)
    }
}
