//! Cases for attention, and for the ops that write the KV cache. The order of the calls on `Setup` decides the random draws.

use minke_graph::Pairing::{Adjacent, Halves};
use minke_graph::Phase::{Decode, Prefill};
use minke_graph::ops::{Appended, Compress, Norm, Recall, SparseAttention, Store};
use minke_graph::{CacheLayout, Precision, Storage, Value};

use super::{CLOSE, HALVES};
use crate::Case;
use crate::compare::Tolerance::Exact;
use crate::setup::Setup;

/// V4's KV compressor, which pools every `ratio` tokens into one entry of `d` values. Two `blocks` make the entries overlap.
fn compressor(s: &mut Setup, ratio: usize, blocks: usize, d: usize) -> Compress {
    Compress {
        values: s.value(blocks * d, 1.0),
        gates: s.value(blocks * d, 4.0),
        ape: Some(s.constant(ratio * blocks * d, -1.0..1.0)),
        norm: s.norm(d),
        rope: s.rope(16, ratio - 1, Adjacent),
        pending: s.resources.cache(2 * blocks * d, CacheLayout::Ring { span: blocks * ratio }, Storage::F32),
        entries: s.paged(d, ratio),
        outputs_entry: false,
    }
}

pub(crate) fn compress(s: &mut Setup, ratio: usize, blocks: usize, d: usize) {
    let op = compressor(s, ratio, blocks, d);
    s.check(op, []);
}

/// DeepSeek-V4's attention, over only a sliding window of `span` tokens.
pub(crate) fn attention(s: &mut Setup, heads: usize, head_dim: usize, span: usize) -> SparseAttention {
    SparseAttention {
        q: s.value(heads * head_dim, 1.0),
        head_dim,
        kv_heads: 1,
        query_norm: Some(1e-2),
        query_weight: None,
        logit_scale: 1.0,
        rope: s.rope(16, 0, Adjacent),
        keys_are_values: true,
        window: Some(s.ring(head_dim, span)),
        window_start: 0,
        entries: None,
        paged_window: None,
        chosen: None,
        sinks: Some(s.constant(heads, -2.0..4.0)),
        appended: None,
        unmasked: false,
    }
}

/// DeepSeek-V2's MLA with absorbed projections: the key's RoPE dimensions are cached next to the latent.
pub(crate) fn appended(s: &mut Setup, heads: usize, head_dim: usize, rope_dims: usize) {
    let q = s.value(heads * head_dim, 1.0);
    let rope = s.rope(rope_dims, 0, Adjacent);
    let cache = s.paged(head_dim + rope_dims, 1);
    let appended = Some(Appended { q: s.value(heads * (rope_dims + 12), 1.0), scales: [0.2, 0.5] });
    let op = SparseAttention::causal(q, head_dim, rope, cache);
    s.check(SparseAttention { kv_heads: 1, keys_are_values: true, appended, ..op }, [CLOSE]);
}

/// Grouped-query attention as the Llama-style decoders have it, with an optional QK norm and sliding window.
pub(crate) fn grouped(s: &mut Setup, shape: [usize; 3], normed: bool, paged_window: Option<usize>) {
    let op = grouped_op(s, shape, normed, paged_window);
    s.check(op, [CLOSE]);
}

fn grouped_op(
    s: &mut Setup,
    [heads, kv_heads, head_dim]: [usize; 3],
    normed: bool,
    paged_window: Option<usize>,
) -> SparseAttention {
    let q = s.value(heads * head_dim, 4.0);
    let rope = s.rope(head_dim, 0, Halves);
    SparseAttention {
        query_norm: normed.then_some(1e-2),
        query_weight: normed.then(|| s.constant(head_dim, 0.2..3.0)),
        logit_scale: 1.7,
        paged_window,
        ..SparseAttention::causal(q, head_dim, rope, s.paged(2 * kv_heads * head_dim, 1))
    }
}

pub(crate) fn store(s: &mut Setup, head_dim: usize) {
    let norm = Some(s.norm(head_dim));
    let rope = Some(s.rope(24, 0, Adjacent));
    let latent = Some(Norm { x: s.value(2 * head_dim + 4, 0.5), norm: s.norm(2 * head_dim + 4) });
    let op = Store {
        x: s.value(head_dim, 0.5),
        head_dim,
        norm,
        rope,
        cache: s.ring(head_dim, 21),
        value_heads: 0,
        latent,
    };
    s.check(op, [CLOSE]);
}

