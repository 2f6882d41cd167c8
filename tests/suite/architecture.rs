//! Imports run one way.

use std::fs;

use crate::support::root;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]): crates_know_only_what_they_may);
}

/// Each crate's folder, and the workspace crates and confined libraries that it may depend on.
const ALLOWED: [(&str, &str); 16] = [
    ("wgsl", ""),
    ("crates/formats", "memmap2"),
    ("crates/image", "image"),
    ("crates/graph", "minke-formats"),
    ("crates/cpu", "minke-formats minke-graph rayon"),
    ("crates/gpu", "minke-formats minke-graph minke-wgsl ash naga objc2-metal wgpu"),
    ("crates/models", "minke-formats minke-graph minke-image rayon"),
    ("crates/engine", "minke-formats minke-graph minke-image minke-models"),
    ("crates/disk", "minke-formats minke-engine"),
    ("crates/stream", "minke-formats minke-graph minke-engine rayon"),
    ("crates/ranks", "minke-graph mpi"),
    ("crates/tokenizer", "minke-formats tokenizers"),
    ("crates/chat", "minke-formats minke-engine minke-image minke-tokenizer llguidance"),
    (
        "crates/server",
        "minke-chat minke-engine minke-formats minke-image minke-tokenizer axum deepseek-recipe tokio",
    ),
    ("crates/lab", "minke-formats minke-graph minke-cpu minke-gpu minke-wgsl naga"),
    ("crates/msl", "minke-gpu minke-lab wgpu"),
];
const CONFINED: [&str; 14] = [
    "ash",
    "axum",
    "deepseek-recipe",
    "image",
    "llguidance",
    "memmap2",
    "mpi",
    "naga",
    "objc2-metal",
    "rayon",
    "tokenizers",
    "tokio",
    "ureq",
    "wgpu",
];

fn crates_know_only_what_they_may() {
    let members = fs::read_dir(root().join("crates"))
        .unwrap()
        .filter(|entry| entry.as_ref().unwrap().path().join("Cargo.toml").exists());
    assert_eq!(members.count() + 1, ALLOWED.len(), "a crate has no rule");
    for (folder, allowed) in ALLOWED {
        let manifest = fs::read_to_string(root().join(folder).join("Cargo.toml")).unwrap();
        for name in manifest.lines().filter_map(|line| line.split(['.', ' ']).next()) {
            let watched = name.starts_with("minke") || CONFINED.contains(&name);
            assert!(
                !watched || allowed.split(' ').any(|allowed| allowed == name),
                "{folder} must not depend on {name}"
            );
        }
    }
}
