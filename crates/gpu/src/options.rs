use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use minke_wgsl::{Library, Pin};

use crate::{GapProbe, StepTimes};

/// Variants that are forced, by the name of their kernel.
pub type Pins = BTreeMap<String, Pin>;

/// The settings of the GPU backend.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Which variant of each kernel runs.
    pub kernels: Kernels,
    /// Overrides `kernels` for single kernels. A pin that the device cannot run is ignored.
    pub pins: Pins,
    /// The kernels' WGSL sources.
    pub library: Library,
    /// Where edited sources arrive, for hot reloading.
    pub edits: Edits,
    /// Compiles with bounds checks, for kernels that have not been checked yet. The device must have been opened with
    /// `robust_access`, since wgpu leaves the checks of buffers to a Vulkan driver that can do them.
    pub bounds_checks: bool,
    /// Opens a Vulkan device with robust buffer access, under which a stray load or store is harmless, and every load slower.
    pub robust_access: bool,
    /// Replaces a variant that does not compile by the kernel's next one, with a warning in the log. So too the variants that need
    /// F16 subnormals, on a device that flushes those.
    pub falls_back: bool,
    /// Gets the times of each step and of each of its dispatches, for profiling.
    pub probe: Option<mpsc::Sender<StepTimes>>,
    /// Gets the host's time between steps. Unlike `probe`, it changes nothing of how a step runs.
    pub gap_probe: Option<GapProbe>,
    /// Asks for the features of every variant, and not only of those that are chosen.
    pub every_feature: bool,
    /// Asks the adapter for WebGPU's default limits and no optional feature.
    pub default_limits: bool,
    /// Copies weights even where the mapped file could be imported.
    pub copy_weights: bool,
    /// Fault injection, for tests.
    pub stress: Stress,
}

/// Holds the latest edit until a backend takes it, between two steps.
#[derive(Clone, Debug, Default)]
pub struct Edits(Arc<Mutex<Option<Edit>>>);

/// Edited kernel sources that have been checked, and wait to be hot-reloaded.
#[derive(Debug)]
pub struct Edit {
    /// The sources that replace the backend's.
    pub library: Library,
    /// Is called with `Ok` once the new kernels are in effect, or with the reason why the old ones stay.
    pub report: fn(Result<(), String>),
}

impl Edits {
    /// Leaves an edit or takes one, and returns what was there.
    pub fn exchange(&self, edit: Option<Edit>) -> Option<Edit> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), edit)
    }
}

/// How each kernel's variant is selected. A kernel that has no such variant runs as `baseline`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Kernels {
    /// The variants that suit the adapter.
    #[default]
    Auto,
    /// The variants that suit a real GPU, even on a software adapter.
    Hardware,
    /// The variants of this name.
    Named(String),
}

/// Fault injection: brings about, on demand, conditions that are rare on real devices.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stress {
    /// Surrounds every value with NaNs, and fails a step that changes one. Slow.
    pub guards: bool,
    /// Limits each weight window to this many bytes.
    pub window_bytes: Option<u64>,
    /// Limits each bank of the KV cache to this many bytes.
    pub bank_bytes: Option<u64>,
    /// Cuts the experts' dispatches into submissions of this many multiply-adds.
    pub submission_work: Option<u64>,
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
    /// Drops only the copy of the parameter block in the step submission with this number.
    pub lose_block: Option<u64>,
    /// Makes it look as if the queue's writes were dropped, if there are any, before the step submission with this number.
    pub lose_writes: Option<u64>,
    /// Destroys the device while it compiles this variant of this kernel, as wgpu does when a Vulkan driver's compiler fails.
    pub lose_device_compiling: Option<(&'static str, &'static str)>,
    /// Destroys the device before the step submission with this number.
    pub lose_device: Option<u64>,
}
