//! The one block of words that a step uploads. `wgsl/lib/step.wgsl` reads it.

use minke_graph::ops::Op;
use minke_graph::{Capacity, Phase, Resources, Rows, Stage, Step};

const COUNTS: usize = 4;
/// The counts, and the step's serial.
const HEADER_WORDS: usize = COUNTS + 1;
const ROW_WORDS: usize = 8;

/// Some of a step's rows. The number is the place of their count in the block's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Span {
    Prefill = 0,
    Decode = 1,
    Output = 2,
    All = 3,
}

impl From<Rows> for Span {
    fn from(rows: Rows) -> Self {
        if rows == Rows::All { Self::All } else { Self::Output }
    }
}

/// What the size of a dispatch may depend on.
pub(crate) struct Live {
    counts: [usize; COUNTS],
    pub depth: usize,
}

impl Live {
    pub fn of(step: &Step) -> Self {
        let counts =
            [step.count(Phase::Prefill), step.count(Phase::Decode), step.live(Rows::Output), step.rows.len()];
        Self { counts, depth: step.depth() }
    }

    pub fn rows(&self, span: Span) -> usize {
        self.counts[span as usize]
    }
}

/// The width of the embeddings that a stage reads from the block; 0 if it reads none.
pub(crate) fn embedding_width(stage: &Stage) -> usize {
    stage
        .nodes()
        .find_map(|node| if let Op::Embed(op) = &node.op { Some(op.table.cols) } else { None })
        .unwrap_or(0)
}

/// The most words that [`pack`] gives for a step of this stage.
pub(crate) fn max_words(stage: &Stage, resources: &Resources, capacity: &Capacity) -> usize {
    let rows = stage.bucket.rows(Rows::All);
    let tables = rows.min(capacity.sequences) * stage.bucket.depth.div_ceil(capacity.page_tokens);
    HEADER_WORDS + rows * (ROW_WORDS + 1 + resources.turns(0, None).count() + embedding_width(stage)) + tables
}

pub(crate) fn pack(
    step: &Step,
    serial: u32,
    resources: &Resources,
    capacity: &Capacity,
    embeddings: bool,
) -> Vec<u32> {
    let mut words = Live::of(step).counts.map(|count| count as u32).to_vec();
    words.push(serial);
    words.resize(HEADER_WORDS + ROW_WORDS * step.rows.len(), 0);
    words.extend(step.output_indices().map(|row| row as u32));

    let mut at = HEADER_WORDS;
    for run in step.runs() {
        let sequence = &step.sequences[run[0].sequence];
        let pages = words.len();
        let seen = run.iter().map(|row| row.visible).max().unwrap_or(0);
        words.extend(&sequence.pages[..seen.div_ceil(capacity.page_tokens)]);
        for (preceding, row) in run.iter().enumerate() {
            let turns = words.len();
            words.extend(resources.turns(row.position, step.image_width).map(f32::to_bits));
            // A stage that only routes needs to know no more than that there is one.
            let mut embedding = usize::from(row.embedding.is_some());
            if let Some(values) = row.embedding.as_ref().filter(|_| embeddings) {
                embedding = words.len();
                words.extend(values.iter().map(|value| value.to_bits()));
            }
            let fields: [usize; ROW_WORDS] = [
                row.token as usize,
                row.position,
                row.visible,
                preceding,
                sequence.slot,
                pages,
                turns,
                embedding,
            ];
            words[at..][..ROW_WORDS].copy_from_slice(&fields.map(|field| field as u32));
            at += ROW_WORDS;
        }
    }
    words
}
