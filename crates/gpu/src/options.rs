/// How to run on an adapter.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Which variant of each kernel runs.
    pub kernels: Kernels,
    /// Asks the adapter for WebGPU's default limits and no optional feature.
    pub default_limits: bool,
    /// Copies weights even where the mapped file could be imported.
    pub copy_weights: bool,
    /// For tests.
    pub stress: Stress,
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
    /// Shows zeros in place of an imported file, as a faulty driver might.
    pub blank_imports: bool,
    /// Silently drops the step submission with this number, counted from 0, as a failed Metal command buffer does.
    pub lose_submission: Option<u64>,
    /// Destroys the device before the step submission with this number.
    pub lose_device: Option<u64>,
}
