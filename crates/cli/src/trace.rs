//! `logits --trace` and `--compare`: the results of every op.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use minke_cpu::Cpu;
use minke_formats::safetensors::{self, Convention};
use minke_formats::{Entry, Format};
use minke_graph::{Backend, Bucket, CacheType, Phase, Precision, Resources};
use minke_lab::{Parting, Traced, Tracer};
use minke_models::{Model, Ngram};

use super::{files, terminal};
use minke_runtime::Options;
use minke_runtime::setup::Setup;

/// A trace is held in memory until it is whole.
const MAX_BYTES: usize = 4 << 30;

pub struct Pass<'a> {
    pub model: &'a Model,
    pub resources: &'a Resources,
    pub options: &'a Options,
    pub ids: &'a [u32],
    /// Tokens after these are decoded singly.
    pub prefill: usize,
}

impl Pass<'_> {
    /// Writes the trace if there is a `file`, and with `compare` holds it to the CPU backend's.
    pub fn run(&self, file: Option<&Path>, compare: bool) -> Result<()> {
        let mut setup = Setup::new(self.model, self.resources, &super::lab::resident(self.options)?, |_| {})?;
        ensure!(
            setup.devices.len() == 1,
            minke_runtime::Error::from(minke_runtime::setup::SetupError::NeedsOneDevice)
        );
        setup.check()?;
        let device = setup.devices.remove(0);
        ensure!(
            !compare || device.gpu.is_some(),
            "--compare holds a GPU to the CPU, and this runs on the CPU; pass --backend wgpu"
        );
        let (name, cache_type) = (device.backend.info().name.clone(), setup.settings.cache_type);
        let precision = setup.settings.precision;
        let tracer = |backend: Box<dyn Backend>, precision| {
            Tracer::new(
                backend,
                self.resources.clone(),
                |bucket, resources| self.model.graph(Bucket { precision, ..bucket }, resources),
                (self.ids.len(), cache_type),
            )
        };
        // Edits are taken as they are: this is how to find what is wrong with one.
        let backend = match device.gpu.zip(self.options.lab.shaders.as_ref()) {
            Some(((adapter, own), (folder, _))) => {
                let library = minke_lab::Sources::read(folder).map_err(anyhow::Error::msg)?.library();
                Box::new(pollster::block_on(minke_gpu::Gpu::open(
                    &adapter,
                    minke_gpu::Options { library, bounds_checks: true, ..own },
                ))?)
            }
            None => device.backend,
        };
        let (mut own, mut other) = (
            tracer(backend, precision)?,
            compare.then(|| tracer(Box::new(Cpu::new()), Precision::Exact)).transpose()?,
        );
        // A value on the edge of a rounded cache's step may go either way.
        let share = if (cache_type, precision) == (CacheType::F32, Precision::Exact) { 1e-3 } else { 2e-2 };

        let (prompt, output) = self.ids.split_at(self.prefill.min(self.ids.len()));
        let steps = prompt
            .chunks(Tracer::ROWS)
            .map(|ids| (ids, Phase::Prefill))
            .chain(output.chunks(1).map(|ids| (ids, Phase::Decode)));
        let (mut all, mut position, mut parting) = (Vec::<Traced>::new(), 0, None);
        for (ids, phase) in steps {
            let recent = (position..position + ids.len()).map(|at| Ngram::at(at, |at| Some(self.ids[at])));
            let inputs = self.model.inputs(own.graph(), recent)?;
            let mut traced = own.step(ids, phase, inputs.clone())?;
            if let Some(other) = other.as_mut().filter(|_| parting.is_none()) {
                parting = Parting::between(&other.step(ids, phase, inputs)?, &traced, position, share);
            }
            traced.retain(|own| !own.is_cache && file.is_some());
            if position == 0 {
                let row_bytes = 4 * traced.iter().map(|own| own.width).sum::<usize>().max(1);
                ensure!(
                    row_bytes * self.ids.len() <= MAX_BYTES,
                    "the trace would be over 4 GiB; give at most {} tokens",
                    MAX_BYTES / row_bytes
                );
                all = traced;
            } else {
                all.iter_mut().zip(traced).for_each(|(whole, part)| whole.values.extend(part.values));
            }
            position += ids.len();
        }

        file.map_or(Ok(()), |file| write(file, &all))?;
        match parting {
            Some(Parting(place)) => {
                bail!("{name} and the CPU first part at {place}; check that op with `minke kernel check`")
            }
            None if compare => Ok(terminal::print(&format!(
                "{name} and the CPU agree at every op, to {share} of each row\n"
            ))?),
            None => Ok(()),
        }
    }
}

fn write(path: &Path, all: &[Traced]) -> Result<()> {
    let entry = |Traced { name, width, is_ids, values, .. }: &Traced| Entry {
        name: name.clone(),
        format: if *is_ids { Format::I32 } else { Format::F32 },
        shape: vec![values.len() / width, *width],
    };
    files::write_whole(path, |file| {
        file.write_all(&safetensors::header(&Vec::from_iter(all.iter().map(entry)), Convention::DeepSeek))?;
        Ok(all.iter().try_for_each(|own| file.write_all(bytemuck::cast_slice(&own.values)))?)
    })
}
