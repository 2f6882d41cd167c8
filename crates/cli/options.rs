use minke_cpu::Cpu;
use minke_engine::{Engine, Settings};
use minke_gpu::{Adapter, Gpu};
use minke_graph::{DeviceKind, Precision, Resources};

use crate::Result;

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
    /// Tokens in prompt and answer together. By default the model's limit or 32,768, whichever is less.
    pub context: Option<usize>,
    /// Prompt tokens in a step. It changes speed and memory, never results.
    pub chunk: usize,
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
        Self { backend: Backend::Auto, device: None, kernels: Kernels::Auto, precision, context, chunk }
    }
}

impl Options {
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        (settings.context, settings.chunk, settings.precision) = (self.context, self.chunk, self.precision);
        settings
    }

    /// Opens the backend and loads the weights. `progress` hears of each batch of their bytes.
    pub(crate) fn engine(
        &self,
        model: minke_models::Model,
        resources: Resources,
        progress: &dyn Fn(u64),
    ) -> Result<Engine> {
        pollster::block_on(async {
            let backend = self.open_backend().await?;
            Ok(Engine::new(model, resources, vec![backend], &self.settings(), progress).await?)
        })
    }

    async fn open_backend(&self) -> Result<Box<dyn minke_graph::Backend>> {
        let adapter = match (self.backend, self.device.as_deref()) {
            (Backend::Cpu, _) => None,
            // The CPU backend is many times faster than a software adapter.
            (Backend::Auto, None) => {
                Adapter::find(None).await.ok().filter(|best| best.kind() == DeviceKind::Hardware)
            }
            (_, wanted) => Some(Adapter::find(wanted).await?),
        };
        let Some(adapter) = adapter else { return Ok(Box::new(Cpu::new())) };
        let kernels = match self.kernels {
            Kernels::Auto => minke_gpu::Kernels::Auto,
            Kernels::Hardware => minke_gpu::Kernels::Hardware,
            Kernels::Baseline => minke_gpu::Kernels::Named("baseline".to_owned()),
        };
        Ok(Box::new(Gpu::open(&adapter, minke_gpu::Options { kernels, ..Default::default() }).await?))
    }
}
