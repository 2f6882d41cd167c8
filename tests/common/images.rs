//! A model with a vision encoder, and images to send to it.

use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use minke_testing::{fixture, synth};

pub fn image_bytes(name: &str) -> Vec<u8> {
    std::fs::read(fixture("images").join(name)).unwrap()
}

pub fn data_url(name: &str) -> String {
    format!("data:image/png;base64,{}", STANDARD.encode(image_bytes(name)))
}

/// Writes a tiny V4.1 with the fixture's vision encoder beside it, and returns the model's path.
pub fn with_vision_encoder(folder: &Path) -> PathBuf {
    fs::copy(fixture("mmproj.gguf"), folder.join("mmproj-BF16.gguf")).unwrap();
    synth(folder, "--preset v41-tiny")
}
