//! The lightning indexer of DeepSeek's sparse attention: scores KV cache entries, and selects the top k for a row to
//! attend to.

use serde::{Deserialize, Serialize};

use super::attention::assert_head;
use super::{Operand, Signature, operands};
use crate::{Bucket, Cache, Rope, Value};

/// The blocks of entries that a first, coarse top-k has kept. Their visible entries are numbered in order, and such a
/// number is called a *place*.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Candidates {
    /// From a [`TopK`] among blocks.
    pub blocks: Value,
    /// Entries in a block.
    pub size: usize,
}

impl Candidates {
    /// The number of places for a row that sees `visible` entries. Only its last block can be unfinished, and that
    /// block is always a candidate.
    pub fn places(self, visible: usize) -> usize {
        visible - self.size * visible.div_ceil(self.size).saturating_sub(self.blocks.width)
    }

    /// The entry at a place, given the row's blocks.
    pub fn entry(self, blocks: &[u32], place: usize) -> usize {
        blocks[place / self.size] as usize * self.size + place % self.size
    }
}

/// The indexer's scores for a tile of consecutive entries: `Σ weights[h] * max(0, rope(q[h]) · key) / sqrt(heads * d)`.
///
/// Gives `[count]`, of which only the entries that the row sees are written. Where keys are stored in FP4, the queries
/// get the same Hadamard transform and rounding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexScores {
    /// `[heads, d]`.
    pub q: Value,
    /// `[heads]`.
    pub weights: Value,
    /// Applied to `q`.
    pub rope: Rope,
    /// The indexer's keys: paged, `d` wide.
    pub keys: Cache,
    /// If given, only their entries are scored, and `first` and `count` count places.
    pub candidates: Option<Candidates>,
    /// The tile's first entry.
    pub first: usize,
    /// Entries in the tile.
    pub count: usize,
}

impl Signature for IndexScores {
    fn widths(&self) -> Vec<usize> {
        assert_head(self.keys.width, Some(self.rope));
        assert!(self.q.width == self.weights.width * self.keys.width && self.keys.span().is_none());
        vec![self.count]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.q, self.weights], self.candidates.map(|candidates| candidates.blocks); Cache: [self.keys];)
    }

    /// Room for the queries, in case they are rounded to FP4.
    fn scratch(&self, bucket: &Bucket) -> usize {
        bucket.rows(self.q.rows) * self.q.width
    }

    fn work(&self, _: &Bucket) -> usize {
        self.count * self.q.width
    }
}

/// What a [`TopK`] chooses from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Among {
    /// Every visible entry.
    Entries,
    /// Blocks of this many entries. A block scores as its best entry does, and the row's last block `f32::MAX`. Tiles
    /// start on a block's boundary.
    Blocks(usize),
    /// Only the entries of these candidate blocks.
    Candidates(Candidates),
}

impl Among {
    /// Consecutive scores that compete as one: a block's size, or 1.
    pub fn block(self) -> usize {
        if let Self::Blocks(size) = self { size } else { 1 }
    }

    /// The matching [`IndexScores::candidates`].
    pub fn candidates(self) -> Option<Candidates> {
        if let Self::Candidates(candidates) = self { Some(candidates) } else { None }
    }
}

/// Keeps the `k` best visible entries up to the end of a tile. Ties go to the lower index, and -0 equals 0.
///
/// Gives their ids in ascending order, `[k]`, and their scores, `[k]`. Where a row sees fewer, the rest is not
/// written. Handing both results to the next tile makes the choice exact, whatever the tiles' size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopK {
    /// `[count]`, from [`IndexScores`].
    pub scores: Value,
    /// What the scores and the resulting ids refer to.
    pub among: Among,
    /// The tile's first entry.
    pub first: usize,
    /// The compression ratio: positions that make one entry.
    pub ratio: usize,
    /// Entries to keep.
    pub k: usize,
    /// The results for the entries before `first`.
    pub carried: Option<[Value; 2]>,
}

impl TopK {
    /// Entries or blocks in the tile.
    pub fn count(&self) -> usize {
        self.scores.width.div_ceil(self.among.block())
    }

    /// The length of the slices that a first pass cuts down to `k` each, in parallel. That pays only for a few decode
    /// rows with very many scores; otherwise `None`.
    pub fn slice(&self, bucket: &Bucket) -> Option<usize> {
        let count = self.count();
        (bucket.prefill_rows == 0 && count > 32 * self.k)
            .then(|| (count * self.k).isqrt().next_power_of_two())
    }
}

impl Signature for TopK {
    fn widths(&self) -> Vec<usize> {
        assert!(
            self.carried.map_or(self.first == 0, |carried| carried.iter().all(|value| value.width == self.k))
        );
        assert!(self.first.is_multiple_of(self.among.block()));
        vec![self.k; 2]
    }

    fn operands(&self) -> Vec<Operand> {
        let candidates = self.among.candidates().map(|candidates| candidates.blocks);
        operands!(Value: [self.scores], self.carried.into_iter().flatten(), candidates;)
    }

    fn scratch(&self, bucket: &Bucket) -> usize {
        let slices = self.slice(bucket).map_or(0, |slice| self.count().div_ceil(slice));
        bucket.decode_rows * 2 * (slices * self.k).next_multiple_of(4)
    }
}
