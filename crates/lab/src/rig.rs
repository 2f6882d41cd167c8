//! One open device, on which variants are checked and timed.

use std::convert::identity;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use minke_gpu::{Adapter, Ceilings, Gpu, Kernels, Options, StepTimes};
use minke_graph::{Backend, Class, DeviceKind, Executor, Precision, Program};
use minke_wgsl::Library;
use pollster::block_on;
use serde::{Deserialize, Serialize};

use crate::cases::HALVES;
use crate::compare::Tolerance;
use crate::setup::{Prepared, Weights};
use crate::workload::timed_class;
use crate::{Case, Coverage, Mismatch, Workload, cases_of};

/// For all the timed runs of a task, of which there are always a few.
const TIME: Duration = Duration::from_millis(400);
const RUNS: std::ops::Range<usize> = 5..60;

/// A variant, and what it is to be tried on. It can be sent to another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The kernel's name.
    pub kernel: String,
    /// The variant, as a pin is written.
    pub variant: String,
    /// What it runs.
    pub subject: Subject,
    /// To time it too, for a workload: the built-in variant that it is compared with.
    pub against: Option<String>,
    /// To pass it over if its source is the one that is built in.
    pub only_if_edited: bool,
}

/// What a task runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Subject {
    /// One of the kernel's cases, by name.
    Case(String),
    /// An op of a model.
    Workload(Box<Workload>),
}

/// What came of a task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Finding {
    /// Why it failed, if it did.
    pub fault: Option<String>,
    /// Whether that fault is reason to give the variant up: not a small error, and not the device's passing trouble.
    pub is_unfit: bool,
    /// The largest difference from the twin, as a share of its row's largest value; none if it was passed over.
    pub error: Option<f32>,
    /// If it was timed.
    pub speed: Option<Speed>,
}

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

impl Task {
    /// Checks a variant on its kernel's cases.
    pub fn on_cases(kernel: &str, variant: &str, coverage: Coverage) -> impl Iterator<Item = Self> {
        cases_of(kernel, coverage)
            .into_iter()
            .map(|case| Self::new(kernel, variant, Subject::Case(case.name().to_owned())))
    }

    /// Checks it on those workloads that launch its kernel.
    pub fn on_workloads(kernel: &str, variant: &str, workloads: &[Workload]) -> impl Iterator<Item = Self> {
        workloads
            .iter()
            .filter(|own| own.launches(kernel))
            .map(|own| Self::new(kernel, variant, Subject::Workload(Box::new(own.clone()))))
    }

    fn new(kernel: &str, variant: &str, subject: Subject) -> Self {
        Self {
            kernel: kernel.to_owned(),
            variant: variant.to_owned(),
            subject,
            against: None,
            only_if_edited: false,
        }
    }

    /// What it is checked on.
    pub fn case(&self) -> Case {
        match &self.subject {
            Subject::Workload(workload) => workload.checked(&self.kernel),
            Subject::Case(name) => cases_of(&self.kernel, Coverage::Formats)
                .into_iter()
                .find(|case| case.name() == name)
                .expect("the kernel has this case"),
        }
    }

    /// With this variant of its kernel from a library, and the baselines of all others, whose faults would be taken for its own.
    pub fn options(&self, variant: &str, library: &Library) -> Options {
        let pins = variant.parse().into_iter().map(|pin| (self.kernel.clone(), pin)).collect();
        Options {
            kernels: Kernels::Named("baseline".to_owned()),
            pins,
            library: library.clone(),
            every_feature: true,
            ..Options::default()
        }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Case(name) => name.fmt(f),
            Self::Workload(workload) => workload.to_string().fmt(f),
        }
    }
}

/// As in a [`Finding`]: its cause, and whether it makes the variant unfit.
type Fault = (String, bool);

fn passing(error: minke_graph::Error) -> Fault {
    (error.cause(), false)
}

/// Runs tasks.
pub struct Rig {
    adapter: Adapter,
    /// Its siblings do the work.
    root: Gpu,
    library: Library,
}

/// A loaded case that can be timed.
struct Runner {
    executor: Executor,
    program: Program,
    times: Receiver<StepTimes>,
}

