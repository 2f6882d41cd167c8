use std::collections::HashMap;

use minke_formats::Tensor;
use minke_graph::{Constant, Matrix, PageTable, Resources, Rope, SlotPlan, Step, Value};

/// Everything that an op may read, except the KV cache.
pub(crate) struct Frame<'a> {
    pub step: &'a Step,
    pub resources: &'a Resources,
    pub constants: &'a HashMap<usize, Vec<u32>>,
    /// For each row, its RoPE table from [`Resources::rope_cos_sin`].
    pub rope_cos_sin: &'a [Vec<f32>],
    pub memory: &'a SlotPlan,
    pub slots: &'a [Vec<f32>],
}

impl<'a> Frame<'a> {
    pub fn row(&self, value: Value, row: usize) -> &'a [f32] {
        &self.slots[self.memory.slot(value)][value.row(row)]
    }

    /// Every row that a value has in this step.
    pub fn rows(&self, value: Value) -> Vec<&'a [f32]> {
        (0..self.step.live(value.rows)).map(|row| self.row(value, row)).collect()
    }

    pub fn ids(&self, value: Value, row: usize) -> &'a [u32] {
        bytemuck::cast_slice(self.row(value, row))
    }

    pub fn constant(&self, constant: Constant) -> &'a [f32] {
        bytemuck::cast_slice(self.constant_ids(constant))
    }

    pub fn constant_ids(&self, constant: Constant) -> &'a [u32] {
        &self.constants[&constant.id]
    }

    /// A dense matrix for index 0, or an expert's.
    pub fn tensor(&self, matrix: Matrix, index: usize) -> &'a Tensor {
        &self.resources.tensors(matrix)[index]
    }

    pub fn sequence(&self, row: usize) -> &'a PageTable {
        &self.step.sequences[self.step.rows[row].sequence]
    }

    /// A row's RoPE cosine and sine for each pair.
    pub fn rope_cos_sin(&self, rope: Rope, row: usize) -> &'a [[f32; 2]] {
        self.rope_cos_sin[row][rope.offset..][..rope.dims].as_chunks().0
    }
}

/// Consecutive rows of the activation block that an op writes.
pub(crate) struct Output<'a> {
    pub results: &'a [Value],
    pub words: &'a mut [f32],
    /// The row with which `words` starts.
    pub first: usize,
}

impl Output<'_> {
    pub fn rows(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.words.len() / self.results[0].stride
    }

    /// Cuts it into pieces of `rows` rows.
    pub fn split(&mut self, rows: usize) -> Vec<Output<'_>> {
        let pieces = self.words.chunks_mut(rows * self.results[0].stride).zip((self.first..).step_by(rows));
        pieces.map(|(words, first)| Output { results: self.results, words, first }).collect()
    }

    /// For each row, each of the op's results.
    pub fn parts(&mut self) -> Vec<Vec<&mut [f32]>> {
        let split = |mut row| {
            let mut take = |value: &Value| {
                let padded = <[f32]>::split_off_mut(&mut row, ..value.width.next_multiple_of(4));
                &mut padded.expect("results lie side by side")[..value.width]
            };
            self.results.iter().map(&mut take).collect()
        };
        self.words.chunks_mut(self.results[0].stride).map(split).collect()
    }

    /// One row of one of the op's results.
    pub fn row(&mut self, result: usize, row: usize) -> &mut [f32] {
        &mut self.words[self.results[result].row(row - self.first)]
    }
}
