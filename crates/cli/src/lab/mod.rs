//! The commands for kernel development (`kernel`, `doctor` and `tune`), and hot reload of WGSL files.

mod check;
mod child;
mod compile;
mod determinism;
mod doctor;
mod emit;
mod findings;
mod kernel;
mod pipelines;
mod reload;
mod tune;

use anyhow::{Result, anyhow};
use minke_gpu::{Adapter, Options};
use minke_lab::{DeviceRecord, Sources, Workload};
use minke_models::Model;
use minke_runtime::setup::workloads;
use minke_wgsl::Library;

pub use self::child::first_run;
pub use self::doctor::Doctor;
pub use self::kernel::Kernel;
pub use self::reload::Reloader;
pub use self::tune::Tune;
use super::args::{AdapterArgs, ModelArgs, kernels_named};
use super::files;

/// The model whose shapes the commands use unless they are given another.
const DEFAULT_SHAPES: &str = "synth:flash";

/// A model's ops, from its headers.
fn workloads_of(model: &ModelArgs) -> Result<Vec<Workload>> {
    let (model, resources) = Model::load(&model.headers()?)?;
    Ok(workloads((&model, &resources)))
}

fn kernels_or_all(name: Option<&str>) -> Result<Vec<String>> {
    name.map_or_else(|| Ok(Library::embedded().kernels().map(str::to_owned).collect()), kernels_named)
}

/// The error for a mistake in the user's WGSL.
fn source_error(cause: String) -> anyhow::Error {
    anyhow!("{cause}; correct it")
}

/// The options with this device's tuning, which does not apply to edited sources.
fn tuned(arguments: &AdapterArgs, adapter: &Adapter, sources: &Sources) -> Result<Options> {
    sources.check().map_err(source_error)?;
    let options = arguments.options(sources)?;
    let record = files::state_folder()
        .filter(|_| arguments.shaders.is_none())
        .map(|folder| DeviceRecord::open(&folder, adapter, &options.library));
    Ok(Options { pins: record.map_or(options.pins.clone(), |record| record.pins(&options)), ..options })
}

/// The options with every expert resident on the device, which profiling and tracing need: they look at each kernel of a step.
pub fn with_resident_experts(options: &minke_runtime::Options) -> Result<minke_runtime::Options> {
    use minke_runtime::Experts::{Auto, Device};
    anyhow::ensure!(
        matches!(options.experts, Auto | Device) && options.expert_cache.is_none(),
        "kernels are profiled and traced with every expert on the device; drop --experts and --expert-cache"
    );
    let mut options = options.clone();
    options.experts = Device;
    Ok(options)
}
