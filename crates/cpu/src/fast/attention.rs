//! Flash-style attention and the indexer's scores, over tiles of KV cache rows.

use std::ops::Range;

use bytemuck::cast_slice;
use minke_graph::Storage;
use minke_graph::ops::{IndexScores, SparseAttention};

use super::Fast;
use super::floats::{Rows, accumulate, exp, float_products};
use super::simd::{CACHE_LINE, Lanes, Vectorised};
use super::threads::{self, parallel};
use crate::caches::Caches;
use crate::frame::{Frame, Output};
use crate::reference::attention::{attended, query, visible_entries};
use crate::reference::indexer::{entries, index_queries};
use crate::reference::rotate;

/// Cache rows that are read at once.
const TILE: usize = 48;
/// Queries in one thread's task. They share each key that it reads.
const QUERIES: usize = 32;
/// Entries in one thread's task.
const ENTRIES: usize = 16 * TILE;

impl Fast<'_> {
    pub(super) fn index_scores(&self, op: &IndexScores, caches: &Caches, out: &mut Output) {
        let frame = self.frame;
        let d = op.keys.width;
        parallel(out.parts().into_iter().flatten().enumerate().collect(), |(r, scores)| {
            let (values, seen) = index_queries(op, frame, caches, r);
            let mut q = Rows::new(op.weights.width, d);
            for (h, head) in values.chunks(d).enumerate() {
                q.row_mut(h)[..d].copy_from_slice(head);
            }
            parallel(
                (op.first..).step_by(ENTRIES).zip(scores[..seen].chunks_mut(ENTRIES)).collect(),
                |(first, scores)| {
                    self.vectors.run(Score { op, frame, caches, r, q: &q, first, scores });
                },
            );
        });
    }

    pub(super) fn sparse_attention(&self, op: &SparseAttention, caches: &Caches, out: &mut Output) {
        let frame = self.frame;
        let heads = op.heads();
        let sharing = op.heads() / op.kv_heads;
        let places = out.words.chunks_mut(op.head_dim).enumerate();
        let mut queries = Vec::from_iter(places.map(|(i, y)| Query { r: i / heads, head: i % heads, y }));
        // The queries of one KV head share each key that is read: those of a row, or if the keys are contiguous those of all of
        // a sequence's rows.
        let group = |query: &Query| {
            (
                if op.is_contiguous() { frame.step.rows[query.r].sequence } else { query.r },
                query.head / sharing,
            )
        };
        queries.sort_by_key(group);
        let size = QUERIES.min(queries.len().div_ceil(threads::count()));
        let alike = queries.chunk_by_mut(|a, b| group(a) == group(b));
        parallel(alike.flat_map(|queries| queries.chunks_mut(size)).collect(), |queries| {
            self.vectors.run(Attend { op, frame, caches, queries });
        });
    }
}

/// Decodes the first `d` values of up to [`TILE`] cache rows into a tile.
#[inline(always)]
fn fill<'a, S: Lanes>(
    simd: S,
    (tile, d): (&mut Rows, usize),
    storage: Storage,
    rows: impl Iterator<Item = &'a [u8]>,
) {
    // The weights evict the KV cache between steps, and its rows are too far apart for a CPU's prefetcher.
    let mut stored: [&[u8]; TILE] = [&[]; TILE];
    let mut count = 0;
    for row in rows {
        stored[count] = &row[..storage.bytes(d)];
        for line in stored[count].chunks(CACHE_LINE) {
            simd.prefetch(line.as_ptr());
        }
        simd.prefetch(stored[count].as_ptr_range().end.wrapping_sub(1));
        count += 1;
    }
    for (i, bytes) in stored[..count].iter().enumerate() {
        match storage {
            Storage::F16 if d.is_multiple_of(S::F32_LANES) => {
                for (vector, bytes) in tile.row_mut(i).iter_mut().zip(bytes.chunks_exact(2 * S::F32_LANES)) {
                    *vector = simd.halves(bytes);
                }
            }
            _ => storage.decode(bytes, &mut tile.row_mut(i)[..d]),
        }
    }
}

/// A task that computes row `r`'s index scores for the entries from `first` on.
struct Score<'a> {
    op: &'a IndexScores,
    frame: &'a Frame<'a>,
    caches: &'a Caches,
    r: usize,
    q: &'a Rows,
    first: usize,
    scores: &'a mut [f32],
}

impl Vectorised for Score<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Lanes>(self, simd: S) {
        let Self { op, frame, caches, r, q, first, scores } = self;
        let d = op.keys.width;
        let weights = frame.row(op.weights, r);
        let storage = caches.storage(op.keys);
        let stored = caches.rows(op.keys, frame.sequence(r), 0);
        let mut keys = Rows::new(TILE, d);
        let mut matches = vec![[0.0; TILE]; weights.len()];
        let q = q.first(weights.len());
        let mut matches = Vec::from_iter(matches.iter_mut().map(|head| &mut head[..]));
        let entry = entries(op.candidates, frame, r);
        for (first, scores) in (first..).step_by(TILE).zip(scores.chunks_mut(TILE)) {
            fill(simd, (&mut keys, d), storage, (first..first + scores.len()).map(&entry).map(&stored));
            float_products(simd, [&keys.first(scores.len()), &q], (&mut matches, 0));
            scores.fill(0.0);
            for (matches, weight) in matches.iter().zip(weights) {
                let weight = weight / (op.q.width as f32).sqrt();
                for (score, &dot) in scores.iter_mut().zip(&**matches) {
                    *score += weight * dot.max(0.0);
                }
            }
        }
    }
}

