//! Guard values (canaries) around every scratch slot, inside its binding: lavapipe hides an out-of-bounds access that leaves
//! the binding, where Metal would corrupt memory. A stray read turns a result into NaN, and a stray write is found here.

use minke_graph::{Result, Step};

use crate::device::Device;
use crate::plan::Plan;

/// Words of guard values on each side of a scratch slot.
pub(crate) const MARGIN: usize = 1024;
/// How the error starts when a kernel has written outside its rows.
pub const OVERRUN: &str = "a kernel wrote";
/// The guard byte. Four of them are an F32 NaN.
const GUARD: u8 = 0xff;

/// Fills every scratch slot with guard values.
pub(crate) fn set(device: &Device, plan: &Plan) {
    for slot in &plan.slots {
        device.queue.write_buffer(&slot.buffer, 0, &vec![GUARD; slot.bytes as usize]);
    }
}

/// Fails if a kernel wrote to a margin, or to a row that the bucket has room for but the step lacks.
pub(crate) async fn check(device: &mut Device, plan: &Plan, step: &Step) -> Result<()> {
    let margin = 4 * plan.margin;
    for (index, slot) in plan.slots.iter().enumerate() {
        let bytes = device.download(&[(&slot.buffer, 0..slot.bytes)]).await?;
        let values = plan.stage.nodes().flat_map(|node| &node.results).chain(&plan.stage.inputs);
        let live = values
            .filter(|value| plan.memory.slot(**value) == index)
            .map(|value| 4 * step.live(value.rows) * value.stride);
        let end = live.max().map_or(bytes.len() - margin, |live| margin + live);
        if let Some(at) = (0..margin).chain(end..bytes.len()).find(|&at| bytes[at] != GUARD) {
            return Err(device
                .failed(&format!("{OVERRUN} byte {at} of scratch slot {index}, outside {margin}..{end}")));
        }
    }
    Ok(())
}
