//! What a [`Harness`](crate::Harness) is asked to do, and what it finds.

use minke_gpu::{Kernels, Options};
use minke_graph::Precision;
use minke_wgsl::Library;
use serde::{Deserialize, Serialize};

use crate::{Case, Coverage, ModelOp, Speed, Workload, cases_of};

/// One check of one kernel variant. It is serializable, so that a child process can run it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The kernel's name.
    pub kernel: String,
    /// The variant, written as a pin: its name and any defines, as in `baseline,THREADS=64`.
    pub variant: String,
    /// The case or op that the variant is checked on.
    pub subject: Subject,
    /// If set, a workload is also timed, and compared with this built-in variant.
    pub against: Option<String>,
    /// Whether to skip the task if the kernel's expanded source equals the built-in one.
    pub only_if_edited: bool,
    /// Whether a [barrier hazard](minke_gpu::Kernel::barrier_hazard) fails the kernel on any device, and not only on Metal.
    pub rejects_hazards: bool,
}

/// What a task runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Subject {
    /// One of the kernel's cases, by name.
    Case(String),
    /// An op at a model's real shapes, which can be timed.
    Workload(Box<Workload>),
    /// An op of the model that is being loaded, shrunk for the first-run check.
    ModelOp(Box<ModelOp>),
}

/// The outcome of a task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Finding {
    /// Why the task failed, if it did.
    pub fault: Option<String>,
    /// Whether the fault disqualifies the variant. A small numerical error does not, nor does a transient device error.
    pub is_unfit: bool,
    /// The largest difference from the reference implementation, as a fraction of its row's largest magnitude. `None` if the task
    /// was skipped, or the variant did not come close.
    pub error: Option<f32>,
    /// The timing, if the task asked for one.
    pub speed: Option<Speed>,
}

impl Task {
    /// The tasks that check a variant on its kernel's cases.
    pub fn on_cases(kernel: &str, variant: &str, coverage: Coverage) -> impl Iterator<Item = Self> {
        cases_of(kernel, coverage)
            .into_iter()
            .map(|case| Self::new(kernel, variant, Subject::Case(case.name().to_owned())))
    }

    /// The tasks that check a variant on each workload that launches its kernel.
    pub fn on_workloads(kernel: &str, variant: &str, workloads: &[Workload]) -> impl Iterator<Item = Self> {
        workloads
            .iter()
            .filter(|workload| workload.launches(kernel))
            .map(|workload| Self::new(kernel, variant, Subject::Workload(Box::new(workload.clone()))))
    }

    /// The first-run check of a variant: its quick cases, and those of a model's ops that launch its kernel.
    pub fn of_first_run(kernel: &str, variant: &str, model: &[ModelOp]) -> Vec<Self> {
        let mut tasks = Vec::from_iter(Self::on_cases(kernel, variant, Coverage::Quick));
        for op in model.iter().filter(|op| op.launches(kernel)) {
            tasks.push(Self::new(kernel, variant, Subject::ModelOp(Box::new(op.clone()))));
        }
        tasks
    }

    /// The key of the task's verdict in the device record. All cases share one key, and each op of a model has its own.
    pub(crate) fn verdict_key(&self) -> String {
        match &self.subject {
            Subject::ModelOp(op) => format!("{}={} on {op:?}", self.kernel, self.variant),
            _ => format!("{}={}", self.kernel, self.variant),
        }
    }

    fn new(kernel: &str, variant: &str, subject: Subject) -> Self {
        Self {
            kernel: kernel.to_owned(),
            variant: variant.to_owned(),
            subject,
            against: None,
            only_if_edited: false,
            rejects_hazards: false,
        }
    }

    /// The case that the task runs.
    pub fn case(&self) -> Case {
        match &self.subject {
            // A workload is checked at the precision at which it is timed.
            Subject::Workload(workload) => workload.checked(&self.kernel).at(Precision::Fast),
            Subject::ModelOp(op) => op.case(&self.kernel),
            Subject::Case(name) => cases_of(&self.kernel, Coverage::Formats)
                .into_iter()
                .find(|case| case.name() == name)
                .expect("the kernel has this case"),
        }
    }

    /// Backend options that pin the task's kernel to `variant`. All other kernels run their baselines, since a fault of theirs
    /// would be blamed on this variant.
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
            Self::ModelOp(op) => op.fmt(f),
        }
    }
}
