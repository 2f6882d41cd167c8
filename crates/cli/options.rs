use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use minke_engine::{Keep, Settings, Wishes};

use crate::opening::Opened;
use crate::{CacheType, Result, Reuse};

/// Where and how a model runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What computes.
    pub backend: Backend,
    /// An adapter's number or part of its name, or several numbers with commas between, which share the layers. Naming any
    /// chooses wgpu over [`Backend::Auto`].
    pub device: Option<String>,
    /// The first layer of each device after the first. By default layers are shared out by the devices' memory.
    pub split_at: Vec<usize>,
    /// Where routed experts are kept.
    pub experts: Experts,
    /// Bytes of routed experts that the devices hold, while the rest are on disk or on the CPU.
    pub expert_cache: Option<u64>,
    /// Which of the WGSL kernels' variants run.
    pub kernels: Kernels,
    /// How much is rounded.
    pub precision: Precision,
    /// How keys and values are stored, in place of what the precision implies.
    pub cache_type: Option<CacheType>,
    /// Tokens in prompt and answer together. By default the most that fits, up to the model's limit.
    pub context: Option<usize>,
    /// Prompt tokens in a step. It changes speed and memory, never results.
    pub chunk: usize,
    /// What guesses tokens ahead. It changes speed and memory, never results.
    pub draft: Draft,
    /// Bytes that weights, scratch, cache and headroom may take together on each device. By default the device's budget.
    pub memory: Option<u64>,
    /// Copies weights to a GPU even where it could read the mapped file.
    pub copy_weights: bool,
    /// Which cached prefixes a prompt may start from.
    pub cache_reuse: Reuse,
    /// The most bytes of memory for the checkpoints of cached prefixes.
    pub cache_ram: u64,
    /// A folder in which prefixes, and how often streamed experts are used, outlive the process. By default there is none.
    pub cache_dir: Option<PathBuf>,
    /// The most bytes in that folder.
    pub cache_disk: u64,
    /// How long a prefix stays in that folder after its last use: a week by default, and with `None` until the cap evicts it.
    pub cache_ttl: Option<Duration>,
    /// A folder for what is known of each GPU. With one, kernels are checked on their first run, and a tuning is used.
    pub state_dir: Option<PathBuf>,
    pub(crate) lab: Lab,
    /// Gives the devices of the other ranks, if there are any.
    pub(crate) ranks: fn() -> Result<Vec<Opened>>,
}

/// For work on kernels.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lab {
    pub pins: minke_gpu::Pins,
    /// A folder of WGSL to watch, and how long a check of it may take.
    pub shaders: Option<(PathBuf, Duration)>,
    pub probe: Option<mpsc::Sender<minke_gpu::StepTimes>>,
    pub first_run: Option<Checker>,
}

/// Runs checks on a device in another process, which a driver's crash does not take further. Returns whether it has found
/// a variant unfit.
pub(crate) type Checker = fn(&Option<String>, Vec<minke_lab::Task>, &mut minke_lab::Record) -> bool;

/// How much is rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Precision {
    /// Keys and values are cached in F16, and a GPU may multiply prompts in it
    #[default]
    Fast,
    /// F32 throughout
    Exact,
    /// As fast, and on the CPU the inputs of quantised matrices are rounded to 8 bits, as in llama.cpp
    Int8,
}

/// What guesses tokens ahead, so that one step can give several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Draft {
    /// The DSpark or MTP in the model's files or beside them, if the memory plan has room, and else lookup.
    #[default]
    Auto,
    /// Earlier text that had the same ending. It needs no weights.
    Lookup,
    /// The DSpark or MTP in this GGUF or folder.
    File(PathBuf),
    /// Nothing.
    Off,
}

/// Where routed experts are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Experts {
    /// The first of the others that has room
    #[default]
    Auto,
    /// With their layers
    Device,
    /// In the system's memory, where the CPU runs them; auto does this only beside a GPU that has memory of its own
    Cpu,
    /// In the model's files, from which they are read as they are needed
    Disk,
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

impl Kernels {
    pub(crate) fn choice(self) -> minke_gpu::Kernels {
        match self {
            Self::Auto => minke_gpu::Kernels::Auto,
            Self::Hardware => minke_gpu::Kernels::Hardware,
            Self::Baseline => minke_gpu::Kernels::Named("baseline".to_owned()),
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        let Settings { context, chunk, reuse, checkpoint_bytes, .. } = Settings::default();
        Self {
            backend: Backend::Auto,
            device: None,
            split_at: Vec::new(),
            experts: Experts::Auto,
            expert_cache: None,
            kernels: Kernels::Auto,
            precision: Precision::Fast,
            cache_type: None,
            context,
            chunk,
            draft: Draft::Auto,
            memory: None,
            copy_weights: false,
            cache_reuse: reuse,
            cache_ram: checkpoint_bytes,
            cache_dir: None,
            cache_disk: 20_000_000_000,
            cache_ttl: Some(Duration::from_secs(7 * 24 * 3600)),
            state_dir: None,
            lab: Lab::default(),
            ranks: || Ok(Vec::new()),
        }
    }
}

impl Options {
    /// The adapters that `device` names. `None` stands for the best.
    pub(crate) fn adapters(&self) -> Vec<Option<String>> {
        adapters_in(self.device.as_deref())
    }

    /// The cache on disk, unless it is off.
    pub(crate) fn disk(&self) -> Option<minke_disk::Config> {
        let parent = self.cache_dir.clone().filter(|_| self.cache_disk > 0)?;
        Some(minke_disk::Config { parent, cap: self.cache_disk, ttl: self.cache_ttl })
    }

    pub(crate) fn wishes(&self) -> Wishes {
        let experts = match self.experts {
            Experts::Auto => Keep::Anywhere,
            Experts::Device => Keep::OnDevice,
            Experts::Cpu => Keep::OnHost,
            Experts::Disk => Keep::OnDisk,
        };
        Wishes { experts, expert_bytes: self.expert_cache, cuts: self.split_at.clone() }
    }

    /// For generating one answer at a time.
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        (settings.context, settings.chunk, settings.prompt_logits) = (self.context, self.chunk, 0);
        (settings.reuse, settings.checkpoint_bytes) = (self.cache_reuse, self.cache_ram);
        settings.build = build();
        settings.drafts = self.draft != Draft::Off;
        settings.clock = Some(Instant::now);
        settings.keep_awake = Some(crate::host::keep_awake);
        (settings.precision, settings.cache_type) = match self.precision {
            Precision::Fast => (minke_graph::Precision::Fast, CacheType::F16),
            Precision::Exact => (minke_graph::Precision::Exact, CacheType::F32),
            Precision::Int8 => (minke_graph::Precision::Int8, CacheType::F16),
        };
        settings.cache_type = self.cache_type.unwrap_or(settings.cache_type);
        settings
    }
}

/// The version, and the size and time of the program's file: builds from git have one version, and may compute differently.
fn build() -> String {
    let program = std::env::current_exe().and_then(std::fs::metadata).ok();
    format!("{} {:?}", env!("CARGO_PKG_VERSION"), program.map(|file| (file.len(), file.modified().ok())))
}

/// An adapter's name may have a comma too, so only numbers make a list.
pub(crate) fn adapters_in(device: Option<&str>) -> Vec<Option<String>> {
    let parts = Vec::from_iter(device.unwrap_or_default().split(',').map(|part| part.trim().to_owned()));
    let is_list = parts.iter().all(|part| part.parse::<usize>().is_ok());
    if is_list { parts.into_iter().map(Some).collect() } else { vec![device.map(str::to_owned)] }
}
