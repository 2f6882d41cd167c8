//! `profile`: where a step's time goes on the GPU, from the timestamps of each dispatch.

mod report;

use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use anyhow::{Result, ensure};
use minke_engine::{Engine, Event, Request};
use minke_formats::Rng;
use minke_gpu::StepTimes;
use minke_graph::Counters;
use minke_models::{Model, Sampling};
use minke_runtime::Backend;
use minke_runtime::setup::Setup;
use serde_json::{Value, json};

use self::report::PhaseProfile;
use super::args::{DeviceArgs, ModelArgs};
use super::{drive, files, lab, load, terminal};

#[derive(clap::Args)]
pub struct Profile {
    /// Number of random prompt tokens to prefill
    #[arg(short, long, value_name = "N", default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..))]
    prompt_tokens: u32,
    /// Number of tokens to decode after the prompt
    #[arg(short = 'n', long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(..=4096))]
    max_tokens: u32,
    /// Context depth: tokens of random values that fill the KV cache before the prompt
    #[arg(short, long, value_name = "N", default_value_t = 0)]
    depth: u32,
    /// Write a timeline of every GPU dispatch to this file, in the Chrome trace format that ui.perfetto.dev opens
    #[arg(long, value_name = "FILE")]
    trace: Option<std::path::PathBuf>,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

/// One engine step, with the backend's timings of it.
struct Measured {
    is_prefill: bool,
    start: Instant,
    end: Instant,
    counters: Counters,
    times: StepTimes,
}

impl Profile {
    pub fn run(self) -> Result<()> {
        let checkpoint = self.model.checkpoint()?;
        if let Some(path) = &self.trace {
            files::spare(path, checkpoint.files())?;
        }
        let (model, resources) = Model::load(&checkpoint)?;
        let needed = self.depth as usize + self.prompt_tokens as usize + self.max_tokens as usize + 1;
        let mut options = lab::with_resident_experts(&self.device.options_to_measure(model.info(), needed)?)?;
        ensure!(options.backend != Backend::Cpu, "a profile is of the WGSL kernels; drop --backend cpu");
        let (probe, times) = mpsc::channel();
        options.backend = Backend::Wgpu;
        options.lab.probe = Some(probe);
        let setup = Setup::new(&model, &resources, &options, |_| {})?;
        let mut engine = load::engine(model, resources, &options, setup)?;

        let history = drive::random_ids(&engine, &mut Rng::new(0), self.depth as usize);
        if self.depth > 0 {
            pollster::block_on(engine.seed_cache(&history, 0))?;
        }
        // The first run compiles the pipelines, and is not reported.
        self.measure(&mut engine, &history, 1, &times)?;
        let steps = self.measure(&mut engine, &history, 2, &times)?;
        ensure!(
            !steps[0].times.spans.is_empty(),
            "this adapter has no timestamps; use `minke bench` and `minke kernel bench`"
        );
        if let Some(path) = &self.trace {
            files::write_whole(path, |file| Ok(serde_json::to_writer(file, &trace(&steps))?))?;
        }
        let phases = [("prefill", true), ("decode", false)].map(|(name, is_prefill)| {
            (
                name,
                PhaseProfile::from_steps(&Vec::from_iter(
                    steps.iter().filter(|step| step.is_prefill == is_prefill),
                )),
            )
        });
        Ok(terminal::print(&match self.json {
            true => format!("{}\n", Value::from_iter(phases.map(|(name, phase)| (name, json!(phase))))),
            false => Vec::from_iter(
                phases.iter().filter_map(|(name, phase)| Some(format!("{name}: {}", phase.as_ref()?))),
            )
            .join("\n"),
        })?)
    }

    fn measure(
        &self,
        engine: &mut Engine,
        history: &[u32],
        seed: u64,
        times: &Receiver<StepTimes>,
    ) -> Result<Vec<Measured>> {
        let prompt = drive::random_ids(engine, &mut Rng::new(seed), self.prompt_tokens as usize);
        engine.submit(Request::answer(
            &[history, &prompt].concat(),
            drive::fixed_length(self.max_tokens as usize + 1, Sampling::GREEDY),
        ))?;
        let mut steps = Vec::new();
        while !engine.is_idle() {
            let before = engine.counters();
            let start = Instant::now();
            let is_prefill =
                drive::step(engine)?.iter().any(|(_, event)| matches!(event, Event::Prefilled { .. }));
            let end = Instant::now();
            let counters = engine.counters().since(before);
            steps.extend(times.try_iter().map(|times| Measured { is_prefill, start, end, counters, times }));
        }
        Ok(steps)
    }
}

/// The thread ids of the trace's two tracks.
const HOST_TRACK: u32 = 1;
const GPU_TRACK: u32 = 2;

/// The steps in the Chrome trace event format. The GPU's clock is aligned so that a step's first dispatch starts when it was
/// submitted.
fn trace(steps: &[Measured]) -> Value {
    let since = |time: Instant| (time - steps[0].start).as_secs_f64();
    let mut events = vec![track_name(HOST_TRACK, "host"), track_name(GPU_TRACK, "GPU")];
    for Measured { is_prefill, start, end, times, .. } in steps {
        let phase = if *is_prefill { "prefill" } else { "decode" };
        events.push(slice(HOST_TRACK, phase, since(*start), since(*end) - since(*start), json!({})));
        events.push(slice(
            HOST_TRACK,
            "record",
            since(times.start),
            times.recording.as_secs_f64(),
            json!({}),
        ));
        let submitted = since(times.start + times.recording);
        for span in &times.spans {
            let (scope, op) = span.node.clone().unzip();
            let details = json!({ "scope": scope, "op": op, "variant": span.kernel.variant(), "weight_bytes": span.bytes });
            let seconds = span.time.end - span.time.start;
            events.push(slice(GPU_TRACK, span.kernel.name(), submitted + span.time.start, seconds, details));
        }
    }
    json!({ "traceEvents": events })
}

fn track_name(track: u32, name: &str) -> Value {
    json!({ "ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": { "name": name } })
}

/// One interval on a track. `start` is in seconds too.
fn slice(track: u32, name: &str, start: f64, seconds: f64, details: Value) -> Value {
    json!({ "ph": "X", "pid": 1, "tid": track, "name": name, "ts": start * 1e6, "dur": seconds * 1e6, "args": details })
}
