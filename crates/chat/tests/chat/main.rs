//! Parsing answers and constraining them, with a real tokenizer.

mod dsml;
mod schemas;
mod text;
