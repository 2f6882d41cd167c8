use minke_graph::ops::{IndexScores, SparseAttention};

use super::{parallel, simd};
use crate::caches::Caches;
use crate::frame::{Frame, Output};
use crate::twin::attention::{attended, index_queries, prepare_query};
use crate::twin::rotate;

/// Cache rows that are read at once.
const TILE: usize = 48;
/// Heads in one thread's task. They share each key that it reads.
const HEADS: usize = 16;
/// Entries in one thread's task.
const ENTRIES: usize = 32 * TILE;

pub(super) fn index_scores(op: &IndexScores, frame: &Frame, caches: &Caches, out: &mut Output) {
    let (d, heads) = (op.keys.width, op.weights.width);
    let rows = parallel(out.rows().len(), |r| {
        let (q, seen) = index_queries(op, frame, caches, r);
        parallel(seen.div_ceil(ENTRIES), |task| {
            let (mut keys, mut matches, mut scores) =
                (vec![0.0; TILE * d], vec![0.0; TILE * heads], Vec::new());
            for first in (task * ENTRIES..seen.min((task + 1) * ENTRIES)).step_by(TILE) {
                let tile = keys.chunks_mut(d).zip(first..seen).map(|(key, i)| {
                    caches.read(op.keys, frame.sequence(r), op.first + i, 0, key);
                    &*key
                });
                let tile: Vec<_> = tile.collect();
                simd::products(&q, &tile, &mut matches, heads);
                scores.extend(matches.chunks(heads).take(tile.len()).map(|matches| {
                    let terms =
                        matches.iter().zip(frame.row(op.weights, r)).map(|(m, weight)| weight * m.max(0.0));
                    terms.sum::<f32>() / (q.len() as f32).sqrt()
                }));
            }
            scores
        })
        .concat()
    });
    for (r, scores) in rows.iter().enumerate() {
        out.row(0, r)[..scores.len()].copy_from_slice(scores);
    }
}

pub(super) fn sparse_attention(op: &SparseAttention, frame: &Frame, caches: &Caches, out: &mut Output) {
    let sharing = op.heads() / op.kv_heads;
    let heads = (1..=HEADS).rfind(|&heads| sharing.is_multiple_of(heads)).unwrap_or(1);
    let tasks = op.heads() / heads;
    let results = parallel(out.rows().len() * tasks, |i| {
        attend(op, frame, caches, i / tasks, i % tasks * heads, heads)
    });
    for (i, y) in results.iter().enumerate() {
        out.row(0, i / tasks)[i % tasks * y.len()..][..y.len()].copy_from_slice(y);
    }
}

/// A streaming softmax for `heads` heads of row `r`, from `first` on.
fn attend(
    op: &SparseAttention,
    frame: &Frame,
    caches: &Caches,
    r: usize,
    first: usize,
    heads: usize,
) -> Vec<f32> {
    let d = op.head_dim;
    let column = first / (op.heads() / op.kv_heads) * d;
    let mut q = frame.row(op.q, r)[first * d..][..heads * d].to_vec();
    q.chunks_mut(d).for_each(|head| prepare_query(op, frame, r, head));

    // For each head, the largest logit so far and the sum of weights relative to it.
    let start = |h: usize| op.sinks.map_or((f32::MIN, 0.0), |sinks| (frame.constant(sinks)[first + h], 1.0));
    let mut softmax: Vec<(f32, f32)> = (0..heads).map(start).collect();
    let (mut y, mut tile, mut logits) = (vec![0.0; heads * d], vec![0.0; TILE * d], vec![0.0; TILE * heads]);
    for items in attended(op, frame, r).chunks(TILE) {
        let tile = &mut tile[..items.len() * d];
        let read = |tile: &mut [f32], column: usize| {
            for (&(cache, index), row) in items.iter().zip(tile.chunks_mut(d)) {
                caches.read(cache, frame.sequence(r), index, column, row);
            }
        };
        read(tile, column);
        simd::products(tile, &q.chunks(d).collect::<Vec<_>>(), &mut logits, TILE);
        if !op.keys_are_values {
            read(tile, op.value_column() + column);
        }
        for (((max, sum), y), weights) in softmax.iter_mut().zip(y.chunks_mut(d)).zip(logits.chunks_mut(TILE))
        {
            let weights = &mut weights[..items.len()];
            let previous = std::mem::replace(max, weights.iter().copied().fold(*max, f32::max));
            let fade = (previous - *max).exp();
            weights.iter_mut().for_each(|weight| *weight = (*weight - *max).exp());
            *sum = *sum * fade + weights.iter().sum::<f32>();
            y.iter_mut().for_each(|value| *value *= fade);
            simd::accumulate(y, weights.iter().copied().zip(tile.chunks(d)));
        }
    }
    for (y, (_, sum)) in y.chunks_mut(d).zip(softmax) {
        y.iter_mut().for_each(|value| *value /= sum);
        if op.keys_are_values {
            rotate(y, op.rope, frame.turns(op.rope, r), -1.0);
        }
    }
    y
}
