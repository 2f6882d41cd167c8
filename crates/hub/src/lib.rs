//! Finds a model by its Hugging Face name, and downloads it into the cache that all Hugging Face tools share.
//!
//! Start at [`Hub`], which takes a [`Repo`]. Invariant: it prints nothing and asks nothing. Progress, and the question
//! before a large download, go to the caller's [`Observer`].
//!
//! # Why not `hf-hub`
//!
//! A model is up to hundreds of gigabytes, so a download must resume, and must be checked. Over plain HTTP, `hf-hub` 1.0.0
//! does neither: it truncates `HASH.incomplete` and asks for the whole file again, and renames the result without hashing
//! it. Its other path, the Xet protocol, is one that this crate lacks. `hf-hub` also always depends on `hf-xet`, `reqwest`
//! and `tokio`, where this crate makes blocking calls with `ureq`.

mod cache;
mod client;
mod env;
mod error;
mod hub;
mod observer;
mod repo;
mod transfer;

pub use error::{Error, Result};
pub use hub::Hub;
pub use observer::{Event, Observer, Task};
pub use repo::Repo;