impl Rig {
    /// Tasks take their variants from `library`.
    pub fn open(adapter: &Adapter, library: Library) -> minke_graph::Result<Self> {
        let root = block_on(Gpu::open(adapter, Options { every_feature: true, ..Options::default() }))?;
        Ok(Self { adapter: adapter.clone(), root, library })
    }

    /// What the device can do at best.
    pub fn ceilings(&mut self) -> minke_graph::Result<Ceilings> {
        block_on(self.root.ceilings())
    }

    /// Checks a variant against its twin and for steadiness, and then times it if the task asks for that.
    pub fn run(&mut self, task: &Task) -> Finding {
        self.attempt(task).unwrap_or_else(|(fault, is_unfit)| Finding {
            fault: Some(fault),
            is_unfit,
            ..Finding::default()
        })
    }

    fn attempt(&mut self, task: &Task) -> Result<Finding, Fault> {
        let (mut case, options) = (task.case(), task.options(&task.variant, &self.library));
        // A workload is checked as it is timed.
        if let Subject::Workload(_) = task.subject {
            case = case.at(Precision::Fast);
        }
        let sources = |options: &Options| -> Result<String, Fault> {
            Ok(case
                .kernels(options)
                .map_err(|cause| (cause, true))?
                .iter()
                .filter(|own| own.name() == task.kernel)
                .map(|own| own.source())
                .collect())
        };
        let (own, built_in) =
            (sources(&options)?, |variant: &str| task.options(variant, &Library::embedded()));
        let is_edited = own != sources(&built_in(&task.variant))?;
        if task.only_if_edited && !is_edited {
            return Ok(Finding::default());
        }

        let mut prepared = case.prepare();
        if own.contains("enable f16") && matches!(task.subject, Subject::Workload(_)) {
            prepared.tolerances.fill(HALVES);
        }
        let error = self.check(&prepared, Options { bounds_checks: is_edited, ..options.clone() });
        let mut finding = Finding { error: Some(error?), ..Finding::default() };
        if let (Subject::Workload(workload), Some(against)) = (&task.subject, &task.against) {
            let rival = (own != sources(&built_in(against))?).then(|| built_in(against));
            finding.speed = Some(self.time(workload, &task.kernel, options, rival).map_err(passing)?);
        }
        Ok(finding)
    }

    fn backend(&mut self, options: Options) -> minke_graph::Result<Box<dyn Backend>> {
        // An earlier task may have lost the device.
        if self.root.sibling(Options::default()).is_err() {
            self.root = Self::open(&self.adapter, Library::embedded())?.root;
        }
        Ok(Box::new(self.root.sibling(options)?))
    }

    fn check(&mut self, prepared: &Prepared, options: Options) -> Result<f32, Fault> {
        let backend = self.backend(Options { stress: prepared.stress, ..options }).map_err(passing)?;
        let mut executor = prepared.load(backend).map_err(passing)?;
        let compiled = executor.compile(prepared.graph.clone());
        compiled.map_err(|error| (error.cause(), self.root.sibling(Options::default()).is_ok()))?;
        let checked = prepared
            .compare(&mut executor, true, identity)
            .and_then(|error| prepared.check_invariance(&mut executor).map(|()| error));
        checked.map_err(|mismatch| {
            let is_unfit = match &mismatch {
                Mismatch::Value { .. } => {
                    matches!(
                        prepared.compare(&mut executor, true, Tolerance::gross),
                        Err(Mismatch::Value { .. })
                    )
                }
                Mismatch::Unsteady { .. } | Mismatch::Alone { .. } => true,
                Mismatch::Device(error) => error.cause().contains(minke_gpu::OVERRUN),
            };
            (mismatch.to_string(), is_unfit)
        })
    }

    fn time(
        &mut self,
        workload: &Workload,
        kernel: &str,
        own: Options,
        rival: Option<Options>,
    ) -> minke_graph::Result<Speed> {
        let size = workload.timed_size(timed_class(kernel), self.adapter.kind());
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
        class: Class,
        precision: Precision,
    ) -> minke_graph::Result<Speed> {
        let (size, is_cpu) =
            (self.timed_size(class, backend.info().kind), backend.info().kind == DeviceKind::Cpu);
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
