//! Activations, as ops refer to them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Which rows of a step a value has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rows {
    /// Every row.
    All,
    /// Only the output rows, whose logits are computed.
    Output,
}

/// An activation, `[rows, width]` in 32-bit words: F32, or ids where an op says so.
///
/// An op writes one block of rows, with its results side by side; each result is some columns of that block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Value {
    /// The block that this is part of.
    pub block: usize,
    /// The block's rows.
    pub rows: Rows,
    /// Words from one row of the block to the next. A multiple of 4, as `start` is, for vector loads.
    pub stride: usize,
    /// The first column.
    pub start: usize,
    /// The number of columns.
    pub width: usize,
}

impl Value {
    /// Lays out results of these widths in one block.
    pub(crate) fn side_by_side(block: usize, rows: Rows, widths: &[usize]) -> Vec<Self> {
        let stride = widths.iter().map(|width| width.next_multiple_of(4)).sum();
        let place = |next: &mut usize, &width: &usize| {
            let start = std::mem::replace(next, *next + width.next_multiple_of(4));
            Some(Self { block, rows, stride, start, width })
        };
        widths.iter().scan(0, place).collect()
    }

    /// The block that this is part of, as a value.
    pub fn whole(self) -> Self {
        Self { start: 0, width: self.stride, ..self }
    }

    /// Joins this value and the one that follows it without a gap.
    pub fn join(self, next: Self) -> Self {
        assert!(next.block == self.block && next.start == self.start + self.width);
        Self { width: self.width + next.width, ..self }
    }

    /// Cuts this value in two at a column, a multiple of 4.
    pub fn split_at(self, column: usize) -> [Self; 2] {
        assert!(column.is_multiple_of(4) && column < self.width);
        [
            Self { width: column, ..self },
            Self { start: self.start + column, width: self.width - column, ..self },
        ]
    }

    /// Splits the columns into values of this width, a multiple of 4.
    pub fn split(self, width: usize) -> impl Iterator<Item = Self> {
        assert!(width.is_multiple_of(4) && self.width.is_multiple_of(width));
        (self.start..self.start + self.width).step_by(width).map(move |start| Self { start, width, ..self })
    }

    /// Where one row lies in the block's words.
    #[inline]
    pub fn row(self, row: usize) -> Range<usize> {
        let start = row * self.stride + self.start;
        start..start + self.width
    }
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "%{}[{}..{}]", self.block, self.start, self.start + self.width)
    }
}