/// The writes of a V4 layer, which can share a dispatch: the sliding window, and the entries of compressors. Each of those has a
/// ratio, a number of blocks and a width. Their inputs are the results of one projection.
pub(crate) fn store_and_compress(s: &mut Setup, head_dim: usize, compressors: &[[usize; 3]]) {
    let widths: usize = compressors.iter().map(|[_, blocks, d]| 2 * blocks * d).sum();
    // Four spare columns, since a split may not leave an empty part.
    let [latent, rest] = s.value(68 + head_dim + widths + 4, 2.0).split_at(68);
    let [x, mut rest] = rest.split_at(head_dim);
    let latent = Some(Norm { x: latent, norm: s.norm(68) });
    let norm = Some(s.norm(head_dim));
    let rope = Some(s.rope(16, 0, Adjacent));
    let cache = s.ring(head_dim, 21);
    s.check(Store { x, head_dim, norm, rope, cache, value_heads: 0, latent }, [CLOSE]);
    for &[ratio, blocks, d] in compressors {
        let [inputs, later] = rest.split_at(2 * blocks * d);
        rest = later;
        let [values, gates] = inputs.split_at(blocks * d);
        let op = Compress { values, gates, ..compressor(s, ratio, blocks, d) };
        s.check(op, []);
    }
}

/// Stores one head in a paged cache, with neither RMSNorm nor RoPE.
fn store_plainly(s: &mut Setup, x: Value) {
    let head_dim = x.width;
    let cache = s.paged(x.width, 1);
    s.check(Store { x, head_dim, norm: None, rope: None, cache, value_heads: 0, latent: None }, []);
}

/// Enough heads for the tiled variants, at a head size that fills no tile evenly.
fn many_heads(s: &mut Setup) -> SparseAttention {
    let entries = s.paged(88, 4);
    let chosen = s.ids(140, |row| row.visible / 4);
    SparseAttention { entries: Some(entries), chosen: Some(chosen), ..attention(s, 64, 88, 70) }
}

fn chosen_entries(s: &mut Setup) {
    let entries = s.paged(512, 4);
    let chosen = s.ids(140, |row| row.visible / 4);
    let op = SparseAttention { entries: Some(entries), chosen: Some(chosen), ..attention(s, 4, 512, 128) };
    s.check(op, [CLOSE]);
}

/// What long contexts need: quantized KV caches, and page pools that are split into two banks.
fn large_contexts() -> Vec<Case> {
    let banked = |name: &str, build: fn(&mut Setup)| {
        Case::new(name, move |s| {
            s.two_banks = true;
            build(s);
        })
    };
    vec![
        Case::new("store/fp8", |s| store(s, 512)).packed(Storage::Fp8(448)),
        Case::new("store/fp8_with_a_short_block", |s| store(s, 96)).packed(Storage::Fp8(72)),
        // Whole numbers of very different sizes make ties, subnormal codes, and blocks of zeros.
        banked("store/fp8_ties", |s| {
            let x = s.value_with(192, |rng, _, column| {
                (rng.below(65) as f32 - 32.0) * ((column / 64) << rng.below(14)) as f32
            });
            store_plainly(s, x);
        })
        .packed(Storage::Fp8(128)),
        banked("store/fp8_with_compressors", |s| store_and_compress(s, 96, &[[4, 2, 96]; 2]))
            .packed(Storage::Fp8(72)),
        banked("compress/fp8", |s| compress(s, 4, 2, 512)).packed(Storage::Fp8(448)),
        banked("compress/fp4", |s| compress(s, 4, 2, 128)).packed(Storage::Fp4),
        banked("sparse_attention/fp8", chosen_entries).packed(Storage::Fp8(448)),
        banked("sparse_attention/two_banks", chosen_entries).with_half_cache(),
    ]
}

