use minke_engine::Settings;
use minke_graph::Precision;

/// Where and how a model runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What computes.
    pub backend: Backend,
    /// An adapter's number, or part of its name. Naming one chooses wgpu over [`Backend::Auto`].
    pub device: Option<String>,
    /// Which of the WGSL kernels' variants run.
    pub kernels: Kernels,
    /// How the cache is stored.
    pub precision: Precision,
    /// Tokens in prompt and answer together. By default the most that fits, up to the model's limit.
    pub context: Option<usize>,
    /// Prompt tokens in a step. It changes speed and memory, never results.
    pub chunk: usize,
    /// Bytes that weights, scratch, cache and headroom may take together. By default the device's budget.
    pub memory: Option<u64>,
    /// Copies weights to a GPU even where it could read the mapped file.
    pub copy_weights: bool,
}

/// What computes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Backend {
    /// A hardware GPU if there is one, else the CPU
    #[default]
    Auto,
    /// The WGSL kernels, even on a software adapter
    Wgpu,
    /// The CPU
    Cpu,
}

/// A choice among each kernel's variants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Kernels {
    /// Those that suit the adapter
    #[default]
    Auto,
    /// Those that suit a real GPU, even on a software adapter
    Hardware,
    /// Those that need no optional feature
    Baseline,
}

impl Default for Options {
    fn default() -> Self {
        let Settings { context, chunk, precision, .. } = Settings::default();
        Self {
            backend: Backend::Auto,
            device: None,
            kernels: Kernels::Auto,
            precision,
            context,
            chunk,
            memory: None,
            copy_weights: false,
        }
    }
}

impl Options {
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        (settings.context, settings.chunk, settings.precision) = (self.context, self.chunk, self.precision);
        settings
    }
}
