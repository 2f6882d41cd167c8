//! Imports run one way, and only the front ends name flags.

use std::collections::BTreeSet;

use minke_testing::{files_under, program, root};
use serde_json::Value;

use crate::common::minke;

/// Each package, and the workspace crates (without `minke-`) and confined libraries that it may depend on outside its tests.
const ALLOWED: [(&str, &str); 22] = [
    ("minke-wgsl", ""),
    ("minke-formats", "memmap2"),
    ("minke-image", "image"),
    ("minke-graph", "formats"),
    ("minke-cpu", "formats graph rayon"),
    ("minke-gpu", "formats graph wgsl ash naga objc2-metal wgpu"),
    ("minke-models", "formats graph image rayon"),
    ("minke-engine", "formats graph image models"),
    ("minke-disk", "formats engine"),
    ("minke-stream", "formats graph engine rayon"),
    ("minke-ranks", "graph mpi"),
    ("minke-tokenizer", "formats tokenizers"),
    ("minke-chat", "formats engine image tokenizer llguidance"),
    ("minke-lab", "formats graph cpu gpu wgsl naga"),
    ("minke-hub", "formats ureq"),
    ("minke-msl", "gpu lab wgpu"),
    (
        "minke-testing",
        "chat cpu disk engine formats gpu graph image lab models ranks runtime server stream tokenizer wgsl rayon",
    ),
    ("minke-runtime", "chat cpu disk engine formats gpu graph image lab models stream tokenizer"),
    ("minke-server", "chat engine formats image runtime tokenizer axum deepseek-recipe tokio"),
    (
        "minke-cli",
        "chat cpu disk engine formats gpu graph hub image lab models ranks runtime server stream tokenizer wgsl",
    ),
    ("minke-browser", "chat engine formats gpu graph models runtime"),
    ("minke", "chat cli engine graph models runtime"),
];

/// Libraries that only the packages whose rule names them may depend on.
const CONFINED: &str =
    "ash axum deepseek-recipe image llguidance memmap2 mpi naga objc2-metal rayon tokenizers tokio ureq wgpu";

/// The front ends, and the test helpers that drive them.
const MAY_NAME_FLAGS: [&str; 3] = ["minke-cli", "minke-server", "minke-testing"];

fn packages() -> Vec<Value> {
    let metadata = program(env!("CARGO")).arg("metadata").arg("--no-deps").arg("--format-version=1");
    let metadata: Value =
        serde_json::from_str(&metadata.arg("--manifest-path").arg(root().join("Cargo.toml")).stdout())
            .unwrap();
    metadata["packages"].as_array().unwrap().clone()
}

#[test]
fn crates_depend_only_on_what_they_may() {
    let packages = packages();
    let names = BTreeSet::from_iter(packages.iter().map(|package| package["name"].as_str().unwrap()));
    assert_eq!(names, BTreeSet::from(ALLOWED.map(|(name, _)| name)), "every package has a rule");
    for package in &packages {
        let (name, allowed) = ALLOWED.into_iter().find(|(name, _)| package["name"] == *name).unwrap();
        for dependency in package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|dependency| dependency["kind"] != "dev")
        {
            let dependency = dependency["name"].as_str().unwrap();
            let confined = CONFINED.split(' ').find(|&confined| confined == dependency);
            if let Some(watched) = dependency.strip_prefix("minke-").or(confined) {
                assert!(
                    allowed.split(' ').any(|allowed| allowed == watched),
                    "{name} must not depend on {dependency}"
                );
            }
        }
    }
}

#[test]
fn only_the_front_ends_name_flags() {
    let help = ["serve", "run", "synth"].map(|command| minke(&format!("{command} --help")).stdout()).concat();
    let is_in_flag = |c: char| c == '-' || c.is_ascii_alphanumeric();
    let flags = BTreeSet::from_iter(
        help.split(|c| !is_in_flag(c)).filter(|word| word.len() > 2 && word.starts_with("--")),
    );
    assert!(flags.contains("--ctx-size"));
    let mut checked = 0;
    for package in
        packages().iter().filter(|package| !MAY_NAME_FLAGS.iter().any(|name| package["name"] == *name))
    {
        let sources = std::path::Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src");
        for file in if sources.exists() { files_under(&sources) } else { Vec::new() } {
            let text = std::fs::read_to_string(&file).unwrap();
            // Cargo and compilers have `--help` and `--version` too.
            let found = text
                .split(|c| !is_in_flag(c))
                .find(|word| flags.contains(word) && !["--help", "--version"].contains(word));
            assert_eq!(found, None, "in {}", file.display());
            checked += 1;
        }
    }
    assert!(checked > 100);
}
