//! Choosing backends, and on a GPU, kernels that are known to work there.

use minke_cpu::Cpu;
use minke_engine::Room;
use minke_gpu::{Adapter, Gpu};
use minke_graph::{Bucket, DeviceKind, DeviceMemory, Resources};
use minke_lab::{ModelOp, Record, Workload};
use minke_models::Model;
use pollster::block_on;

use crate::budget::{Budget, size};
use crate::host::Host;
use crate::{Backend, Error, Kernels, Options, Result};

/// The largest model that `--backend auto` moves to the CPU when the GPU fails. A larger one is too slow there to be what the
/// user wants, and CPU inference over a mapping of 80 GB is reported to have crashed macOS.
const MAX_CPU_FALLBACK_BYTES: u64 = 8 << 30;

/// The model that devices are opened for, with its drafter if it may get one.
pub(crate) type Loading<'a> = (&'a Model, &'a Resources);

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
pub(crate) fn open_all(options: &Options, model: Loading) -> Result<Vec<Opened>> {
    let mut all =
        options.adapters().iter().map(|wanted| open(options, wanted, model)).collect::<Result<Vec<_>>>()?;
    all.extend((options.ranks)()?);
    let memories = Vec::from_iter(all.iter().map(|own| own.memory.clone()));
    for own in &mut all {
        own.budget.share(memories.iter().filter(|&memory| *memory == own.memory).count());
    }
    Ok(all)
}

/// The discrete GPUs after the best, as far as they open.
pub(crate) fn further_cards(options: &Options, model: Loading) -> Vec<Opened> {
    let cards = block_on(minke_gpu::adapters()).iter().take_while(|adapter| adapter.is_discrete()).count();
    (1..cards).flat_map(|number| open(options, &Some(number.to_string()), model)).collect()
}

pub(crate) fn open(options: &Options, wanted: &Option<String>, model: Loading) -> Result<Opened> {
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

    let failure = match open_gpu(options, wanted, &adapter, model) {
        Ok(opened) => return Ok(opened),
        Err(cause) => format!("{} cannot be used: {cause}", adapter.name()),
    };
    let model_bytes = model.1.all_tensors().map(|tensor| tensor.size()).sum();
    on_cpu(vec![fall_back_to_cpu(&failure, is_free, model_bytes)?])
}

/// The warning under which a model runs on the CPU after its GPU has failed, if it may. `is_free` says that the user has
/// chosen neither a backend nor a device.
fn fall_back_to_cpu(failure: &str, is_free: bool, model_bytes: u64) -> Result<String> {
    if is_free && model_bytes <= MAX_CPU_FALLBACK_BYTES {
        return Ok(format!("{failure}; the model runs on the CPU, and minke doctor reports more"));
    }
    let advice = format!(
        "pass --backend cpu to run all {} on the CPU, or run minke doctor for a report",
        size(model_bytes)
    );
    Err(Error(format!("{failure}; {advice}").into()))
}

/// With variants that have passed the first-run check. The error says what failed.
fn open_gpu(
    options: &Options,
    wanted: &Option<String>,
    adapter: &Adapter,
    model: Loading,
) -> Result<Opened, String> {
    let is_edited = options.lab.shaders.is_some();
    let mut gpu_options = minke_gpu::Options {
        kernels: options.kernels.choice(),
        pins: options.lab.pins.clone(),
        falls_back: true,
        copy_weights: options.copy_weights,
        probe: options.lab.probe.clone(),
        every_feature: is_edited,
        ..Default::default()
    };
    let mut warnings = Vec::new();
    if let Some(folder) = options.state_dir.as_ref().filter(|_| options.kernels != Kernels::Baseline) {
        let mut record = Record::open(folder, adapter, &gpu_options.library);
        record.ignores_tuning = is_edited;
        let settings = options.settings();
        let ops = ModelOp::all(&workloads(model), settings.precision, settings.cache_type);
        // Each round checks the next variant of the kernels that have failed.
        while let Some(check) = options.lab.first_run {
            let tasks = record.unchecked(adapter, &gpu_options, &ops);
            if tasks.is_empty() || !check(wanted, tasks, &mut record) {
                break;
            }
        }
        let vetted = record.vet(adapter, &gpu_options, &ops).map_err(|error| error.cause())?;
        vetted.failure.map_or(Ok(()), Err)?;
        gpu_options.pins = vetted.pins;
        warnings = vetted.warnings;
    }
    let backend = block_on(Gpu::open(adapter, gpu_options.clone())).map_err(|error| error.cause())?;
    Ok(Opened {
        gpu: Some((adapter.clone(), gpu_options)),
        warnings,
        ..Opened::new(Box::new(backend), options.memory, wanted.as_deref())
    })
}

/// The ops of a model and then of its drafter, at a depth where the indexer selects among its entries.
pub(crate) fn workloads((model, resources): Loading) -> Vec<Workload> {
    let bucket = Bucket::one_row(model.info().max_context.min(8192));
    let mut workloads = Workload::all(&model.graph(bucket, resources), resources);
    if let Some(drafter) = model.drafter() {
        let bucket = Bucket { output_rows: minke_graph::PASS_ROWS, wanted_rows: 0, ..bucket };
        for &pass in drafter.passes() {
            workloads.extend(Workload::all(&drafter.graph(pass, bucket, resources), resources));
        }
    }
    workloads
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_small_model_moves_to_the_cpu_unasked() {
        let failure = "Apple M3 on Metal cannot be used: the kernel top_k=baseline fails";
        assert!(fall_back_to_cpu(failure, true, 270 << 20).unwrap().starts_with(failure));
        for (is_free, bytes) in [(true, 80 << 30), (false, 270 << 20)] {
            let error = fall_back_to_cpu(failure, is_free, bytes).unwrap_err().to_string();
            assert!(
                error.starts_with(failure)
                    && error.contains("--backend cpu")
                    && error.contains("minke doctor")
            );
        }
    }
}
