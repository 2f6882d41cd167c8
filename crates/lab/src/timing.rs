//! How long a workload takes.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use minke_gpu::{Options, StepTimes};
use minke_graph::{Backend, DeviceKind, Executor, Phase, Precision, Program};
use pollster::block_on;
use serde::{Deserialize, Serialize};

use crate::prepared::Prepared;
use crate::setup::Weights;
use crate::workload::timed_phase;
use crate::{Harness, Workload};

/// For all the timed runs of a task, of which there are always a few.
const TIME: Duration = Duration::from_millis(400);
const RUNS: std::ops::Range<usize> = 5..60;

/// The median of several runs of one op.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Speed {
    /// On the device's clock, if it has one.
    pub seconds: f64,
    /// That must be read.
    pub bytes: usize,
    /// Floating-point operations.
    pub flops: usize,
    /// Its speed over the built-in variant's, in runs that took turns; none if they are the same code.
    pub ratio: Option<f64>,
    /// Whether that ratio is on one side of 1 in three runs out of four, and by more than 3%.
    pub is_clear: bool,
}

/// A loaded case that can be timed.
struct Runner {
    executor: Executor,
    program: Program,
    times: Receiver<StepTimes>,
}

impl Harness {
    /// Times a kernel with its `own` options, in turns with any `rival` ones.
    pub(crate) fn time(
        &mut self,
        workload: &Workload,
        kernel: &str,
        own: Options,
        rival: Option<Options>,
    ) -> minke_graph::Result<Speed> {
        let size = workload.timed_size(timed_phase(kernel), self.adapter.kind());
        let prepared =
            workload.case(size).at(Precision::Fast).prepare_with(Weights::Shared(Default::default()));
        let mut runners = Vec::new();
        for options in [own].into_iter().chain(rival) {
            let (probe, times) = mpsc::channel();
            let mut executor = prepared.load(self.backend(Options { probe: Some(probe), ..options })?)?;
            let program = block_on(prepared.arm(&mut executor, prepared.graph.clone()))?;
            runners.push(Runner { executor, program, times });
        }
        let rounds = rounds(|number| {
            runners.iter_mut().map(|runner| runner.time(&prepared, number)).collect::<Result<Vec<_>, _>>()
        })?;
        let seconds = quartiles(rounds.iter().map(|round| round[0]).collect()).map_or(0.0, |all| all[1])
            / size.copies as f64;
        let ratios = quartiles(rounds.iter().filter_map(|round| Some(round.get(1)? / round[0])).collect());
        let is_clear = ratios
            .is_some_and(|[low, median, high]| (low > 1.0 || high < 1.0) && (median - 1.0).abs() > 0.03);
        let (bytes, flops) = workload.cost(size);
        Ok(Speed { seconds, bytes, flops, ratio: ratios.map(|all| all[1]), is_clear })
    }
}

impl Workload {
    /// Times it on any backend, by the host's clock. Nothing is checked.
    pub fn time_on(
        &self,
        backend: Box<dyn Backend>,
        phase: Phase,
        precision: Precision,
    ) -> minke_graph::Result<Speed> {
        let (size, is_cpu) =
            (self.timed_size(phase, backend.info().kind), backend.info().kind == DeviceKind::Cpu);
        // The CPU reads weights where they lie, so shared ones would stay in its caches.
        let weights = if is_cpu { Weights::Random } else { Weights::Shared(Default::default()) };
        let prepared = self.case(size).at(precision).prepare_with(weights);
        let mut executor = prepared.load(backend)?;
        let program = block_on(prepared.arm(&mut executor, prepared.graph.clone()))?;
        let times = rounds(|number| {
            let (inputs, start) = (prepared.inputs_with_other_experts(number), Instant::now());
            block_on(executor.run(&program, &prepared.step, inputs)).map(|_| start.elapsed().as_secs_f64())
        })?;
        let (seconds, (bytes, flops)) = (quartiles(times).map_or(0.0, |all| all[1]), self.cost(size));
        Ok(Speed { seconds: seconds / size.copies as f64, bytes, flops, ratio: None, is_clear: false })
    }
}

/// What each round gave, after one that warms up.
fn rounds<T>(mut round: impl FnMut(usize) -> minke_graph::Result<T>) -> minke_graph::Result<Vec<T>> {
    let (_, start, mut rounds) = (round(0)?, Instant::now(), Vec::new());
    while rounds.len() < RUNS.start || (rounds.len() < RUNS.end && start.elapsed() < TIME) {
        rounds.push(round(1 + rounds.len())?);
    }
    Ok(rounds)
}

fn quartiles(mut values: Vec<f64>) -> Option<[f64; 3]> {
    values.sort_by(f64::total_cmp);
    (!values.is_empty()).then(|| [1, 2, 3].map(|quarter| values[values.len() * quarter / 4]))
}

impl Runner {
    fn time(&mut self, prepared: &Prepared, round: usize) -> minke_graph::Result<f64> {
        block_on(self.executor.run(
            &self.program,
            &prepared.step,
            prepared.inputs_with_other_experts(round),
        ))?;
        let StepTimes { spans, waiting, .. } = self.times.try_recv().expect("a step has been timed");
        let busy: f64 =
            spans.iter().filter(|span| span.node.is_some()).map(|span| span.time.end - span.time.start).sum();
        Ok(if busy > 0.0 { busy } else { waiting.as_secs_f64() })
    }
}
