//! The embedding fixture, and what sentence-transformers computes for it.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::{EXACT, copy_fixture, distance, fixture, read_json};

/// A folder with last-token pooling and normalisation, and without an LM head. `.gguf` after it names the same as a GGUF.
pub const MODEL: &str = "qwen3-embedding";

/// One of `texts` and `tokens`, or the vectors `last`, `shortened`, `mean` and `cls`. The last two are not normalised.
pub fn recorded(name: &str) -> Value {
    read_json(&fixture("qwen3-embedding.expected.json"))[name].take()
}

pub fn texts() -> Vec<String> {
    serde_json::from_value(recorded("texts")).unwrap()
}

#[track_caller]
pub fn assert_close(found: &[Vec<f32>], name: &str) {
    let expected: Vec<Vec<f32>> = serde_json::from_value(recorded(name)).unwrap();
    assert_eq!(found.len(), expected.len());
    let worst = distance(&found.concat(), &expected.concat());
    assert!(worst < EXACT, "{name} is off by {worst}");
}

/// Copies the fixture, with this pooling config and without normalisation. Its modules have their older class names.
pub fn copy_with_pooling(folder: &Path, config: &Value) {
    copy_fixture(MODEL, folder);
    let modules = json!([
        { "path": "", "type": "sentence_transformers.models.Transformer" },
        { "path": "1_Pooling", "type": "sentence_transformers.models.Pooling" },
    ]);
    fs::write(folder.join("modules.json"), modules.to_string()).unwrap();
    fs::write(folder.join("1_Pooling/config.json"), config.to_string()).unwrap();
}
