//! One open device, on which variants are checked and timed.

use std::convert::identity;

use minke_gpu::{Adapter, Ceilings, Gpu, Options};
use minke_graph::{Backend, Precision};
use minke_wgsl::Library;
use pollster::block_on;

use crate::cases::HALVES;
use crate::compare::Tolerance;
use crate::prepared::Prepared;
use crate::{Finding, Mismatch, Subject, Task};

/// As in a [`Finding`]: its cause, and whether it makes the variant unfit.
type Fault = (String, bool);

fn passing(error: minke_graph::Error) -> Fault {
    (error.cause(), false)
}

/// Runs tasks.
pub struct Rig {
    pub(crate) adapter: Adapter,
    /// Its siblings do the work.
    root: Gpu,
    library: Library,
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

    pub(crate) fn backend(&mut self, options: Options) -> minke_graph::Result<Box<dyn Backend>> {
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
}
