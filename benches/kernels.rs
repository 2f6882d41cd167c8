//! Every op of V4-Flash at its real shapes, on each backend: `cargo bench --bench kernels [FILTER]`.
//!
//! Decode is bound by memory bandwidth and prefill by arithmetic, so decode is reported in GB/s and prefill in GFLOP/s.

use minke_cpu::Cpu;
use minke_formats::{Bytes, Checkpoint};
use minke_gpu::{Adapter, Gpu, Options};
use minke_graph::{Backend, Bucket, Phase, Precision};
use minke_lab::Workload;
use minke_models::Model;
use minke_models::synth::{Preset, Recipe, Settings, Synth};
use pollster::block_on;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn workloads(recipe: Recipe) -> Result<Vec<Workload>> {
    let (header, size) =
        Synth::new(&Settings { preset: Preset::Flash, recipe, ..Settings::default() })?.header()?;
    let (model, resources) =
        Model::load(&Checkpoint::from_gguf(&[(String::new(), Bytes::padded(&header, size)?)])?)?;
    Ok(Workload::all(&model.graph(Bucket::one_row(8192), &resources), &resources))
}

fn main() -> Result<()> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let gpu = block_on(async { Gpu::open(&Adapter::find(None).await.ok()?, Options::default()).await.ok() });
    let adapter = gpu.as_ref().map_or("no adapter", |gpu| &gpu.info().name);
    println!("| Op | Rows | CPU, int8 | CPU, fast | {adapter} |\n|---|---|---|---|---|");

    let mut seen = std::collections::HashSet::new();
    for workload in [workloads(Recipe::Q2)?, workloads(Recipe::Mxfp4)?].concat() {
        let name = format!("{} {workload}", workload.op());
        if !name.contains(&filter) || !seen.insert(name.clone()) {
            continue;
        }
        for phase in [Phase::Decode, Phase::Prefill] {
            let mut backends: Vec<(Box<dyn Backend>, _)> =
                vec![(Box::new(Cpu::new()), Precision::Int8), (Box::new(Cpu::new()), Precision::Fast)];
            if let Some(gpu) = &gpu {
                backends.push((Box::new(gpu.sibling(Options::default())?), Precision::Fast));
            }
            print!("| {name} | {phase:?} |");
            for (backend, precision) in backends {
                let speed = workload.time_on(backend, phase, precision)?;
                let (work, unit) =
                    if phase == Phase::Decode { (speed.bytes, "GB/s") } else { (speed.flops, "GFLOP/s") };
                print!(" {:.0} µs, {:.1} {unit} |", 1e6 * speed.seconds, work as f64 / speed.seconds / 1e9);
            }
            println!();
        }
    }
    Ok(())
}
