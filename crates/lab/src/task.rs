//! What a [`Harness`](crate::Harness) is asked to do, and what it finds.

use minke_gpu::{Kernels, Options};
use minke_graph::Precision;
use minke_wgsl::Library;
use serde::{Deserialize, Serialize};

use crate::{Case, Coverage, ModelOp, Speed, Workload, cases_of};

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
    /// To fail a kernel with a [barrier hazard](minke_gpu::Kernel::barrier_hazard) on any device, and not only on Metal.
    pub rejects_hazards: bool,
}

/// What a task runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Subject {
    /// One of the kernel's cases, by name.
    Case(String),
    /// An op of a model.
    Workload(Box<Workload>),
    /// An op of the model that is being loaded.
    ModelOp(Box<ModelOp>),
}

/// What came of a task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Finding {
    /// Why it failed, if it did.
    pub fault: Option<String>,
    /// Whether that fault is reason to give the variant up: not a small error, and not the device's passing trouble.
    pub is_unfit: bool,
    /// The largest difference from the twin, as a share of its row's largest value; none if it was passed over or did not
    /// come close.
    pub error: Option<f32>,
    /// If it was timed.
    pub speed: Option<Speed>,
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

    /// The first-run check of a variant: its quick cases, and those of a model's ops that launch its kernel.
    pub fn of_first_run(kernel: &str, variant: &str, model: &[ModelOp]) -> Vec<Self> {
        let mut tasks = Vec::from_iter(Self::on_cases(kernel, variant, Coverage::Quick));
        for op in model.iter().filter(|op| op.launches(kernel)) {
            tasks.push(Self::new(kernel, variant, Subject::ModelOp(Box::new(op.clone()))));
        }
        tasks
    }

    /// What its verdict is kept under. All cases share one, and each op of a model has its own.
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

    /// What it is checked on.
    pub fn case(&self) -> Case {
        match &self.subject {
            // A workload is checked as it is timed.
            Subject::Workload(workload) => workload.checked(&self.kernel).at(Precision::Fast),
            Subject::ModelOp(op) => op.case(&self.kernel),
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
            Self::ModelOp(op) => op.fmt(f),
        }
    }
}
