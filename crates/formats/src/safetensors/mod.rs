//! Safetensors shards. They store a quantised matrix apart from its scales and biases; here those are one tensor.

mod join;
mod read;
mod write;

pub(crate) use join::SUPPORTED;
#[cfg(feature = "fs")]
pub(crate) use read::recognise;
pub(crate) use read::{holds_header, read};
pub use write::{Convention, header};
