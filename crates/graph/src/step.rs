//! The input of one forward pass, and the buckets of sizes that graphs are built for.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ops::Ranking;
use crate::{Capacity, Rows};

/// Prefill or decode. The phase fixes a row's arithmetic; the number of rows in a step never does (batch invariance).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// A token that is given in advance. It takes the tiled GEMM kernels.
    Prefill,
    /// A generated or drafted token. It takes the mat-vec kernels.
    Decode,
}

/// One position of one sequence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    /// An index into [`Step::sequences`].
    pub sequence: usize,
    /// The position in the sequence, counted from 0.
    pub position: usize,
    /// The token's id, inside the vocabulary.
    pub token: u32,
    /// Takes the place of the token's embedding, as for an image's rows.
    pub embedding: Option<Arc<[f32]>>,
    /// Decides which kernels compute the row.
    pub phase: Phase,
    /// The row may attend to positions `0..visible`. That is `position + 1`, unless attention is bidirectional within
    /// the step or the image.
    pub visible: usize,
    /// Whether this is an output row, for which logits and the graph's other results are computed.
    pub has_output: bool,
    /// How a [`Shortlist`](crate::ops::Shortlist) ranks the tokens that may follow.
    pub ranking: Ranking,
}

/// Where a sequence's KV cache lies: vLLM's block table, and a sequence slot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PageTable {
    /// Its sequence slot in every ring buffer.
    pub slot: usize,
    /// Its KV pages, in order of position.
    pub pages: Vec<u32>,
}

/// The input of one forward pass. Prefill rows come first, and a sequence's rows stand together, in order.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// What to compute.
    pub rows: Vec<Row>,
    /// The sequences that the rows belong to.
    pub sequences: Vec<PageTable>,
    /// For a vision encoder, whose positions count an image's patches in reading order: the image's width in patches.
    pub image_width: Option<usize>,
}

impl Step {
    /// The number of rows in one phase.
    pub fn count(&self, phase: Phase) -> usize {
        self.rows.iter().filter(|row| row.phase == phase).count()
    }

    /// The number of rows that a value has in this step.
    pub fn live(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.rows.len(),
            Rows::Output => self.output_indices().count(),
        }
    }

    /// The indices of the output rows.
    pub fn output_indices(&self) -> impl Iterator<Item = usize> {
        self.rows.iter().enumerate().filter_map(|(index, row)| row.has_output.then_some(index))
    }

    /// The most positions that any row sees.
    pub fn depth(&self) -> usize {
        self.rows.iter().map(|row| row.visible).max().unwrap_or(0)
    }

    /// Each sequence's rows.
    pub fn runs(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.sequence == b.sequence)
    }

    /// Panics unless every address that a kernel derives from this step is in bounds.
    pub(crate) fn assert_fits(&self, bucket: &Bucket, capacity: &Capacity) {
        assert!(!self.rows.is_empty() && self.rows.is_sorted_by_key(|row| row.phase));
        assert!(
            self.count(Phase::Prefill) <= bucket.prefill_rows
                && self.count(Phase::Decode) <= bucket.decode_rows
        );
        assert!(self.live(Rows::Output) <= bucket.output_rows && self.depth() <= bucket.depth);
        assert_eq!(self.runs().count(), self.sequences.len(), "a sequence's rows stand together");
        for run in self.runs() {
            let PageTable { slot, pages } = &self.sequences[run[0].sequence];
            let end = run[0].position + run.len();
            assert!(
                run.len() <= capacity.slack && run.iter().map(|row| row.position).eq(run[0].position..end)
            );
            let paged = pages.len() * capacity.page_tokens;
            let is_image = self.image_width.is_some();
            let farthest = if is_image { paged } else { end };
            assert!(run.iter().all(|row| (row.position + 1..=farthest).contains(&row.visible)));
            assert!(*slot < capacity.sequences && end <= paged);
            assert!(pages.iter().all(|&page| (page as usize) < capacity.pages));
        }
    }
}

/// The upper bounds of the steps that one graph serves. Work follows each step's own rows, not these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Bucket {
    /// Rows in [`Phase::Prefill`].
    pub prefill_rows: usize,
    /// Rows in [`Phase::Decode`].
    pub decode_rows: usize,
    /// Rows whose results are read back.
    pub output_rows: usize,
    /// The context length: positions that a row may see.
    pub depth: usize,
    /// Entries whose index scores are held at once, for each row.
    pub score_tile: usize,
    /// Whether each layer's hidden state is a result too.
    pub taps: bool,
    /// Whether every row's final hidden state is a result too, from which embeddings are pooled.
    pub hidden_states: bool,
    /// What the host gets of the output rows' logits.
    pub readout: Readout,
    /// Whether the graph ends with the last op that writes to KV pages. It then has no result, and leaves later layers'
    /// ring buffers stale.
    pub early_exit: bool,
    /// How far products may round.
    pub precision: Precision,
}

/// What a graph gives of each row of logits. The less it is, the less is read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Readout {
    /// All of them.
    Logits,
    /// The results of a [`Shortlist`](crate::ops::Shortlist), to sample from.
    Shortlist,
    /// The results of an [`ArgMax`](crate::ops::ArgMax), for greedy decoding.
    ArgMax,
}

/// How far the operands of a product may be rounded. Sums are always F32 or exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Precision {
    /// No rounding: operands are F32.
    Exact,
    /// Operands may be rounded to F16, in the tiles of cooperative matrices.
    Fast,
    /// Like `Fast`, and the inputs of quantized matrices may also be rounded to runs of 8-bit integers.
    Int8,
}

impl Bucket {
    /// A bucket for one decode row, with its logits and no rounding.
    pub const fn one_row(depth: usize) -> Self {
        Self {
            prefill_rows: 0,
            decode_rows: 1,
            output_rows: 1,
            depth,
            score_tile: depth,
            taps: false,
            hidden_states: false,
            readout: Readout::Logits,
            early_exit: false,
            precision: Precision::Exact,
        }
    }

    /// The most rows that a value can have.
    pub fn rows(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.prefill_rows + self.decode_rows,
            Rows::Output => self.output_rows,
        }
    }
}
