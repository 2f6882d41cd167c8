//! A row's bits depend on nothing but the row.

use minke_graph::{Bucket, Executor, Phase, Results, Rows, Step, Value};
use pollster::block_on;

use crate::Mismatch;
use crate::compare::worst;
use crate::prepared::Prepared;

/// How a fault ends if the values are right, and only their last bits change with the size of the step.
pub(crate) const NEIGHBOURS: &str = "the other rows of its step";

impl Prepared {
    /// Runs the step twice, and then the first row of each class alone, in the smallest bucket. A fault that ends in
    /// [`NEIGHBOURS`] is reported only if there is no other.
    pub(crate) fn check_invariance(&self, executor: &mut Executor) -> Result<(), Mismatch> {
        let mut run = |bucket: Bucket, step: &Step, inputs: Results| {
            let mut graph = self.graph.clone();
            graph.stages[0].bucket = bucket;
            let program = block_on(self.arm(executor, graph))?;
            block_on(executor.run(&program, step, inputs))
        };
        let (stage, rows) = (&self.graph.stages[0], &self.step.rows);
        let together = run(stage.bucket, &self.step, self.inputs.clone())?;
        let results = self.graph.results.iter().zip(&self.tolerances);
        let results = Vec::from_iter(results.filter(|((_, value), _)| value.rows == Rows::All));
        let same = |other: &Results, row: usize, other_row: usize, on| {
            let bits = |results: &Results, value: Value, row| {
                bytemuck::cast_slice::<_, u32>(results.row(value, row)).to_vec()
            };
            let differing = results
                .iter()
                .find(|((_, value), _)| bits(&together, *value, row) != bits(other, *value, other_row));
            differing
                .map_or(Ok(()), |((what, _), _)| Err(Mismatch::NotRepeatable { what: what.clone(), row, on }))
        };
        let again = run(stage.bucket, &self.step, self.inputs.clone())?;
        (0..rows.len()).try_for_each(|row| same(&again, row, row, "the run"))?;

        let firsts =
            [Phase::Prefill, Phase::Decode].map(|phase| rows.iter().position(|row| row.phase == phase));
        // A row that looks ahead needs its neighbours.
        let can_be_alone = |&row: &usize| rows.len() > 1 && rows[row].visible == rows[row].position + 1;
        let mut steady = Ok(());
        for row in firsts.into_iter().flatten().filter(can_be_alone) {
            let step = self.step.part(row..row + 1);
            let bucket = Bucket {
                prefill_rows: step.count(Phase::Prefill),
                decode_rows: step.count(Phase::Decode),
                output_rows: 1,
                ..stage.bucket
            };
            let mut inputs = Results::default();
            stage.inputs.iter().for_each(|&value| inputs.insert(value, self.inputs.row(value, row).to_vec()));
            let alone = run(bucket, &step, inputs)?;
            for ((what, value), tolerance) in &results {
                let (together, alone) = (together.row(*value, row), alone.row(*value, 0));
                if let Some(column) = worst(together, alone, tolerance.gross(), true) {
                    let (together, alone) = (together[column], alone[column]);
                    return Err(Mismatch::NotBatchInvariant {
                        what: what.clone(),
                        row,
                        column,
                        together,
                        alone,
                    });
                }
            }
            steady = steady.and(same(&alone, row, 0, NEIGHBOURS));
        }
        steady
    }
}
