//! `minke devices`: lists the GPU adapters.

use anyhow::Result;
use minke_graph::{DeviceKind, Error};

use crate::terminal;

/// Fails if there is no adapter, so that a script can test for one.
pub fn run() -> Result<()> {
    let adapters = pollster::block_on(minke_gpu::adapters());
    for (index, adapter) in adapters.iter().enumerate() {
        let kind = if adapter.kind() == DeviceKind::Hardware { "hardware" } else { "software" };
        terminal::print(&format!("{index}: {}, {kind} {}\n", adapter.name(), adapter.driver()))?;
    }
    if adapters.is_empty() { Err(Error::NoAdapter.into()) } else { Ok(()) }
}
