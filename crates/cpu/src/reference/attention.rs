//! Attention, KV cache writes and the KV compressor.

use std::ops::Range;

use minke_graph::Cache;
use minke_graph::ops::{Compress, Recall, SparseAttention, Store};

use super::{accumulate, dot, inverse_rms, rms_norm, rotate, softmax};
use crate::caches::Caches;
use crate::frame::{Frame, Output};

pub(super) fn store(op: &Store, frame: &Frame, caches: &mut Caches, out: &mut Output) {
    if let Some(latent) = &op.latent {
        super::linear::norm(latent, frame, out);
    }
    let rows = frame.step.rows.iter().enumerate();
    let ratio = op.cache.ratio();
    for (r, row) in rows.filter(|(_, row)| (row.position + 1).is_multiple_of(ratio)) {
        let mut x = frame.row(op.x, r).to_vec();
        for head in x.chunks_mut(op.head_dim).take(op.heads() - op.value_heads) {
            if let Some(norm) = op.norm {
                rms_norm(&mut head[..norm.weight.len], norm, frame);
            }
            if let Some(rope) = op.rope {
                rotate(head, rope, frame.rope_cos_sin(rope, r), 1.0);
            }
        }
        caches.write(op.cache, frame.sequence(r), row.position / ratio, 0, &x);
    }
}

pub(super) fn recall(op: &Recall, frame: &Frame, caches: &Caches, out: &mut Output) {
    for (r, row) in frame.step.rows.iter().enumerate() {
        match row.position.checked_sub(1) {
            Some(before) => caches.read(op.ring, frame.sequence(r), before, 0, out.row(0, r)),
            None => out.row(0, r).fill(0.0),
        }
    }
}

pub(super) fn compress(op: &Compress, frame: &Frame, caches: &mut Caches, out: &mut Output) {
    out.words.fill(0.0);
    let d = op.entries.width;
    let ratio = op.entries.ratio();
    let width = op.values.width;
    for (r, row) in frame.step.rows.iter().enumerate() {
        let sequence = frame.sequence(r);
        let end = row.position + 1;
        caches.write(op.pending, sequence, row.position, 0, frame.row(op.values, r));
        caches.write(op.pending, sequence, row.position, width, frame.row(op.gates, r));
        if !end.is_multiple_of(ratio) {
            continue;
        }

        // The values and gates of each pooled position. The entry's own block gives its last `d` channels, and the
        // block before it its first `d`.
        let mut items = Vec::new();
        for position in end.saturating_sub(op.blocks() * ratio)..end {
            let column = if position + ratio >= end { width - d } else { 0 };
            let mut values = vec![0.0; d];
            let mut gates = vec![0.0; d];
            caches.read(op.pending, sequence, position, column, &mut values);
            caches.read(op.pending, sequence, position, width + column, &mut gates);
            if let Some(ape) = op.ape {
                accumulate(&mut gates, 1.0, &frame.constant(ape)[position % ratio * width + column..]);
            }
            items.push((values, gates));
        }
        let pool = |channel: usize| {
            let (values, mut gates): (Vec<_>, Vec<_>) =
                items.iter().map(|(v, g)| (v[channel], g[channel])).unzip();
            softmax(&mut gates);
            dot(&gates, &values)
        };
        let mut entry: Vec<_> = (0..d).map(pool).collect();
        rms_norm(&mut entry, op.norm, frame);
        if op.outputs_entry {
            out.row(0, r).copy_from_slice(&entry);
        }
        rotate(&mut entry, op.rope, frame.rope_cos_sin(op.rope, r), 1.0);
        caches.write(op.entries, sequence, end / ratio - 1, 0, &entry);
    }
}

/// The paged entries that a row may attend to, before any are chosen among them.
pub(crate) fn visible_entries(op: &SparseAttention, frame: &Frame, r: usize) -> Range<usize> {
    let end = op.entries.map_or(0, |entries| frame.step.rows[r].visible / entries.ratio());
    op.paged_window.map_or(0, |paged_window| end.saturating_sub(paged_window))..end
}

/// Everything that a row attends to, as indices in each cache: the sliding window, then the paged entries.
pub(crate) fn attended(op: &SparseAttention, frame: &Frame, r: usize) -> Vec<(Cache, Vec<usize>)> {
    let row = &frame.step.rows[r];
    let window = op.window.map(|window| {
        let first = window.span().map_or(0, |span| row.visible.saturating_sub(span));
        (window, (first.max(op.window_start)..row.visible).collect())
    });
    let entries = op.entries.map(|entries| {
        let id = |i: usize| op.chosen.map_or(Some(i), |chosen| Some(*frame.ids(chosen, r).get(i)? as usize));
        (entries, visible_entries(op, frame, r).map_while(id).collect())
    });
    window.into_iter().chain(entries).collect()
}

/// Puts row `r`'s query for head `h` into `head`, which is as long as a key: normed, scaled and rotated.
pub(crate) fn query(op: &SparseAttention, frame: &Frame, [r, h]: [usize; 2], head: &mut [f32]) {
    // Only MLA has RoPE dimensions beyond `head_dim`.
    let (main, rope_part) = head.split_at_mut(op.head_dim);
    main.copy_from_slice(&frame.row(op.q, r)[h * op.head_dim..][..op.head_dim]);
    let mut scales =
        [op.query_norm.map_or(1.0, |eps| inverse_rms(main, eps)) / (op.head_dim as f32).sqrt(); 2];
    if let Some(weight) = op.query_weight {
        for (value, weight) in main.iter_mut().zip(frame.constant(weight)) {
            *value *= weight;
        }
    }
    if let Some(appended) = op.appended {
        let end = (h + 1) * appended.q.width / op.heads();
        rope_part.copy_from_slice(&frame.row(appended.q, r)[end - op.rope.dims..end]);
        scales = appended.scales;
    }
    for (part, scale) in [main, rope_part].into_iter().zip(scales) {
        for value in part.iter_mut() {
            *value *= scale * op.logit_scale;
        }
    }
    rotate(head, op.rope, frame.rope_cos_sin(op.rope, r), 1.0);
}

pub(super) fn sparse_attention(op: &SparseAttention, frame: &Frame, caches: &Caches, out: &mut Output) {
    let d = op.head_dim;
    for r in out.rows() {
        let lists = attended(op, frame, r).into_iter();
        let items: Vec<_> =
            lists.flat_map(|(cache, indices)| std::iter::repeat(cache).zip(indices)).collect();
        for (h, y) in out.row(0, r).chunks_mut(d).enumerate() {
            let read = |&(cache, index): &(Cache, usize), column: usize| {
                let mut head = vec![0.0; op.key_dim()];
                caches.read(
                    cache,
                    frame.sequence(r),
                    index,
                    column + h / (op.heads() / op.kv_heads) * d,
                    &mut head,
                );
                head
            };
            let mut q = vec![0.0; op.key_dim()];
            query(op, frame, [r, h], &mut q);
            let mut weights: Vec<_> = items.iter().map(|item| dot(&q, &read(item, 0))).collect();
            weights.extend(op.sinks.map(|sinks| frame.constant(sinks)[h]));
            softmax(&mut weights);

            y.fill(0.0);
            for (item, &weight) in items.iter().zip(&weights) {
                accumulate(y, weight, &read(item, op.value_column()));
            }
            if op.needs_inverse_rope() {
                rotate(y, op.rope, frame.rope_cos_sin(op.rope, r), -1.0);
            }
        }
    }
}