/// One head of one row, and the place for its result.
struct Query<'y> {
    r: usize,
    head: usize,
    y: &'y mut [f32],
}

/// A task that runs an online softmax for queries that read the same keys. If the keys are contiguous, each masks those that its
/// row does not see.
struct Attend<'a, 'y> {
    op: &'a SparseAttention,
    frame: &'a Frame<'a>,
    caches: &'a Caches,
    queries: &'a mut [Query<'y>],
}

impl Vectorised for Attend<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Lanes>(self, simd: S) {
        let Self { op, frame, caches, queries } = self;
        let d = op.key_dim();
        let count = queries.len();
        let r = queries[0].r;
        let column = queries[0].head / (op.heads() / op.kv_heads) * d;
        let [mut q, mut sums, mut tile] = [count, count, TILE].map(|rows| Rows::new(rows, d));
        for (i, &Query { r, head, .. }) in queries.iter().enumerate() {
            query(op, frame, [r, head], &mut q.row_mut(i)[..d]);
        }

        // For each query, the largest logit so far and the sum of weights relative to it.
        let start = |query: &Query| {
            op.sinks.map_or((f32::MIN, 0.0), |sinks| (frame.constant(sinks)[query.head], 1.0))
        };
        let mut softmax = Vec::from_iter(queries.iter().map(start));
        let mut weights = vec![[0.0; TILE]; count];
        let q = q.first(count);
        let visible = Vec::from_iter(queries.iter().map(|query| visible_entries(op, frame, query.r)));
        let lists = match op.entries {
            // Tiles start at multiples of their size, so a query's bits do not depend on the other rows in its task.
            Some(entries) if op.is_contiguous() => {
                vec![(entries, (visible[0].start / TILE * TILE..visible[count - 1].end).collect())]
            }
            _ => attended(op, frame, r),
        };
        for (cache, indices) in lists {
            let storage = caches.storage(cache);
            let stored = |column| caches.rows(cache, frame.sequence(r), column);
            for indices in indices.chunks(TILE) {
                let mut weights = Vec::from_iter(weights.iter_mut().map(|head| &mut head[..]));
                fill(simd, (&mut tile, d), storage, indices.iter().copied().map(stored(column)));
                float_products(simd, [&tile.first(indices.len()), &q], (&mut weights, 0));
                if !op.keys_are_values {
                    let values = stored(op.value_column() + column);
                    fill(simd, (&mut tile, d), storage, indices.iter().copied().map(values));
                }
                for (h, ((max, total), weights)) in softmax.iter_mut().zip(&mut weights).enumerate() {
                    let in_tile = |entry: usize| entry.saturating_sub(indices[0]).min(indices.len());
                    let unmasked = if op.is_contiguous() {
                        in_tile(visible[h].start)..in_tile(visible[h].end)
                    } else {
                        0..indices.len()
                    };
                    if unmasked.is_empty() {
                        weights.fill(0.0);
                        continue;
                    }
                    let rescale = weigh(simd, weights, unmasked, (max, total));
                    for sum in sums.row_mut::<f32>(h) {
                        *sum *= rescale;
                    }
                }
                accumulate(simd, &mut sums, &weights, &tile.first(indices.len()));
            }
        }
        for (h, (Query { r, y, .. }, (_, total))) in queries.iter_mut().zip(softmax).enumerate() {
            for (value, sum) in y.iter_mut().zip(sums.row::<f32>(h)) {
                *value = sum / total;
            }
            if op.needs_inverse_rope() {
                rotate(y, op.rope, frame.rope_cos_sin(op.rope, *r), -1.0);
            }
        }
    }
}

/// One update of the online softmax: turns a tile's `unmasked` logits into weights and the others into zeros, and
/// returns the factor that rescales the earlier sums.
#[inline(always)]
fn weigh<S: Lanes>(
    simd: S,
    logits: &mut [f32],
    unmasked: Range<usize>,
    (max, total): (&mut f32, &mut f32),
) -> f32 {
    let logits = &mut logits.as_chunks_mut::<TILE>().0[0];
    logits[..unmasked.start].fill(f32::MIN);
    logits[unmasked.end..].fill(f32::MIN);
    let mut peaks = simd.splat_f32s(*max);
    let mut sums = simd.splat_f32s(0.0);
    for &vector in cast_slice(logits) {
        peaks = simd.max_f32s(peaks, vector);
    }
    let peak = simd.reduce_max_f32s(peaks);
    for logit in &mut *logits {
        *logit = exp(*logit - peak);
    }
    for &vector in cast_slice(logits) {
        sums = simd.add_f32s(sums, vector);
    }
    // `exp` never reaches 0.
    logits[..unmasked.start].fill(0.0);
    logits[unmasked.end..].fill(0.0);
    let rescale = exp(std::mem::replace(max, peak) - peak);
    *total = *total * rescale + simd.reduce_sum_f32s(sums);
    rescale
}
