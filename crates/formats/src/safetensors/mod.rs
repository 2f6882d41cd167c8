//! Safetensors shards. They store a quantised matrix apart from its scales and biases; here those are one tensor.

mod join;
mod read;
mod write;

pub(crate) use join::SUPPORTED;
pub(crate) use read::{holds_header, read, recognise};
pub use write::{Convention, header};
