use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use minke_wgsl::{Library, Pin};

use crate::StepTimes;

/// By the name of its kernel.
pub type Pins = BTreeMap<String, Pin>;

/// How to run on an adapter.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Which variant of each kernel runs.
    pub kernels: Kernels,
    /// Exceptions to that. One that the device cannot run is passed over.
    pub pins: Pins,
    /// The sources.
    pub library: Library,
    /// Where later sources arrive.
    pub edits: Edits,
    /// Compiles with bounds checks, for kernels that have not proved themselves.
    pub bounds_checks: bool,
    /// Replaces a variant that does not compile by the kernel's next one, with a warning in the log.
    pub falls_back: bool,
    /// Hears how long each step and each of its dispatches took.
    pub probe: Option<mpsc::Sender<StepTimes>>,
    /// Asks for the features of every variant, and not only of those that are chosen.
    pub every_feature: bool,
    /// Asks the adapter for WebGPU's default limits and no optional feature.
    pub default_limits: bool,
    /// Copies weights even where the mapped file could be imported.
    pub copy_weights: bool,
    /// For tests.
    pub stress: Stress,
}

/// Holds the latest edit until a backend takes it, between two steps.
#[derive(Clone, Debug, Default)]
pub struct Edits(Arc<Mutex<Option<Edit>>>);

/// Sources that have been checked.
#[derive(Debug)]
pub struct Edit {
    /// In place of the backend's.
    pub library: Library,
    /// Hears whether they have taken effect, or why the old ones stay.
    pub report: fn(Result<(), String>),
}

impl Edits {
    /// Leaves an edit or takes one, and returns what was there.
    pub fn exchange(&self, edit: Option<Edit>) -> Option<Edit> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), edit)
    }
}

/// A choice among each kernel's variants. `baseline` stands in wherever the choice is not to be had.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Kernels {
    /// Those that suit the adapter.
    #[default]
    Auto,
    /// Those that suit a real GPU, even on a software adapter.
    Hardware,
    /// Those of this name.
    Named(String),
}

/// Conditions that real devices bring about rarely, on demand.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stress {
    /// Surrounds every value with NaNs, and fails a step that changes one. Slow.
    pub guards: bool,
    /// Keeps windows of weights this small.
    pub window_bytes: Option<u64>,
    /// Keeps the banks of a cache this small.
    pub bank_bytes: Option<u64>,
    /// Places weights in an order drawn from this seed.
    pub shuffle: Option<u64>,
    /// Lays weights out as a device does that imports the mapped file in pages of this size, but copies those pages.
    pub import_page: Option<usize>,
    /// Compiles a kernel for Metal even if it has a [barrier hazard](crate::Kernel::barrier_hazard).
    pub allows_barrier_hazards: bool,
    /// Shows zeros in place of an imported file, as a faulty driver might.
    pub blank_imports: bool,
    /// Has no timestamps within a pass, as on Metal.
    pub pass_timestamps: bool,
    /// Silently drops the step submission with this number, counted from 0, as a failed Metal command buffer does.
    pub lose_submission: Option<u64>,
    /// Drops only that submission's copy of the step's block.
    pub lose_block: Option<u64>,
    /// Makes it look as if the queue's writes before that submission were dropped, if there are any.
    pub lose_writes: Option<u64>,
    /// Destroys the device while it compiles this variant of this kernel, as wgpu does when a Vulkan driver's compiler fails.
    pub lose_device_compiling: Option<(&'static str, &'static str)>,
    /// Destroys the device before the step submission with this number.
    pub lose_device: Option<u64>,
}
