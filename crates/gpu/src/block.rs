//! The parameter block: the one array of 32-bit words that the host uploads for each step. `wgsl/lib/step.wgsl` reads it.
//!
//! In order, it holds a header, a record for each row, the indices of the output rows, each row's ranking for sampling, and
//! what the records point to: page tables, RoPE cosines and sines, and the embeddings that rows bring along.

use minke_graph::ops::{Op, Ranking};
use minke_graph::{Capacity, Phase, Resources, Rows, Stage, Step};

/// The header has one row count for each [`RowSpan`].
const COUNTS: usize = 4;
/// The row counts, then the step's serial number.
const HEADER_WORDS: usize = COUNTS + 1;
/// The size of `Row` in `wgsl/lib/step.wgsl`.
const ROW_WORDS: usize = 8;
/// The words that `step_ranking` in `wgsl/lib/step.wgsl` reads.
const RANKING_WORDS: usize = 4;

/// A subset of a step's rows. The discriminant is the index of their count in the parameter block's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RowSpan {
    Prefill = 0,
    Decode = 1,
    /// The rows whose logits are computed.
    Output = 2,
    All = 3,
}

impl From<Rows> for RowSpan {
    fn from(rows: Rows) -> Self {
        if rows == Rows::All { Self::All } else { Self::Output }
    }
}

/// The actual sizes of one step, which may be below its bucket's. Only these and the plan decide the step's commands.
#[derive(Clone, Copy)]
pub(crate) struct Live {
    counts: [usize; COUNTS],
    /// The longest context that any row sees, in tokens.
    pub depth: usize,
    /// The bytes of the parameter block that a submission copies: a power of two, so that they seldom change as page tables grow.
    pub block_bytes: u64,
}

impl Live {
    /// `block` is the step's parameter block.
    pub fn of(step: &Step, block: &[u32]) -> Self {
        Self {
            counts: counts(step),
            depth: step.depth(),
            block_bytes: size_of_val(block).next_power_of_two() as u64,
        }
    }

    /// The sizes of the next step if the same sequences go on decoding. At most, each row has become a token.
    pub fn next(self) -> Self {
        Self { depth: self.depth + self.rows(RowSpan::Decode), ..self }
    }

    /// Whether commands for these sizes serve `other` too. Workgroups for entries beyond a row's depth do nothing.
    pub fn covers(&self, other: &Self) -> bool {
        self.counts == other.counts && self.depth >= other.depth && self.block_bytes >= other.block_bytes
    }

    pub fn rows(&self, span: RowSpan) -> usize {
        self.counts[span as usize]
    }
}

fn counts(step: &Step) -> [usize; COUNTS] {
    [step.count(Phase::Prefill), step.count(Phase::Decode), step.live(Rows::Output), step.rows.len()]
}

/// The width of the embeddings that a stage reads from the parameter block; 0 if it reads none.
pub(crate) fn embedding_width(stage: &Stage) -> usize {
    stage
        .nodes()
        .find_map(|node| if let Op::Embed(op) = &node.op { Some(op.table.cols) } else { None })
        .unwrap_or(0)
}

/// The most words that [`pack`] gives for a step of this stage.
pub(crate) fn max_words(stage: &Stage, resources: &Resources, capacity: &Capacity) -> usize {
    let rows = stage.bucket.rows(Rows::All);
    let page_table_words = rows.min(capacity.sequences) * stage.bucket.depth.div_ceil(capacity.page_tokens);
    HEADER_WORDS
        + rows
            * (ROW_WORDS
                + 1
                + RANKING_WORDS
                + resources.rope_cos_sin(0, None).count()
                + embedding_width(stage))
        + page_table_words
}

fn ranking_words(Ranking { scale, seed, needs_masses }: Ranking) -> [u32; RANKING_WORDS] {
    let flags = u32::from(seed.is_some()) | (u32::from(needs_masses) << 1);
    let seed = seed.unwrap_or(0);
    [seed as u32, (seed >> 32) as u32, scale.to_bits(), flags]
}

/// Builds a step's parameter block.
pub(crate) fn pack(
    step: &Step,
    serial: u32,
    resources: &Resources,
    capacity: &Capacity,
    with_embeddings: bool,
) -> Vec<u32> {
    let mut words = counts(step).map(|count| count as u32).to_vec();
    words.push(serial);
    words.resize(HEADER_WORDS + ROW_WORDS * step.rows.len(), 0);
    words.extend(step.output_indices().map(|row| row as u32));
    words.extend(step.rows.iter().flat_map(|row| ranking_words(row.ranking)));

    let mut at = HEADER_WORDS;
    for run in step.runs() {
        let sequence = &step.sequences[run[0].sequence];
        let page_table_at = words.len();
        let visible = run.iter().map(|row| row.visible).max().unwrap_or(0);
        words.extend(&sequence.pages[..visible.div_ceil(capacity.page_tokens)]);
        for (preceding, row) in run.iter().enumerate() {
            let rope_at = words.len();
            words.extend(resources.rope_cos_sin(row.position, step.image_width).map(f32::to_bits));
            // A stage that reads no embeddings still needs to know whether the row has one, for MoE routing of image tokens.
            let mut embedding_at = usize::from(row.embedding.is_some());
            if let Some(values) = row.embedding.as_ref().filter(|_| with_embeddings) {
                embedding_at = words.len();
                words.extend(values.iter().map(|value| value.to_bits()));
            }
            let fields: [usize; ROW_WORDS] = [
                row.token as usize,
                row.position,
                row.visible,
                preceding,
                sequence.slot,
                page_table_at,
                rope_at,
                embedding_at,
            ];
            words[at..][..ROW_WORDS].copy_from_slice(&fields.map(|field| field as u32));
            at += ROW_WORDS;
        }
    }
    words
}
