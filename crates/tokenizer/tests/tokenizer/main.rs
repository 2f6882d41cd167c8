//! Tokenizers of the fixtures, against the `tokenizers` crate and each other.

mod families;
mod model_files;
mod text;
