//! Runs the graphs of a model's DSpark or MTP drafter.

use minke_graph::ops::Ranking;
use minke_graph::{Executor, PageTable, Phase, Result, Results, Row, Step};
use minke_models::{FEATURES, LOGITS, Model, Pass};

use super::ModelOutput;
use super::programs::Programs;
use crate::limits::Limits;

/// The devices, lent to a [`Drafter`](crate::Drafter) for one step.
pub struct DraftRunner<'a> {
    model: &'a Model,
    limits: &'a Limits,
    executor: &'a mut Executor,
    programs: &'a mut Programs,
}

/// One sequence's rows in a pass of a drafter. They all attend to each other.
pub(crate) struct DraftInput {
    pub first_position: usize,
    pub tokens: Vec<u32>,
    pub page_table: PageTable,
}

/// What a drafter gives for one row.
#[derive(Default)]
pub(crate) struct DraftOutput {
    pub logits: Vec<f32>,
    /// The input of DSpark's confidence head.
    pub features: Vec<f32>,
}

impl<'a> DraftRunner<'a> {
    pub(super) fn new(
        model: &'a Model,
        limits: &'a Limits,
        executor: &'a mut Executor,
        programs: &'a mut Programs,
    ) -> Self {
        Self { model, limits, executor, programs }
    }

    pub(crate) fn model(&self) -> &'a Model {
        self.model
    }

    /// The most rows in one pass.
    pub(crate) fn max_rows(&self) -> usize {
        self.limits.draft_rows()
    }

    /// Gives an output for each token of each input.
    pub(crate) async fn run(&mut self, pass: Pass, inputs: Vec<DraftInput>) -> Result<Vec<DraftOutput>> {
        let mut step = Step::default();
        for (sequence, DraftInput { first_position, tokens, page_table }) in inputs.into_iter().enumerate() {
            let visible = first_position + tokens.len();
            for (position, token) in (first_position..).zip(tokens) {
                let phase = Phase::Decode;
                step.rows.push(Row {
                    sequence,
                    position,
                    token,
                    embedding: None,
                    phase,
                    visible,
                    has_output: false,
                    ranking: Ranking::BY_LOGIT,
                });
            }
            step.sequences.push(page_table);
        }
        if step.rows.is_empty() {
            return Ok(Vec::new());
        }
        let kind = (Some(pass), self.limits.draft_bucket(step.rows.len()));
        let program = self.programs.get(kind, self.model, self.executor)?;
        let mut output = ModelOutput::default();
        output.set_results(program.graph(), self.executor.run(program, &step, Results::default()).await?);
        let copied = |index| {
            let [logits, features] =
                [LOGITS, FEATURES].map(|name| output.row(index).get(name).unwrap_or_default().to_vec());
            DraftOutput { logits, features }
        };
        Ok((0..step.rows.len()).map(copied).collect())
    }
}
