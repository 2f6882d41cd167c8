//! Tokenizers of the fixtures, against the `tokenizers` crate and each other.

mod model_files;
mod text;
