//! The sparse attention indexer: its scores, and their top k.

use minke_graph::Storage;
use minke_graph::ops::{Among, Candidates, IndexScores, TopK};

use super::{best, dot, rotate};
use crate::caches::Caches;
use crate::frame::{Frame, Output};

/// How many entries row `r` has scores for, over all tiles.
fn scored(candidates: Option<Candidates>, ratio: usize, frame: &Frame, r: usize) -> usize {
    let visible = frame.step.rows[r].visible / ratio;
    candidates.map_or(visible, |candidates| candidates.places(visible))
}

/// Maps the index of one of row `r`'s scores to the id of its entry.
pub(crate) fn entries<'a>(
    candidates: Option<Candidates>,
    frame: &Frame<'a>,
    r: usize,
) -> impl Fn(usize) -> usize + use<'a> {
    let listed = candidates.map(|candidates| (candidates, frame.ids(candidates.blocks, r)));
    move |place| listed.map_or(place, |(candidates, blocks)| candidates.entry(blocks, place))
}

/// A row's rotated index queries, and how many entries of the tile it sees.
pub(crate) fn index_queries(op: &IndexScores, frame: &Frame, caches: &Caches, r: usize) -> (Vec<f32>, usize) {
    let mut q = frame.row(op.q, r).to_vec();
    for head in q.chunks_mut(op.keys.width) {
        rotate(head, op.rope, frame.rope_cos_sin(op.rope, r), 1.0);
    }
    if caches.storage(op.keys) == Storage::Fp4 {
        for head in q.chunks_mut(op.keys.width) {
            Storage::Fp4.round(head);
        }
    }
    (q, scored(op.candidates, op.keys.ratio(), frame, r).saturating_sub(op.first).min(op.count))
}

pub(super) fn index_scores(op: &IndexScores, frame: &Frame, caches: &Caches, out: &mut Output) {
    let mut key = vec![0.0; op.keys.width];
    for r in out.rows() {
        let (q, seen) = index_queries(op, frame, caches, r);
        let entry = entries(op.candidates, frame, r);
        for (i, score) in out.row(0, r)[..seen].iter_mut().enumerate() {
            caches.read(op.keys, frame.sequence(r), entry(op.first + i), 0, &mut key);
            let matches: Vec<_> = q.chunks(key.len()).map(|head| dot(head, &key).max(0.0)).collect();
            *score = dot(frame.row(op.weights, r), &matches) / (q.len() as f32).sqrt();
        }
    }
}

pub(crate) fn top_k(op: &TopK, frame: &Frame, out: &mut Output) {
    let candidates = op.among.candidates();
    let block = op.among.block();
    for r in out.rows() {
        let first = op.first / block;
        let end = scored(candidates, op.ratio, frame, r).div_ceil(block);
        let mut ids = Vec::new();
        let mut scores = Vec::new();
        let entry = entries(candidates, frame, r);
        if let Some([carried_ids, carried_scores]) = op.carried {
            let kept = end.min(first).min(op.k);
            ids.extend(&frame.ids(carried_ids, r)[..kept]);
            scores.extend(&frame.row(carried_scores, r)[..kept]);
        }
        for (place, block_scores) in (first..end).zip(frame.row(op.scores, r).chunks(block)) {
            ids.push(entry(place) as u32);
            scores.push(match op.among {
                Among::Blocks(_) if place + 1 == end => f32::MAX,
                _ => block_scores.iter().copied().fold(block_scores[0], f32::max),
            });
        }
        let mut kept = best(&scores, op.k);
        kept.sort_unstable();
        for (i, position) in kept.into_iter().enumerate() {
            out.row(0, r)[i] = f32::from_bits(ids[position]);
            out.row(1, r)[i] = scores[position];
        }
    }
}
