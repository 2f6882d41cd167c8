//! The micro-batches of pipeline parallelism, and how far each has come. Ops are batch-invariant, so a step's results are the
//! same bit for bit however it is cut.

use std::ops::Range;

use crate::{Backend, Bucket, Phase, Program, Result, Results, Row, Stage, Step};

/// The rows that a mat-vec takes in one pass over its weights: their sums and four runs of weights fill a GPU thread's
/// registers.
pub const PASS_ROWS: usize = 8;

/// A step on its way through the devices. An [`Executor`](crate::Executor) prepares it and finishes it.
///
/// Dropping it needs no undoing: like a rejected draft token's, its KV entries lie beyond its sequences' ends.
#[derive(Debug)]
pub struct PendingStep {
    program: Program,
    pub(crate) micro_batches: Vec<MicroBatch>,
}

/// Rows that go through a program's stages together.
#[derive(Debug)]
pub(crate) struct MicroBatch {
    pub program: Program,
    pub step: Step,
    /// The activation blocks that later stages or the caller need.
    held: Results,
    /// The number of stages that it has been through.
    pub done: usize,
    /// Whether its next stage runs in the background already.
    pub is_started: bool,
}

impl PendingStep {
    pub(crate) fn new(program: &Program, step: &Step, inputs: Results) -> Self {
        let graph = program.graph();
        let micro_batch =
            |step, held| MicroBatch { program: program.clone(), step, held, done: 0, is_started: false };
        let part =
            |rows: &Range<usize>| micro_batch(step.part(rows.clone()), inputs.part(&graph.inputs, rows));
        let micro_batches = match &step.cuts(&graph.stages[0].bucket)[..] {
            [_] => vec![micro_batch(step.clone(), inputs)],
            cuts => cuts.iter().map(part).collect(),
        };
        Self { program: program.clone(), micro_batches }
    }

    /// The program that it runs.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The stages that its last micro-batch has yet to go through.
    pub(crate) fn remaining(&self) -> &[Stage] {
        let done = self.micro_batches.last().map_or(0, |last| last.done);
        &self.program.graph().stages[done..]
    }

    pub(crate) fn into_results(self) -> Results {
        let parts = self.micro_batches.into_iter().map(|micro_batch| micro_batch.held);
        parts.reduce(Results::followed_by).expect("a step has a micro-batch")
    }
}

impl MicroBatch {
    pub fn next_stage(&self) -> Option<&Stage> {
        self.program.graph().stages.get(self.done)
    }

    fn inputs(&self) -> Vec<&[f32]> {
        self.program.graph().stages[self.done].inputs.iter().map(|&value| self.held.block(value)).collect()
    }

    /// Has `backend` begin the next stage in the background, if it can.
    pub fn start(&mut self, backend: &mut dyn Backend) {
        self.is_started = backend.start(self.program.plan(self.done), &self.step, &self.inputs());
    }

    /// Takes it through its next stage, which is on `backend`.
    pub async fn advance(&mut self, backend: &mut dyn Backend) -> Result<()> {
        let blocks = if std::mem::take(&mut self.is_started) {
            backend.collect().await?
        } else {
            backend.run(self.program.plan(self.done), &self.step, &self.inputs()).await?
        };
        for (&value, block) in self.program.graph().stages[self.done].outputs.iter().zip(blocks) {
            self.held.insert(value, block);
        }
        self.done += 1;
        self.held.retain(|block| self.program.needs(block, self.done));
        Ok(())
    }
}

impl Step {
    /// The rows of each micro-batch: the prefill rows divided evenly into as few as fit the bucket. Decode rows all go in the
    /// last one, since each micro-batch reads the dense weights again.
    fn cuts(&self, bucket: &Bucket) -> Vec<Range<usize>> {
        let prefill_rows = self.count(Phase::Prefill);
        let parts = prefill_rows.div_ceil(bucket.prefill_rows.max(1)).max(1);
        let edge = |part: usize| if part == parts { self.rows.len() } else { prefill_rows * part / parts };
        (0..parts).map(|part| edge(part)..edge(part + 1)).collect()
    }

    /// A step with only these rows, and the sequences that they belong to.
    pub fn part(&self, rows: Range<usize>) -> Self {
        let mut part = Self { image_width: self.image_width, ..Self::default() };
        for run in self.rows[rows].chunk_by(|a, b| a.sequence == b.sequence) {
            part.rows.extend(run.iter().map(|row| Row { sequence: part.sequences.len(), ..row.clone() }));
            part.sequences.push(self.sequences[run[0].sequence].clone());
        }
        part
    }
}
