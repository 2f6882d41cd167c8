//! Choosing a backend, and on a GPU, kernels that are known to work there.

use minke_cpu::Cpu;
use minke_gpu::{Adapter, Gpu};
use minke_graph::DeviceKind;
use minke_lab::{Record, Vetted};
use pollster::block_on;

use crate::{Backend, Error, Kernels, Options, Result};

pub(crate) struct Opened {
    pub backend: Box<dyn minke_graph::Backend>,
    /// What a GPU was opened on, and with.
    pub gpu: Option<(Adapter, minke_gpu::Options)>,
    /// What was worked around.
    pub warnings: Vec<String>,
}

pub(crate) fn open(options: &Options) -> Result<Opened> {
    let on_cpu = |warnings| Ok(Opened { backend: Box::new(Cpu::new()), gpu: None, warnings });
    let is_free = options.backend == Backend::Auto && options.device.is_none();
    let adapter = match options.backend {
        Backend::Cpu => None,
        // The CPU backend is many times faster than a software adapter.
        _ if is_free => block_on(Adapter::find(None)).ok().filter(|best| best.kind() == DeviceKind::Hardware),
        _ => Some(block_on(Adapter::find(options.device.as_deref()))?),
    };
    let Some(adapter) = adapter else { return on_cpu(Vec::new()) };

    let is_edited = options.lab.shaders.is_some();
    let mut own = minke_gpu::Options {
        kernels: options.kernels.choice(),
        pins: options.lab.pins.clone(),
        copy_weights: options.copy_weights,
        probe: options.lab.probe.clone(),
        every_feature: is_edited,
        ..Default::default()
    };
    let mut warnings = Vec::new();
    if let Some(folder) = options.state_dir.as_ref().filter(|_| options.kernels != Kernels::Baseline) {
        let mut record = Record::open(folder, &adapter, &own.library);
        record.ignores_tuning = is_edited;
        let tasks = record.unchecked(&adapter, &own);
        if let Some(check) = options.lab.first_run.filter(|_| !tasks.is_empty()) {
            check(&options.device, tasks, &mut record);
        }
        let failure;
        Vetted { pins: own.pins, warnings, failure } = record.vet(&adapter, &own)?;
        match failure {
            Some(failure) if is_free => {
                return on_cpu(vec![format!(
                    "{failure}, so {} is not used; run minke doctor",
                    adapter.name()
                )]);
            }
            Some(failure) => {
                return Err(Error(
                    format!("{failure}; pass --backend cpu, and report what minke doctor prints").into(),
                ));
            }
            None => {}
        }
    }
    Ok(Opened {
        backend: Box::new(block_on(Gpu::open(&adapter, own.clone()))?),
        gpu: Some((adapter, own)),
        warnings,
    })
}
