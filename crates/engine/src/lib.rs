//! The step loop: continuous batching over a paged KV cache, with prefix caching, sampling and speculative decoding.
//!
//! Start at [`Engine`], whose `step` passes one batch through six parts, after vLLM's V1 engine:
//!
//! | Part | Owns | Never sees |
//! |---|---|---|
//! | `Scheduler` | The waiting and running queues: admission, chunked prefill, preemption | a tensor, a backend, `async` |
//! | `KvCacheManager` | KV pages, page tables (vLLM's block tables) and the prefix cache | a model, a backend |
//! | `Speculator` | Draft tokens, and how many of them to verify | a queue |
//! | `ModelRunner` | The devices and their compiled graphs | a queue |
//! | `Sampler` | The choice of each token, and the verification of draft tokens | a queue, a page |
//! | `Pooler` | The sums of hidden states that become embeddings | a queue, a page |
//!
//! Token ids go in and come out. Invariant: no text, no I/O and no particular device, and what a sequence computes depends
//! on no other sequence.

mod batch;
mod engine;
mod error;
mod generation;
mod image_token;
mod kv_cache;
mod limits;
mod memory;
mod pooler;
mod request;
mod runner;
mod sampler;
mod scheduler;
mod sequence;
mod settings;
mod speculator;

pub use engine::{Engine, Stats};
pub use error::{Error, Parameter, Result};
pub use generation::{Dry, Generation, Penalties, Xtc};
pub use image_token::ImageToken;
pub use kv_cache::{CacheSalt, Store, WeightsKey};
pub use limits::PAGE_TOKENS;
pub use memory::{DeviceBudget, ExpertLocation, MemoryPlan, PlacementPreferences, Plan, Planner};
pub use request::{
    Choice, Event, Finish, LogitsProcessor, Logprobs, Report, Request, SequenceId, Token, check_prompt,
};
pub use runner::{DraftRunner, QUICKLY_HASHED_BYTES};
pub use settings::{MAX_CHUNK, MAX_SEQUENCES, Reuse, Settings, WakeLock};
pub use speculator::{Draft, DraftToken, Drafter, Lookup, ModelDrafter};
