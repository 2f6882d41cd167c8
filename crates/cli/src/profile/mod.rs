mod report;

use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use anyhow::{Result, ensure};
use minke_engine::{Engine, Event, Request};
use minke_formats::Rng;
use minke_gpu::StepTimes;
use minke_graph::Counters;
use minke_models::Model;
use serde_json::{Value, json};

use self::report::Phase;
use super::args::{DeviceArgs, ModelArgs};
use super::{drive, files, load, terminal};
use minke_models::Sampling;
use minke_runtime::Backend;
use minke_runtime::setup::Setup;

#[derive(clap::Args)]
pub struct Profile {
    /// Tokens to prefill
    #[arg(short, long, value_name = "N", default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..))]
    prompt_tokens: u32,
    /// Tokens to decode after them
    #[arg(short = 'n', long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(..=4096))]
    max_tokens: u32,
    /// Tokens that are in the cache beforehand, as seeded values
    #[arg(short, long, value_name = "N", default_value_t = 0)]
    depth: u32,
    /// Write every dispatch as a trace that ui.perfetto.dev opens
    #[arg(long, value_name = "FILE")]
    trace: Option<std::path::PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

/// One step of the engine, and what the backend says of its share.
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
        self.trace.iter().try_for_each(|path| files::spare(path, checkpoint.files()))?;
        let (model, resources) = Model::load(&checkpoint)?;
        let needed = self.depth as usize + self.prompt_tokens as usize + self.max_tokens as usize + 1;
        let (mut options, (probe, times)) =
            (super::lab::resident(&self.device.options_to_measure(model.info(), needed)?)?, mpsc::channel());
        ensure!(options.backend != Backend::Cpu, "a profile is of the WGSL kernels; drop --backend cpu");
        (options.backend, options.lab.probe) = (Backend::Wgpu, Some(probe));
        let setup = Setup::new(&model, &resources, &options, |_| {})?;
        let mut engine = load::engine(model, resources, &options, setup)?;

        let history = drive::random_ids(&engine, &mut Rng::new(0), self.depth as usize);
        if self.depth > 0 {
            pollster::block_on(engine.seed_cache(&history, 0))?;
        }
        // The first compiles.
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
            (name, Phase::of(&Vec::from_iter(steps.iter().filter(|step| step.is_prefill == is_prefill))))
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
        let own = drive::random_ids(engine, &mut Rng::new(seed), self.prompt_tokens as usize);
        engine.submit(Request::answer(
            &[history, &own].concat(),
            drive::exactly(self.max_tokens as usize + 1, Sampling::GREEDY),
        ))?;
        let mut steps = Vec::new();
        while !engine.is_idle() {
            let (before, start) = (engine.counters(), Instant::now());
            let is_prefill =
                drive::step(engine)?.iter().any(|(_, event)| matches!(event, Event::Prefilled { .. }));
            let (end, counters) = (Instant::now(), engine.counters().since(before));
            steps.extend(times.try_iter().map(|times| Measured { is_prefill, start, end, counters, times }));
        }
        Ok(steps)
    }
}

/// In Chromium's format. The device's clock is set so that a step's first dispatch starts when it was submitted.
fn trace(steps: &[Measured]) -> Value {
    let track = |track: u32, name: &str| json!({ "ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": { "name": name } });
    let slice = |track: u32, name: &str, start: f64, seconds: f64, details: Value| json!({ "ph": "X", "pid": 1, "tid": track, "name": name, "ts": start * 1e6, "dur": seconds * 1e6, "args": details });
    let (mut events, since) =
        (vec![track(1, "host"), track(2, "GPU")], |time: Instant| (time - steps[0].start).as_secs_f64());
    for Measured { is_prefill, start, end, times, .. } in steps {
        let submitted = since(times.start + times.recording);
        events.push(slice(
            1,
            if *is_prefill { "prefill" } else { "decode" },
            since(*start),
            since(*end) - since(*start),
            json!({}),
        ));
        events.push(slice(1, "record", since(times.start), times.recording.as_secs_f64(), json!({})));
        events.extend(times.spans.iter().map(|span| {
            let (scope, op) = span.node.clone().unzip();
            let details = json!({ "scope": scope, "op": op, "variant": span.kernel.variant(), "weight_bytes": span.bytes });
            slice(2, span.kernel.name(), submitted + span.time.start, span.time.end - span.time.start, details)
        }));
    }
    json!({ "traceEvents": events })
}
