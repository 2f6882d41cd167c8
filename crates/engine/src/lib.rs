//! The one step loop: a queue of sequences, their cache pages, the prefix cache, sampling and drafts.
//!
//! Start at [`Engine`]. Token ids go in and come out. Invariant: no text, no I/O and no particular device, and what a
//! sequence computes depends on no other sequence.

mod admission;
mod advance;
mod answer;
mod draft;
mod engine;
mod error;
mod generation;
mod limits;
mod loop_guard;
mod memory;
mod prefix;
mod programs;
mod request;
mod sampler;
mod scheduler;
mod sequence;
mod settings;
mod vision;
mod wanted;

pub use draft::{Draft, Drafter, Guess, Learned, Lookup, Passes};
pub use engine::{Engine, QUICKLY_HASHED_BYTES, Stats};
pub use error::{Error, Result};
pub use generation::{Dry, Generation, Penalties, Xtc};
pub use limits::PAGE_TOKENS;
pub use memory::{Keep, MemoryPlan, Plan, Planner, Room, Wishes};
pub use prefix::{CacheSalt, Store, WeightsKey};
pub use request::{Choice, Event, Finish, Guide, Logprobs, Request, SequenceId, Token, Want};
pub use settings::{MAX_CHUNK, MAX_SEQUENCES, Reuse, Settings, WakeLock};
pub use vision::Pictured;
