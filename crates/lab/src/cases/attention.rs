use minke_formats::Rng;
use minke_graph::CacheLayout;
use minke_graph::Class::{Output, Prompt};
use minke_graph::Pairing::{Adjacent, Halves};
use minke_graph::ops::{Compress, IndexScores, SparseAttention, Store, TopK};

use super::CLOSE;
use crate::Case;
use crate::compare::Tolerance::Exact;
use crate::setup::Setup;

fn compress(s: &mut Setup, ratio: usize, blocks: usize, d: usize) {
    let op = Compress {
        values: s.value(blocks * d, 1.0),
        gates: s.value(blocks * d, 4.0),
        ape: s.constant(ratio * blocks * d, -1.0..1.0),
        norm: s.norm(d),
        rope: s.rope(16, ratio - 1, Adjacent),
        pending: s.resources.cache(2 * blocks * d, CacheLayout::Ring { span: blocks * ratio }, false),
        entries: s.paged(d, ratio),
    };
    s.check(op, []);
}

fn index_scores(s: &mut Setup, heads: usize, d: usize, first: usize, count: usize) {
    let (q, weights, rope, keys) =
        (s.value(heads * d, 1.0), s.value(heads, 1.0), s.rope(16, 0, Adjacent), s.paged(d, 4));
    s.check(IndexScores { q, weights, rope, keys, first, count }, [CLOSE]);
}

/// Merges tiles of these sizes, whose scores `draw` gives.
fn top_k(s: &mut Setup, k: usize, tiles: &[usize], draw: fn(&mut Rng) -> f32) {
    let (mut first, mut carried) = (0, None);
    for &count in tiles {
        let scores = s.value_with(count, |rng, _, _| draw(rng));
        carried = Some(s.check(TopK { scores, first, ratio: 4, k, carried }, [Exact; 2]));
        first += count;
    }
}

/// DeepSeek's form, with only its window.
fn attention(s: &mut Setup, heads: usize, head_dim: usize, span: usize) -> SparseAttention {
    SparseAttention {
        q: s.value(heads * head_dim, 1.0),
        head_dim,
        kv_heads: 1,
        query_norm: Some(1e-2),
        rope: s.rope(16, 0, Adjacent),
        keys_are_values: true,
        window: Some(s.ring(head_dim, span)),
        entries: None,
        chosen: None,
        sinks: Some(s.constant(heads, -2.0..4.0)),
    }
}

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("store/ring", |s| {
            let (norm, rope) = (Some(s.norm(512)), Some(s.rope(64, 0, Adjacent)));
            let op =
                Store { x: s.value(512, 0.5), head_dim: 512, norm, rope, cache: s.ring(512, 21), column: 0 };
            s.check(op, []);
        })
        .with_half_cache(),
        Case::new("store/pages", |s| {
            let cache = s.paged(6 * 24, 1);
            for (column, rope) in [(0, Some(s.rope(24, 0, Halves))), (3 * 24, None)] {
                let x = s.value(3 * 24, 1.0);
                s.check(Store { x, head_dim: 24, norm: None, rope, cache, column }, []);
            }
        }),
        Case::new("store/beyond_f16", |s| {
            let op = Store {
                x: s.value(8, 2e5),
                head_dim: 8,
                norm: None,
                rope: None,
                cache: s.paged(8, 1),
                column: 0,
            };
            s.check(op, []);
        })
        .with_half_cache(),
        Case::new("compress/overlapping", |s| compress(s, 4, 2, 512)).with_half_cache(),
        Case::new("compress/long_blocks", |s| compress(s, 128, 1, 40)),
        Case::new("index_scores/real", |s| index_scores(s, 64, 128, 0, 256)).with_half_cache(),
        Case::new("index_scores/later_tile", |s| index_scores(s, 7, 136, 30, 135)),
        Case::new("top_k/distinct", |s| top_k(s, 35, &[256], |rng| rng.uniform(-3.0..3.0))),
        Case::new("top_k/all_equal", |s| top_k(s, 35, &[256], |_| 0.25)),
        Case::new("top_k/ties_and_zeros_across_tiles", |s| {
            top_k(s, 35, &[20, 50, 186], |rng| [-1.0, -0.0, 0.0, 0.0, 2.0][rng.below(5)])
        }),
        Case::new("top_k/a_million_tokens_of_ties", |s| {
            top_k(s, 512, &[1 << 18], |rng| rng.below(1000) as f32)
        })
        .on(&[(Output, (1 << 20) - 1..1 << 20)]),
        Case::new("sparse_attention/window", |s| {
            let op = attention(s, 6, 96, 150);
            s.check(op, [CLOSE]);
        }),
        Case::new("sparse_attention/chosen_entries", |s| {
            let (entries, chosen) = (s.paged(512, 4), s.ids(140, |row| row.visible / 4));
            let op =
                SparseAttention { entries: Some(entries), chosen: Some(chosen), ..attention(s, 4, 512, 128) };
            s.check(op, [CLOSE]);
        })
        .with_half_cache(),
        Case::new("sparse_attention/a_million_tokens", |s| {
            let op = SparseAttention { entries: Some(s.paged(512, 128)), ..attention(s, 2, 512, 128) };
            s.check(op, [CLOSE]);
        })
        .on(&[(Output, (1 << 20) - 1..1 << 20)])
        .with_half_cache(),
        Case::new("sparse_attention/looking_ahead", |s| {
            s.step.rows.iter_mut().for_each(|row| row.visible = 45);
            let op = attention(s, 2, 32, 8);
            s.check(op, [CLOSE]);
        })
        .on(&[(Prompt, 40..45)]),
        // Logits of up to about 20 make the running maximum matter.
        Case::new("sparse_attention/grouped_keys_and_values", |s| {
            let op = SparseAttention {
                q: s.value(6 * 24, 16.0),
                head_dim: 24,
                kv_heads: 2,
                query_norm: None,
                rope: s.rope(24, 0, Halves),
                keys_are_values: false,
                window: None,
                entries: Some(s.paged(4 * 24, 1)),
                chosen: None,
                sinks: None,
            };
            s.check(op, [CLOSE]);
        }),
    ]
}
