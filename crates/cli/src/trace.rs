//! `logits --trace` and `--compare`: dumps every op's results, and finds the first op at which the GPU and the CPU diverge.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use minke_cpu::Cpu;
use minke_formats::safetensors::{self, Convention};
use minke_formats::{Entry, Format};
use minke_graph::{Backend, Bucket, CacheType, Phase, Precision, Resources};
use minke_lab::{Divergence, TracedTensor, Tracer};
use minke_models::{Model, Ngram};
use minke_runtime::Options;
use minke_runtime::setup::Setup;

use super::{files, lab, terminal};

/// The limit on a trace's size, since it is held in memory until it is complete.
const MAX_BYTES: usize = 4 << 30;

/// A forward pass over `ids` that is traced op by op.
pub struct TracedPass<'a> {
    pub model: &'a Model,
    pub resources: &'a Resources,
    pub options: &'a Options,
    pub ids: &'a [u32],
    /// How many of `ids` are prefilled. The rest are decoded one at a time.
    pub prefill: usize,
}

impl TracedPass<'_> {
    /// Writes the trace if there is a `file`. With `compare`, checks it against the CPU backend's.
    pub fn run(&self, file: Option<&Path>, compare: bool) -> Result<()> {
        let mut setup =
            Setup::new(self.model, self.resources, &lab::with_resident_experts(self.options)?, |_| {})?;
        ensure!(
            setup.devices.len() == 1,
            minke_runtime::Error::from(minke_runtime::setup::SetupError::NeedsOneDevice)
        );
        setup.check()?;
        let device = setup.devices.remove(0);
        ensure!(
            !compare || device.gpu.is_some(),
            "--compare checks a GPU against the CPU, but this runs on the CPU; pass --backend wgpu"
        );
        let name = device.backend.info().name.clone();
        let cache_type = setup.settings.cache_type;
        let precision = setup.settings.precision;
        let tracer = |backend: Box<dyn Backend>, precision| {
            Tracer::new(
                backend,
                self.resources.clone(),
                |bucket, resources| self.model.graph(Bucket { precision, ..bucket }, resources),
                self.ids.len(),
                cache_type,
            )
        };
        // Edited kernels run without their checks, since a trace is how to find what is wrong with one.
        let backend = match device.gpu.zip(self.options.lab.shaders.as_ref()) {
            Some(((adapter, gpu_options), (folder, _))) => {
                let library = minke_lab::Sources::read(folder).map_err(anyhow::Error::msg)?.library();
                let gpu_options = minke_gpu::Options { library, bounds_checks: true, ..gpu_options };
                Box::new(pollster::block_on(minke_gpu::Gpu::open(&adapter, gpu_options))?)
            }
            None => device.backend,
        };
        let mut device_tracer = tracer(backend, precision)?;
        let mut cpu_tracer = compare.then(|| tracer(Box::new(Cpu::new()), Precision::Exact)).transpose()?;
        // With a rounded KV cache or rounded operands, a value near a rounding boundary may go either way.
        let share = if (cache_type, precision) == (CacheType::F32, Precision::Exact) { 1e-3 } else { 2e-2 };

        let (prompt, decoded) = self.ids.split_at(self.prefill.min(self.ids.len()));
        let steps = prompt
            .chunks(Tracer::ROWS)
            .map(|ids| (ids, Phase::Prefill))
            .chain(decoded.chunks(1).map(|ids| (ids, Phase::Decode)));
        let mut all = Vec::<TracedTensor>::new();
        let mut position = 0;
        let mut divergence = None;
        for (ids, phase) in steps {
            let ngrams = (position..position + ids.len()).map(|at| Ngram::at(at, |at| Some(self.ids[at])));
            let inputs = self.model.inputs(device_tracer.graph(), ngrams)?;
            let mut traced = device_tracer.step(ids, phase, inputs.clone())?;
            if let Some(cpu_tracer) = cpu_tracer.as_mut().filter(|_| divergence.is_none()) {
                divergence =
                    Divergence::between(&cpu_tracer.step(ids, phase, inputs)?, &traced, position, share);
            }
            traced.retain(|tensor| !tensor.is_cache && file.is_some());
            if position == 0 {
                let row_bytes = 4 * traced.iter().map(|tensor| tensor.width).sum::<usize>().max(1);
                ensure!(
                    row_bytes * self.ids.len() <= MAX_BYTES,
                    "the trace would be over 4 GiB; give at most {} tokens",
                    MAX_BYTES / row_bytes
                );
                all = traced;
            } else {
                for (whole, part) in all.iter_mut().zip(traced) {
                    whole.values.extend(part.values);
                }
            }
            position += ids.len();
        }

        if let Some(file) = file {
            write(file, &all)?;
        }
        match divergence {
            Some(Divergence(place)) => {
                bail!("{name} and the CPU first differ at {place}; check that op with `minke kernel check`")
            }
            None if compare => Ok(terminal::print(&format!(
                "{name} and the CPU agree at every op, to within {share} of each row's largest value\n"
            ))?),
            None => Ok(()),
        }
    }
}

fn write(path: &Path, all: &[TracedTensor]) -> Result<()> {
    let entry = |TracedTensor { name, width, is_ids, values, .. }: &TracedTensor| Entry {
        name: name.clone(),
        format: if *is_ids { Format::I32 } else { Format::F32 },
        shape: vec![values.len() / width, *width],
    };
    files::write_whole(path, |file| {
        file.write_all(&safetensors::header(&Vec::from_iter(all.iter().map(entry)), Convention::DeepSeek))?;
        for tensor in all {
            file.write_all(bytemuck::cast_slice(&tensor.values))?;
        }
        Ok(())
    })
}
