//! Measures a device's peak memory bandwidth and F32 throughput, the two ceilings of the roofline model.

use std::time::{Duration, Instant};

use minke_graph::Result;
use minke_wgsl::{Define, Library, Variant};

use crate::Kernel;
use crate::device::Device;

/// Far more than any GPU's caches.
const MAX_BYTES: u64 = 1 << 30;
/// Long enough for the cost of a submission not to matter.
const LONG_ENOUGH: Duration = Duration::from_millis(60);

/// A device's measured peak rates, which no kernel can be expected to beat.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    /// Bytes read in a second.
    pub bandwidth: f64,
    /// F32 operations in a second; a multiply-add is two.
    pub flops: f64,
}

pub(crate) async fn measure(device: &mut Device) -> Result<Ceilings> {
    let bytes = MAX_BYTES.min(device.abilities.binding_bytes());
    let data = device.uncounted_buffer("probe", bytes, wgpu::BufferUsages::STORAGE)?;
    let reading = probe("bandwidth", device.abilities.software);
    let multiplying = probe("arithmetic", device.abilities.software);
    let steps = |kernel: &Kernel| kernel.number("THREADS") * kernel.number("STEPS");
    // In each step, a thread reads one vector of 16 bytes, or does 16 multiply-adds.
    let group_bytes = 16 * steps(&reading);
    let group_flops = 32 * steps(&multiplying);
    let reading_groups = bytes as usize / group_bytes;
    let multiplying_groups = if device.abilities.software { 64 } else { 8192 };
    Ok(Ceilings {
        bandwidth: group_bytes as f64 * groups_a_second(device, &reading, &data, reading_groups).await?,
        flops: group_flops as f64 * groups_a_second(device, &multiplying, &data, multiplying_groups).await?,
    })
}

fn probe(name: &str, software: bool) -> Kernel {
    let variant = Variant { file: format!("probes/{name}.wgsl"), ..Variant::default() };
    let shader = Library::embedded()
        .expand(&variant, &[("SOFTWARE".to_owned(), Define::Number(software.into()))].into())
        .expect("a probe expands");
    Kernel::reflect(name, String::new(), shader, false).expect("a probe parses")
}

/// Workgroups completed in a second: the best of four submissions that last at least [`LONG_ENOUGH`].
async fn groups_a_second(
    device: &mut Device,
    kernel: &Kernel,
    data: &wgpu::Buffer,
    groups: usize,
) -> Result<f64> {
    let pipeline = device.pipeline(kernel, false).map_err(|failure| device.error_of(failure))?;
    let bindings = device
        .bind_group(&pipeline, &[wgpu::BindGroupEntry { binding: 0, resource: data.as_entire_binding() }]);
    let mut repeats = 1;
    let mut rates = Vec::new();
    while rates.len() < 4 {
        let start = Instant::now();
        let mut encoder = device.encoder("probe");
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline.raw);
        pass.set_bind_group(0, &bindings, &[]);
        for _ in 0..repeats {
            pass.dispatch_workgroups(groups as u32, 1, 1);
        }
        drop(pass);
        device.queue.submit([encoder.finish()]);
        device.flush().await?;
        match start.elapsed() {
            time if time < LONG_ENOUGH && repeats < 4096 => repeats *= 2,
            time => rates.push((repeats * groups) as f64 / time.as_secs_f64()),
        }
    }
    Ok(rates.into_iter().fold(0.0, f64::max))
}
