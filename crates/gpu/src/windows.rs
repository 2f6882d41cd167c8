//! Puts weights on the device: by importing the mapped file, or by copying from it.

use std::ops::Range;

use minke_formats::Bytes;
use minke_graph::Result;
use wgpu::BufferUsages as Usage;

use crate::Kernel;
use crate::device::{Device, Pipeline};
use crate::placement::Window;

/// Bytes in flight between the file and the device. Each batch is awaited and its file pages released, so that
/// weights are never held twice.
const STAGING: usize = 32 << 20;
/// Fills what lies between tensors. It is NaN in every float format, so a stray read shows.
pub(crate) const FILLER: u8 = 0xff;

/// The kernel through which an import is checked.
pub(crate) const SAMPLE: &str = "sample";

/// A buffer for each window. `None` if the driver declines an import, or shows other bytes than the file's.
///
/// With `blank_imports`, for tests, it does the latter.
pub(crate) async fn load(
    gpu: &mut Device,
    windows: &[Window],
    sample: &Kernel,
    blank_imports: bool,
    progress: &dyn Fn(u64),
) -> Result<Option<Vec<wgpu::Buffer>>> {
    let (mut buffers, mut sampler, mut imported) = (Vec::new(), None, 0);
    for window in windows {
        match window {
            Window::Mapped { file, pages, planes } => {
                planes.iter().for_each(|plane| plane.prefetch(progress));
                let buffer = match blank_imports {
                    true => gpu.passing_buffer("blank", pages.len() as u64, Usage::STORAGE).ok(),
                    false => gpu.import(file, pages.clone()),
                };
                let pipeline = sampler.take().map_or_else(|| gpu.pipeline(sample), Ok)?;
                match buffer {
                    Some(buffer)
                        if shows(gpu, &pipeline, sample.number("SAMPLES"), &buffer, file, pages).await? =>
                    {
                        buffers.push(buffer)
                    }
                    _ => return Ok(None),
                }
                (sampler, imported) = (Some(pipeline), imported + pages.len() as u64);
            }
            Window::Copied { planes, size } => {
                let buffer = gpu.buffer("weights", *size, Usage::STORAGE | Usage::COPY_DST)?;
                upload(gpu, planes, &buffer, progress).await?;
                buffers.push(buffer);
            }
        }
    }
    gpu.counters.imported_bytes += imported;
    Ok(Some(buffers))
}

/// Whether a kernel finds the file's words in the buffer, at so many places from its first to its last.
async fn shows(
    gpu: &mut Device,
    pipeline: &Pipeline,
    count: usize,
    buffer: &wgpu::Buffer,
    file: &[u8],
    pages: &Range<usize>,
) -> Result<bool> {
    let words = file[pages.start..pages.end.min(file.len())].as_chunks::<4>().0;
    let indices: Vec<_> =
        (0..count).map(|i| ((words.len() - 1) as u64 * i as u64 / (count - 1) as u64) as u32).collect();
    let samples =
        gpu.passing_buffer("samples", 4 * count as u64, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)?;
    gpu.queue.write_buffer(&samples, 0, bytemuck::cast_slice(&indices));

    let entries = [(0, buffer), (1, &samples)]
        .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
    let (bindings, mut encoder) = (gpu.bind_group(pipeline, &entries), gpu.encoder(SAMPLE));
    let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
    pass.set_pipeline(&pipeline.raw);
    pass.set_bind_group(0, &bindings, &[]);
    pass.dispatch_workgroups(1, 1, 1);
    drop(pass);
    gpu.queue.submit([encoder.finish()]);
    let found = gpu.download(&[(&samples, 0..samples.size())]).await?;
    Ok(indices.iter().flat_map(|&index| words[index as usize]).eq(found))
}

async fn upload(
    gpu: &Device,
    planes: &[(u64, Bytes)],
    buffer: &wgpu::Buffer,
    progress: &dyn Fn(u64),
) -> Result<()> {
    let ends = planes.iter().skip(1).map(|(offset, _)| *offset).chain([buffer.size()]);
    let mut staged = 0;
    for ((offset, plane), end) in planes.iter().zip(ends) {
        // Copies are whole words. The last bytes go with the filler, which leaves wgpu nothing to zero later.
        let whole = plane.len() / 4 * 4;
        let mut tail = plane[whole..].to_vec();
        tail.resize((end - offset) as usize - whole, FILLER);
        if !tail.is_empty() {
            gpu.queue.write_buffer(buffer, offset + whole as u64, &tail);
        }
        for start in (0..whole).step_by(STAGING) {
            let batch = plane.slice(start..whole.min(start + STAGING));
            gpu.queue.write_buffer(buffer, offset + start as u64, &batch);
            batch.release();
            staged += batch.len();
            if staged >= STAGING {
                gpu.flush().await?;
                progress(std::mem::take(&mut staged) as u64);
            }
        }
    }
    progress(staged as u64);
    gpu.flush().await
}
