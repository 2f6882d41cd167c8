//! The interface between a graph and a device: [`Backend`], what it says about its device, and its errors.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use serde::{Deserialize, Serialize};

use crate::{CacheRange, Capacity, Counters, Resources, SlotEnvelope, Stage, Step};

/// A result whose error is about a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The future of a device's result. Backends are `async` because a browser cannot block.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

/// Why a device cannot do what was asked. The front end adds the way out, in its own terms.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("no GPU adapter was found")]
    NoAdapter,
    /// `found` lists the adapters that there are.
    #[error("no adapter matches {wanted:?}")]
    UnknownAdapter { wanted: String, found: String },
    #[error("{what} needs {needs} bytes in one binding, but {device} allows {limit}")]
    TooLarge { what: String, needs: u64, limit: u64, device: String, excess: Excess },
    #[error("{device} is out of memory")]
    OutOfMemory { device: String },
    #[error("{device} failed: {what}")]
    Failed { device: String, what: String },
    #[error("{device} cannot compile {what}")]
    Compile { device: String, what: String },
    /// A model file cannot be read.
    #[error("{0}")]
    Storage(String),
    #[error("on rank {rank}, {cause}")]
    OnRank { rank: usize, cause: Box<Error> },
    #[error("rank {rank} has ended; start the job again")]
    RankEnded { rank: usize },
}

/// What makes a buffer too large to bind.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Excess {
    /// The model's weights.
    Weights,
    /// The length of the context.
    Context,
    /// The size of a prefill chunk.
    Chunk,
    /// The rows of a step: the prefill chunk and the sequences that decode.
    Rows,
}

impl From<minke_formats::Error> for Error {
    fn from(error: minke_formats::Error) -> Self {
        Self::Storage(error.to_string())
    }
}

impl Error {
    /// What went wrong, without the device.
    pub fn cause(&self) -> String {
        match self {
            Self::Failed { what, .. } => what.clone(),
            Self::Compile { what, .. } => format!("cannot compile {what}"),
            _ => self.to_string(),
        }
    }

    /// Whether the backend must be reopened, and its weights loaded again, before it can run another step.
    pub fn is_device_lost(&self) -> bool {
        match self {
            Self::Failed { .. } | Self::OutOfMemory { .. } | Self::RankEnded { .. } => true,
            Self::OnRank { cause, .. } => cause.is_device_lost(),
            Self::NoAdapter
            | Self::UnknownAdapter { .. }
            | Self::TooLarge { .. }
            | Self::Compile { .. }
            | Self::Storage(_) => false,
        }
    }
}

/// What kind of thing a backend runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceKind {
    /// A real GPU.
    Hardware,
    /// A GPU driver that runs on the CPU.
    Software,
    /// The CPU backend.
    Cpu,
}

/// A device, as far as those above the backend need to know it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// The name that users see.
    pub name: String,
    /// Whether it is a GPU, a software driver or the CPU backend.
    pub kind: DeviceKind,
    /// The most bytes in one block of activations.
    pub max_block_bytes: u64,
    /// The most bytes in all KV pages of one [`Cache`](crate::Cache).
    pub max_pool_bytes: u64,
    /// Everything that decides the last bits of its results: the processor, the driver and the kernels.
    pub arithmetic: String,
    /// The memory that its buffers come from.
    pub memory: DeviceMemory,
    /// Something that went wrong at load and was worked around.
    pub notice: Option<String>,
}

/// The memory that a device draws on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceMemory {
    /// System memory, with no further limit.
    System,
    /// System memory, up to this many bytes.
    Shared(u64),
    /// System memory, up to Metal's recommended working set, in bytes.
    WorkingSet(u64),
    /// The device's own memory (VRAM).
    Dedicated {
        /// Bytes in all.
        total: u64,
        /// Bytes that other processes leave free, if the driver reports it.
        free: Option<u64>,
    },
}

