//! Describes a forward pass as data, and defines the interface of the backends that run one.
//!
//! A model declares its [`Resources`] (weights, KV caches, RoPE tables) once, and adds [`ops`] to a [`Builder`] for
//! each [`Bucket`] of batch sizes. The result is a [`Graph`] of submissions, which an [`Executor`] compiles on
//! [`Backend`]s and replays for each [`Step`], much as vLLM replays a CUDA graph. Invariant: no wgpu, no I/O, no
//! knowledge of any model.

mod backend;
mod builder;
mod cache;
mod counters;
mod cuts;
mod executor;
mod graph;
mod handles;
mod offload;
pub mod ops;
mod pipeline;
mod placement;
mod resources;
mod slots;
mod step;
mod storage;
mod streaming;
mod value;

pub use backend::{
    Backend, BoxFuture, DeviceInfo, DeviceKind, DeviceMemory, Error, Excess, PlanId, Result, SendOnNative,
    let_others_start,
};
pub use builder::{Builder, MAX_WORK, Projections};
pub use cache::{Cache, CacheLayout, CacheRange, Capacity};
pub use counters::Counters;
pub use executor::{Executor, Program, Results};
pub use graph::{Graph, Node, Stage, Submission};
pub use handles::{Constant, Matrix, Pairing, Rope};
pub use pipeline::{PASS_ROWS, PendingStep};
pub use placement::{Home, Placement, Pool, StreamerFactory};
pub use resources::Resources;
pub use slots::{SlotEnvelope, SlotPlan};
pub use step::{Bucket, PageTable, Phase, Precision, Readout, Row, Step};
pub use storage::{CacheType, Storage};
pub use streaming::{ExpertSlot, ExpertStreamer, STAGED, WAVE};
pub use value::{Rows, Value};
