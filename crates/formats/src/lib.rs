//! Reads model files (GGUF and safetensors), and dequantizes the weight formats inside them.
//!
//! Start at [`Checkpoint`]. Invariant: no model and no device, and no header is trusted: every length
//! is checked against the file before anything is allocated or sliced.

mod byte_level;
mod bytes;
mod checkpoint;
mod codebooks;
mod decode;
mod encode;
mod error;
mod file;
mod format;
#[cfg(feature = "fs")]
mod fs;
pub mod gguf;
mod metadata;
mod npy;
mod random;
mod random_tensor;
pub mod safetensors;
mod table;
mod tensor;
mod text;

pub use byte_level::byte_level_alphabet;
pub use bytes::Bytes;
pub use checkpoint::{Checkpoint, Container, EMBEDDING_SIDECARS, NATIVE_TOKENIZERS, SIDECARS, holds_header};
pub use codebooks::IQ2_XXS as IQ2_XXS_GRID;
pub use decode::{Codes, Decoder, TILE, f16_to_f32};
pub use error::{Error, ModelPart, Result};
pub use file::ModelFile;
pub use format::{Format, Scale, Scaling};
#[cfg(feature = "fs")]
pub use fs::{drafters_in, is_downloaded_blob, names_a_drafter, names_an_imatrix, read_text, split_name};
pub use metadata::{FromMetadata, Metadata};
pub use npy::read_npy_header;
pub use random::Rng;
pub use table::Table;
pub use tensor::{Entry, Tensor};
pub use text::decode_text;
