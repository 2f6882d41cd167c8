//! Choosing backends, and on a GPU, kernels that are known to work there.

use minke_cpu::Cpu;
use minke_engine::Room;
use minke_gpu::{Adapter, Gpu};
use minke_graph::{DeviceKind, DeviceMemory};
use minke_lab::{Record, Vetted};
use pollster::block_on;

use crate::budget::Budget;
use crate::host::Host;
use crate::{Backend, Error, Kernels, Options, Result};

pub(crate) struct Opened {
    pub backend: Box<dyn minke_graph::Backend>,
    /// What a GPU was opened on, and with.
    pub gpu: Option<(Adapter, minke_gpu::Options)>,
    /// What was worked around.
    pub warnings: Vec<String>,
    pub budget: Budget,
    /// Names the memory that it draws on, which others may too.
    pub memory: String,
    /// If it is another rank's, the identities of the models that it can load.
    pub models: Option<Vec<[u8; 32]>>,
}

impl Opened {
    fn new(backend: Box<dyn minke_graph::Backend>, asked: Option<u64>, wanted: Option<&str>) -> Self {
        let (memory, machine) = (backend.info().memory, sysinfo::System::host_name().unwrap_or_default());
        let card = matches!(memory, DeviceMemory::Dedicated { .. }).then(|| wanted.unwrap_or("0"));
        let (budget, memory) = (Budget::new(asked, memory, Host::measure()), format!("{machine} {card:?}"));
        Self { backend, gpu: None, warnings: Vec::new(), budget, memory, models: None }
    }

    /// The CPU, as the home of experts.
    pub fn host() -> Self {
        Self::new(Box::new(Cpu::new()), None, None)
    }

    /// Whether it is a GPU with memory of its own.
    pub fn is_card(&self) -> bool {
        matches!(self.backend.info().memory, DeviceMemory::Dedicated { .. })
    }

    pub fn room(&self) -> Room {
        let (device, budget) = (self.backend.info(), self.budget);
        Room {
            budget: budget.bytes,
            free: budget.free.unwrap_or(u64::MAX),
            is_asked: budget.is_asked(),
            block_bytes: device.max_block_bytes,
            pool_bytes: device.max_pool_bytes,
        }
    }
}

/// The devices that the options name, and then those of the other ranks.
pub(crate) fn open_all(options: &Options) -> Result<Vec<Opened>> {
    let mut all =
        options.adapters().iter().map(|wanted| open(options, wanted)).collect::<Result<Vec<_>>>()?;
    all.extend((options.ranks)()?);
    let memories = Vec::from_iter(all.iter().map(|own| own.memory.clone()));
    for own in &mut all {
        own.budget.share(memories.iter().filter(|&memory| *memory == own.memory).count());
    }
    Ok(all)
}

/// The discrete GPUs after the best, as far as they open.
pub(crate) fn further_cards(options: &Options) -> Vec<Opened> {
    let cards = block_on(minke_gpu::adapters()).iter().take_while(|adapter| adapter.is_discrete()).count();
    (1..cards).flat_map(|number| open(options, &Some(number.to_string()))).collect()
}

pub(crate) fn open(options: &Options, wanted: &Option<String>) -> Result<Opened> {
    let on_cpu =
        |warnings| Ok(Opened { warnings, ..Opened::new(Box::new(Cpu::new()), options.memory, None) });
    let is_free = options.backend == Backend::Auto && wanted.is_none();
    let adapter = match options.backend {
        Backend::Cpu => None,
        // The CPU backend is many times faster than a software adapter.
        _ if is_free => block_on(Adapter::find(None)).ok().filter(|best| best.kind() == DeviceKind::Hardware),
        _ => Some(block_on(Adapter::find(wanted.as_deref()))?),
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
            check(wanted, tasks, &mut record);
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
    let backend = Box::new(block_on(Gpu::open(&adapter, own.clone()))?);
    Ok(Opened {
        gpu: Some((adapter, own)),
        warnings,
        ..Opened::new(backend, options.memory, wanted.as_deref())
    })
}