pub(super) fn cases() -> Vec<Case> {
    let cases = vec![
        Case::new("store/ring", |s| store(s, 512)).with_half_cache(),
        Case::new("store/with_compressors", |s| store_and_compress(s, 512, &[[4, 2, 512], [4, 2, 128]]))
            .with_half_cache(),
        Case::new("store/pages", |s| {
            let x = s.value(6 * 24, 1.0);
            let rope = Some(s.rope(24, 0, Halves));
            let cache = s.paged(6 * 24, 1);
            s.check(Store { x, head_dim: 24, norm: None, rope, cache, value_heads: 3, latent: None }, []);
        }),
        Case::new("store/normed_keys", |s| {
            let x = s.value(4 * 24, 0.3);
            let norm = Some(s.norm(24));
            let rope = Some(s.rope(24, 0, Halves));
            let cache = s.paged(4 * 24, 1);
            s.check(Store { x, head_dim: 24, norm, rope, cache, value_heads: 2, latent: None }, []);
        }),
        Case::new("store/normed_in_part", |s| {
            let x = s.value(576, 0.5);
            let norm = Some(s.norm(512));
            let rope = Some(s.rope(64, 0, Adjacent));
            let cache = s.paged(576, 1);
            s.check(Store { x, head_dim: 576, norm, rope, cache, value_heads: 0, latent: None }, []);
        }),
        Case::new("store/beyond_f16", |s| {
            let x = s.value(8, 2e5);
            store_plainly(s, x);
        })
        .with_half_cache(),
        Case::new("compress/overlapping", |s| compress(s, 4, 2, 512)).with_half_cache(),
        Case::new("compress/long_blocks", |s| compress(s, 128, 1, 40)),
        Case::new("compress/pairs_shown", |s| {
            let op = Compress { ape: None, outputs_entry: true, ..compressor(s, 2, 1, 72) };
            s.check(op, [CLOSE]);
        }),
        Case::new("store/every_second", |s| {
            let x = s.value(40, 1.0);
            let norm = Some(s.norm(40));
            let rope = Some(s.rope(16, 1, Adjacent));
            let op =
                Store { x, head_dim: 40, norm, rope, cache: s.paged(40, 2), value_heads: 0, latent: None };
            s.check(op, []);
        }),
        Case::new("recall", |s| {
            let ring = s.resources.cache(260, CacheLayout::Ring { span: 1 }, Storage::F32);
            s.check(Recall { ring }, [Exact]);
        })
        .on(&[(Prefill, 0..3), (Decode, 700..702)]),
        Case::new("sparse_attention/late_start", |s| {
            let op = SparseAttention { window_start: 1, ..attention(s, 2, 32, 8) };
            s.check(op, [CLOSE]);
        })
        .on(&[(Prefill, 1..11), (Decode, 1..3), (Decode, 7..10)]),
        Case::new("sparse_attention/window", |s| {
            let op = attention(s, 6, 96, 150);
            s.check(op, [CLOSE]);
        }),
        Case::new("sparse_attention/chosen_entries", chosen_entries).with_half_cache(),
        Case::new("sparse_attention/many_heads", |s| {
            let op = many_heads(s);
            s.check(op, [CLOSE]);
        })
        .on(&[(Prefill, 600..602), (Prefill, 0..2), (Decode, 3..4), (Decode, 700..701)]),
        Case::new("sparse_attention/halves", |s| {
            let op = many_heads(s);
            s.check(op, [HALVES]);
        })
        .on(&[(Prefill, 600..602)])
        .with_half_cache()
        .at(Precision::Fast),
        Case::new("sparse_attention/flash/halves", |s| {
            let entries = Some(s.paged(512, 4));
            let chosen = Some(s.ids(512, |row| row.visible / 4));
            let op = SparseAttention { entries, chosen, ..attention(s, 32, 512, 128) };
            s.check(op, [HALVES]);
        })
        .on(&[(Prefill, 2100..2101)])
        .with_half_cache()
        .at(Precision::Fast),
        // A tile has rows of both sequences, and rows whose sliding windows start in different blocks of keys.
        Case::new("sparse_attention/grouped/halves", |s| {
            let op = grouped_op(s, [6, 2, 72], true, Some(70));
            s.check(op, [HALVES]);
        })
        .on(&[(Prefill, 185..202), (Prefill, 0..5)])
        .with_half_cache()
        .at(Precision::Fast),
        Case::new("sparse_attention/a_million_tokens", |s| {
            let op = SparseAttention { entries: Some(s.paged(512, 128)), ..attention(s, 2, 512, 128) };
            s.check(op, [CLOSE]);
        })
        .on(&[(Decode, (1 << 20) - 1..1 << 20)])
        .with_half_cache(),
        Case::new("sparse_attention/looking_ahead", |s| {
            for row in &mut s.step.rows {
                row.visible = 45;
            }
            let op = attention(s, 2, 32, 8);
            s.check(op, [CLOSE]);
        })
        .on(&[(Prefill, 40..45), (Decode, 40..45)]),
        // Attention logits of up to about 20 make the online softmax's running maximum matter.
        Case::new("sparse_attention/grouped_keys_and_values", |s| {
            let op =
                SparseAttention::causal(s.value(6 * 24, 16.0), 24, s.rope(24, 0, Halves), s.paged(4 * 24, 1));
            s.check(op, [CLOSE]);
        }),
        // Seven heads to a key fill no whole number of tiles.
        Case::new("sparse_attention/normed_and_sliding", |s| grouped(s, [14, 2, 24], true, Some(150))),
        Case::new("sparse_attention/normed_in_tiles", |s| grouped(s, [32, 1, 24], true, Some(70)))
            .on(&[(Prefill, 200..202)]),
        Case::new("sparse_attention/appended", |s| appended(s, 16, 512, 64))
            .on(&[(Prefill, 130..132), (Decode, 0..1), (Decode, 300..301)])
            .with_half_cache(),
        Case::new("sparse_attention/appended_and_narrow", |s| appended(s, 3, 40, 12)),
        Case::new("sparse_attention/unmasked", |s| {
            s.step.image_width = Some(7);
            for row in &mut s.step.rows {
                row.visible = 203;
            }
            let op =
                SparseAttention::causal(s.value(3 * 24, 4.0), 24, s.rope(24, 0, Halves), s.paged(6 * 24, 1));
            s.check(SparseAttention { unmasked: true, ..op }, [CLOSE]);
        })
        .on(&[(Prefill, 100..137)]),
    ];
    [cases, large_contexts()].concat()
}
