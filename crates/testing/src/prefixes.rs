//! An engine with a prefix cache on disk.

use std::path::Path;

use minke_engine::{Engine, Reuse};

use crate::{Device, engine, on_disk, settings};

pub fn load_with_disk_cache(model: &Path, device: &Device, folder: &Path, reuse: Reuse) -> Engine {
    on_disk(engine(model, [device.open()], &settings(|s| s.reuse = reuse)), folder)
}