/// Identifies a compiled stage within the backend that compiled it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanId(pub usize);

cfg_select! {
    target_arch = "wasm32" => {
        /// `Send`, except in a browser, whose GPU objects belong to one thread.
        pub trait SendOnNative {}
        impl<T> SendOnNative for T {}
    }
    _ => {
        /// `Send`, except in a browser, whose GPU objects belong to one thread.
        pub trait SendOnNative: Send {}
        impl<T: Send> SendOnNative for T {}
    }
}

/// Runs stages on one device. [`load`](Self::load) comes first, once.
pub trait Backend: SendOnNative {
    /// Describes the device.
    fn info(&self) -> &DeviceInfo;

    /// Totals of what the backend has done so far.
    fn counters(&self) -> Counters;

    /// Loads the resources that are placed on `device`. `progress` is called with the bytes of each batch of weights.
    fn load<'a>(
        &'a mut self,
        resources: &'a Arc<Resources>,
        device: usize,
        capacity: Capacity,
        progress: &'a dyn Fn(u64),
    ) -> BoxFuture<'a, ()>;

    /// Allocates scratch slots for all stages to come. Otherwise each larger stage would allocate new ones, and the
    /// outgrown ones would stay allocated.
    fn reserve(&mut self, _slots: &SlotEnvelope) -> Result<()> {
        Ok(())
    }

    /// Compiles the pipelines of these stages ahead of time, so that [`compile`](Self::compile) waits for no shader
    /// compiler. `progress` gets the number of pipelines that are done, and the number in all.
    fn precompile(&mut self, _stages: &[Stage], _progress: &dyn Fn(usize, usize)) -> Result<()> {
        Ok(())
    }

    /// Does everything for a stage that does not depend on the step.
    ///
    /// If a kernel does not compile, this and [`precompile`](Self::precompile) may replace it by another variant in all
    /// plans. [`DeviceInfo::arithmetic`] then changes.
    fn compile(&mut self, stage: &Stage) -> Result<PlanId>;

    /// Hot-reloads kernels whose source was edited, and says whether there were any. Plans and KV caches stay valid.
    fn refresh(&mut self) -> bool {
        false
    }

    /// Runs a stage for one step. Takes the step's rows of each of the stage's inputs, and returns those of its
    /// outputs. An asynchronous device [lets others start](let_others_start) before it is waited for.
    fn run<'a>(
        &'a mut self,
        plan: PlanId,
        step: &'a Step,
        inputs: &'a [&'a [f32]],
    ) -> BoxFuture<'a, Vec<Vec<f32>>>;

    /// Begins a [`run`](Self::run) in the background, if the backend can, and says whether it has. Any other method may be
    /// called before the outputs are [collected](Self::collect). Another `start` abandons them, and they must
    /// then not be collected.
    fn start(&mut self, _plan: PlanId, _step: &Step, _inputs: &[&[f32]]) -> bool {
        false
    }

    /// Waits for the outputs of the stage that was last [started](Self::start).
    fn collect(&mut self) -> BoxFuture<'_, Vec<Vec<f32>>> {
        unreachable!("this backend starts no stage in the background")
    }

    /// Reads these KV cache ranges, concatenated. The layout is the same on every backend.
    fn read_caches<'a>(&'a mut self, ranges: &'a [CacheRange]) -> BoxFuture<'a, Vec<u8>>;

    /// The reverse of [`read_caches`](Self::read_caches).
    fn write_caches<'a>(&'a mut self, ranges: &'a [CacheRange], bytes: &'a [u8]) -> BoxFuture<'a, ()>;

    /// A new backend like this one, with nothing loaded, to take its place after a failure.
    fn reopen(&self) -> BoxFuture<'_, Box<dyn Backend>>;
}

/// Yields once. Backends wait by blocking, so this is all that lets one thread keep several devices busy.
pub async fn let_others_start() {
    let mut has_yielded = false;
    let once = std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    });
    once.await;
}
