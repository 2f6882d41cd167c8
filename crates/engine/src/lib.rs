//! The one step loop: sequences, cache pages, scheduling and sampling.
//!
//! Start at [`Engine`]. Token ids go in and come out. Invariant: no text and no particular device, and a sequence
//! changes only once its step has succeeded.

mod engine;
mod error;
mod limits;
mod memory;
mod pages;
mod request;
mod sampler;
mod scheduler;
mod sequence;
mod snapshot;

pub use engine::{Engine, SequenceId};
pub use error::{Error, Result};
pub use limits::{MAX_CHUNK, Settings};
pub use memory::{MemoryPlan, Planner};
pub use request::{Event, Finish, Generation, Token, Want};
pub use sampler::check_sampling;
pub use snapshot::Snapshot;
