//! Fills the weight windows on the device: by importing the memory-mapped file, or by copying from it.

use minke_formats::Bytes;
use minke_graph::Result;
use wgpu::BufferUsages as Usage;

use crate::Stress;
use crate::device::{Device, Pipeline};
use crate::placement::Window;

/// Bytes in flight between the file and the device. Each batch is awaited and its file pages released, so that
/// weights are never held twice.
pub(crate) const STAGING: usize = 32 << 20;
/// Fills what lies between tensors. It is NaN in every float format, so a stray read shows.
pub(crate) const FILLER: u8 = 0xff;

/// The kernel that reads words of a weight window back, to check that the device sees the file's bytes.
pub(crate) const SAMPLE: &str = "sample";

/// The index of a word in a weight window, and the bytes that should be there.
type Sample = (u32, [u8; 4]);

/// Returns a buffer for each window. `None` if the driver declines an import, or a window shows other bytes than the file's.
///
/// `pipeline` is that of the kernel [`SAMPLE`], which reads `count` words at a time.
pub(crate) async fn load(
    gpu: &mut Device,
    windows: &[Window],
    &(ref pipeline, count): &(Pipeline, usize),
    stress: Stress,
    progress: &dyn Fn(u64),
) -> Result<Option<Vec<wgpu::Buffer>>> {
    let mut buffers = Vec::new();
    let mut imported = 0;
    for window in windows {
        let (buffer, samples) = match window {
            Window::Mapped { file, pages, planes } => {
                Bytes::prefetch(planes, progress);
                let mapped = &file[pages.start..pages.end.min(file.len())];
                let buffer = if stress.blank_imports || stress.import_page.is_some() {
                    let buffer =
                        gpu.uncounted_buffer("pages", pages.len() as u64, Usage::STORAGE | Usage::COPY_DST)?;
                    if !stress.blank_imports {
                        write(gpu, &buffer, 0, mapped);
                    }
                    Some(buffer)
                } else {
                    gpu.import(file, pages.clone())
                };
                let Some(buffer) = buffer else { return Ok(None) };
                imported += pages.len() as u64;
                let words = mapped.as_chunks().0;
                let evenly = (0..count as u64).map(|i| (words.len() as u64 - 1) * i / (count as u64 - 1));
                (buffer, evenly.map(|index| (index as u32, words[index as usize])).collect())
            }
            Window::Copied { planes, size } => {
                let buffer = gpu.buffer("weights", *size, Usage::STORAGE | Usage::COPY_DST)?;
                let samples = upload(gpu, planes, &buffer, progress).await?;
                (buffer, samples)
            }
            Window::Slots { size } => {
                (gpu.buffer("slots", *size, Usage::STORAGE | Usage::COPY_DST)?, Vec::new())
            }
        };
        for samples in samples.chunks(count) {
            let padded = Vec::from_iter(samples.iter().copied().cycle().take(count));
            if !holds_samples(gpu, pipeline, &buffer, &padded).await? {
                return Ok(None);
            }
        }
        buffers.push(buffer);
    }
    gpu.counters.imported_bytes += imported;
    Ok(Some(buffers))
}

/// Whether the device converts the smallest subnormal F16 value exactly. WGSL allows it to give zero.
pub(crate) async fn keeps_subnormals(
    gpu: &mut Device,
    (pipeline, count): &(Pipeline, usize),
) -> Result<bool> {
    const AS_F16: u32 = 1 << 31;
    let buffer = gpu.uncounted_buffer("subnormal", 4, Usage::STORAGE | Usage::COPY_DST)?;
    gpu.queue.write_buffer(&buffer, 0, &1_u32.to_le_bytes());
    let expected = (AS_F16, (1.0 / (1 << 24) as f32).to_le_bytes());
    holds_samples(gpu, pipeline, &buffer, &vec![expected; *count]).await
}

/// Whether a kernel finds these words in the buffer.
async fn holds_samples(
    gpu: &mut Device,
    pipeline: &Pipeline,
    buffer: &wgpu::Buffer,
    expected: &[Sample],
) -> Result<bool> {
    let (indices, words): (Vec<u32>, Vec<[u8; 4]>) = expected.iter().copied().unzip();
    let samples = gpu.uncounted_buffer(
        "samples",
        4 * indices.len() as u64,
        Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST,
    )?;
    gpu.queue.write_buffer(&samples, 0, bytemuck::cast_slice(&indices));

    let entries = [(0, buffer), (1, &samples)]
        .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
    let bindings = gpu.bind_group(pipeline, &entries);
    let mut encoder = gpu.encoder(SAMPLE);
    let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
    pass.set_pipeline(&pipeline.raw);
    pass.set_bind_group(0, &bindings, &[]);
    pass.dispatch_workgroups(1, 1, 1);
    drop(pass);
    gpu.queue.submit([encoder.finish()]);
    let found = gpu.download(&[(&samples, 0..samples.size())]).await?;
    Ok(found == words.as_flattened())
}

/// Copies planes into a buffer. Returns a sample from each submission, since Metal may drop one silently.
async fn upload(
    gpu: &Device,
    planes: &[(u64, Bytes)],
    buffer: &wgpu::Buffer,
    progress: &dyn Fn(u64),
) -> Result<Vec<Sample>> {
    let ends = planes.iter().skip(1).map(|(offset, _)| *offset).chain([buffer.size()]);
    let mut staged = 0;
    let mut samples = Vec::new();
    for ((offset, plane), end) in planes.iter().zip(ends) {
        // Copies are whole words. The last bytes go with the filler, which leaves wgpu nothing to zero later.
        let whole = plane.len() / 4 * 4;
        let mut tail = plane.slice(whole..plane.len()).load()?.to_vec();
        tail.resize((end - offset) as usize - whole, FILLER);
        if !tail.is_empty() {
            gpu.queue.write_buffer(buffer, offset + whole as u64, &tail);
        }
        for start in (0..whole).step_by(STAGING) {
            let batch = plane.slice(start..whole.min(start + STAGING)).load()?;
            Bytes::prefetch(std::slice::from_ref(&batch), &|_| {});
            gpu.queue.write_buffer(buffer, offset + start as u64, &batch);
            if staged == 0 {
                samples.push((((offset + start as u64) / 4) as u32, batch.as_chunks().0[0]));
            }
            batch.release();
            staged += batch.len();
            if staged >= STAGING {
                gpu.flush().await?;
                progress(std::mem::take(&mut staged) as u64);
            }
        }
    }
    progress(staged as u64);
    gpu.flush().await.map(|()| samples)
}

/// Queues a copy of a plane, padded to whole words.
pub(crate) fn write(gpu: &Device, buffer: &wgpu::Buffer, offset: u64, plane: &[u8]) {
    let (words, rest) = plane.as_chunks::<4>();
    gpu.queue.write_buffer(buffer, offset, words.as_flattened());
    if !rest.is_empty() {
        gpu.queue.write_buffer(buffer, offset + 4 * words.len() as u64, &[rest, &[FILLER; 3]].concat()[..4]);
    }
}
