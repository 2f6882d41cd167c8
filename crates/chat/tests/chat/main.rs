//! Rendering prompts, parsing answers and constraining them, with a real tokenizer.

mod calls;
mod damage;
mod dsml;
mod model;
mod schemas;
mod templates;
mod text;
