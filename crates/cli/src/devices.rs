use anyhow::Result;
use minke_graph::{DeviceKind, Error};

use super::terminal;

/// Fails where there is no adapter, so that scripts can ask.
pub fn run() -> Result<()> {
    let adapters = pollster::block_on(minke_gpu::adapters());
    for (index, adapter) in adapters.iter().enumerate() {
        let kind = if adapter.kind() == DeviceKind::Hardware { "hardware" } else { "software" };
        terminal::print(&format!("{index}: {}, {kind} {}\n", adapter.name(), adapter.driver()))?;
    }
    if adapters.is_empty() { Err(Error::NoAdapter.into()) } else { Ok(()) }
}
