//! Rendering prompts, parsing answers and constraining them, with a real tokenizer.

mod calls;
mod dsml;
mod model;
mod schemas;
mod templates;
mod text;
