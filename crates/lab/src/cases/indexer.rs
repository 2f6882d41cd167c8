//! Cases for the lightning indexer of sparse attention: its scores, and the top-k selection of compressed KV entries.

use minke_formats::Rng;
use minke_graph::Pairing::Adjacent;
use minke_graph::Phase::{Decode, Prefill};
use minke_graph::ops::{Among, Candidates, IndexScores, SparseAttention, TopK};
use minke_graph::{Precision, Storage};

use super::{CLOSE, HALVES, attention};
use crate::Case;
use crate::compare::Tolerance::Exact;
use crate::setup::Setup;

/// Tokens for each compressed entry.
const RATIO: usize = 4;

fn scoring(s: &mut Setup, heads: usize, d: usize, first: usize, count: usize) -> IndexScores {
    let q = s.value(heads * d, 1.0);
    let weights = s.value(heads, 1.0);
    let rope = s.rope(16, 0, Adjacent);
    let keys = s.paged(d, RATIO);
    IndexScores { q, weights, rope, keys, candidates: None, first, count }
}

pub(crate) fn index_scores(s: &mut Setup, heads: usize, d: usize, first: usize, count: usize) {
    let op = scoring(s, heads, d, first, count);
    s.check(op, [CLOSE]);
}

/// A running top-k over tiles of these sizes, whose scores `draw` gives.
pub(crate) fn top_k(s: &mut Setup, among: Among, k: usize, tiles: &[usize], draw: fn(&mut Rng) -> f32) {
    let mut first = 0;
    let mut carried = None;
    for &count in tiles {
        let scores = s.value_with(count, |rng, _, _| draw(rng));
        carried = Some(s.check(TopK { scores, among, first, ratio: RATIO, k, carried }, [Exact; 2]));
        first += count;
    }
}

/// A top-k with ties, and the attention to its choice. For one row they share a dispatch.
fn top_k_and_attention(s: &mut Setup) {
    let scores = s.value_with(512, |rng, _, _| rng.below(40) as f32);
    let op = TopK { scores, among: Among::Entries, first: 0, ratio: RATIO, k: 140, carried: None };
    let [chosen, _] = s.check(op, [Exact; 2]);
    let entries = Some(s.paged(88, RATIO));
    let op = SparseAttention { entries, chosen: Some(chosen), ..attention::attention(s, 16, 88, 70) };
    s.check(op, [CLOSE]);
}

/// Lists `listed` candidate blocks of `size` entries for each row, evenly spread up to the last block that the row sees.
fn candidates(s: &mut Setup, listed: usize, size: usize) -> Candidates {
    let blocks = s.value_with(listed, |_, row, i| {
        let dropped = (row.visible / RATIO).div_ceil(size).saturating_sub(listed);
        f32::from_bits((i + dropped * (i + 1) / listed) as u32)
    });
    Candidates { blocks, size }
}

pub(super) fn cases() -> Vec<Case> {
    const FAR_APART: &[crate::setup::Run] = &[(Decode, 20..21), (Decode, 1722..1729), (Decode, 4090..4092)];
    let all = Among::Entries;
    vec![
        Case::new("index_scores/real", |s| index_scores(s, 64, 128, 0, 256)).with_half_cache(),
        // Some rows see only one or two entries of this tile, whose scores may cancel to far less than their terms. Multiples
        // of 1/512, RoPE angles of 90° and an F16 cache make all operands exact in F16, so that rounding cannot pass for a fault.
        Case::new("index_scores/later_tile", |s| {
            let q = s.value_with(7 * 136, |rng, _, _| (rng.below(1025) as f32 - 512.0) / 512.0);
            let rope = s.resources.rope(&[std::f64::consts::FRAC_PI_2; 8], 0, Adjacent);
            let op = IndexScores { q, rope, ..scoring(s, 7, 136, 30, 135) };
            s.check(op, [CLOSE]);
        })
        .with_half_cache(),
        Case::new("index_scores/candidates", |s| {
            let op = IndexScores { candidates: Some(candidates(s, 17, 6)), ..scoring(s, 7, 136, 10, 92) };
            s.check(op, [CLOSE]);
        }),
        Case::new("index_scores/halves", |s| {
            let op = scoring(s, 80, 40, 0, 256);
            s.check(op, [HALVES]);
        })
        .on(&[(Prefill, 290..293), (Decode, 700..701)])
        .at(Precision::Fast),
        // Whole numbers and RoPE angles of 90° keep the queries exact, so that quantizing them to FP4 cannot round either way.
        Case::new("index_scores/fp4", |s| {
            s.two_banks = true;
            let q = s.value_with(5 * 128, |rng, _, _| rng.below(999) as f32 - 499.5);
            let rope = s.resources.rope(&[std::f64::consts::FRAC_PI_2; 8], 0, Adjacent);
            let op = IndexScores { q, rope, ..scoring(s, 5, 128, 0, 256) };
            s.check(op, [CLOSE]);
        })
        .packed(Storage::Fp4),
        Case::new("top_k/slices", move |s| top_k(s, all, 9, &[300, 724], |rng| rng.below(40) as f32))
            .on(FAR_APART),
        Case::new("top_k/with_attention", top_k_and_attention).on(&[(Decode, 1722..1723)]),
        Case::new("top_k/with_attention_to_few", top_k_and_attention).on(&[(Decode, 20..21)]),
        Case::new("top_k/distinct", move |s| top_k(s, all, 35, &[256], |rng| rng.uniform(-3.0..3.0))),
        Case::new("top_k/all_equal", move |s| top_k(s, all, 35, &[256], |_| 0.25)),
        Case::new("top_k/ties_and_zeros_across_tiles", move |s| {
            top_k(s, all, 35, &[20, 50, 186], |rng| [-1.0, -0.0, 0.0, 0.0, 2.0][rng.below(5)])
        }),
        Case::new("top_k/a_million_tokens_of_ties", move |s| {
            top_k(s, all, 512, &[1 << 18], |rng| rng.below(1000) as f32)
        })
        .on(&[(Decode, (1 << 20) - 1..1 << 20)]),
        Case::new("top_k/blocks", |s| top_k(s, Among::Blocks(3), 5, &[30, 994], |rng| rng.below(99) as f32))
            .on(FAR_APART),
        Case::new("top_k/candidates", |s| {
            let among = Among::Candidates(candidates(s, 40, 6));
            top_k(s, among, 5, &[20, 220], |rng| rng.below(99) as f32);
        })
        .on(FAR_APART),
    ]
}
