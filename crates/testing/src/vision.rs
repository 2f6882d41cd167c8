//! Images, and engines with a vision encoder.

use std::fs;
use std::path::Path;

use minke_engine::{Engine, Settings};
use minke_image::{Geometry, Image};

use crate::{Device, engine_with_vision, fixture, settings};

/// The geometry of V4.1's vision encoder.
pub const V41_GEOMETRY: Geometry = Geometry { patch: 14, merge: 3, max_tokens: 1024, min_pixels: 544 * 544 };

/// The geometry of the fixture's vision encoder.
pub const TINY_GEOMETRY: Geometry = Geometry { patch: 4, merge: 2, max_tokens: 1024, min_pixels: 900 };

pub fn read_image(path: &Path, geometry: Geometry) -> Image {
    Image::read(fs::read(path).unwrap(), geometry).unwrap()
}

pub fn load_with_vision(model: &Path, device: &Device, adjust: impl FnOnce(&mut Settings)) -> Engine {
    engine_with_vision(model, Some(&fixture("mmproj.gguf")), [device.open()], &settings(adjust))
}
