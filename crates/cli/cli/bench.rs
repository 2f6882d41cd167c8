use std::time::Instant;

use anyhow::{Result, ensure};
use minke_engine::{Engine, Event, SequenceId, Snapshot, Token};
use minke_formats::Rng;
use minke_models::Model;
use pollster::block_on;
use serde::Serialize;

use super::args::{DeviceArgs, ModelArgs};
use super::{load, terminal};
use crate::budget::size;
use crate::setup::Setup;
use crate::{Finish, Generation, Sampling};

#[derive(clap::Args)]
pub struct Bench {
    /// Tokens to prefill
    #[arg(short, long, value_name = "N", default_value_t = 128)]
    prompt_tokens: u32,
    /// Tokens to decode after them
    #[arg(short = 'n', long, value_name = "N", default_value_t = 32)]
    max_tokens: u32,
    /// Tokens that are in the cache beforehand
    #[arg(short, long, value_name = "N", default_value_t = 0)]
    depth: u32,
    /// Timed runs, after one that warms up; the median counts
    #[arg(short, long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

/// A figure is null where its phase has no tokens.
#[derive(Serialize)]
struct Report {
    model: String,
    device: String,
    layers: usize,
    prompt_tokens: u32,
    decode_tokens: u32,
    depth: u32,
    runs: u32,
    prefill_tok_s: Option<f64>,
    decode_tok_s: Option<f64>,
    dispatches_per_token: Option<f64>,
    /// From opening the file until the first step can start; that step compiles its kernels.
    load_seconds: f64,
    planned_bytes: u64,
    allocated_bytes: u64,
    imported_bytes: u64,
}

struct Timing {
    prefill_seconds: f64,
    decode_seconds: f64,
    decode_dispatches: u64,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        ensure!(self.prompt_tokens > 0 || self.max_tokens > 0, "there is nothing to measure; raise -p or -n");
        let launched = Instant::now();
        let checkpoint = self.model.checkpoint()?;
        let (model, resources) = Model::load(&checkpoint)?;
        // Decoding starts from a prompt, and the last decoded token yields one more.
        let prompt_len = self.depth as usize + self.prompt_tokens.max(1) as usize;
        let needed = prompt_len + self.max_tokens as usize + 1;
        let options = self.device.options(model.info(), Some(needed))?;
        let context = options.settings().context_for(model.info())?;
        ensure!(
            needed <= context,
            "-d, -p and -n need a context of {needed} tokens, but it holds {context}; lower them"
        );

        let setup = Setup::new(&model, &resources, &options, false)?;
        let planned_bytes = setup.plan.total();
        let mut engine = load::engine(model, resources, &options, setup)?;
        let load_seconds = launched.elapsed().as_secs_f64();
        let (sequence, mut rng) = (engine.open()?, Rng::new(0));
        let prompt: Vec<_> = (0..prompt_len).map(|_| rng.below(engine.model().vocabulary) as u32).collect();
        let start = fill(&mut engine, sequence, &prompt[..self.depth as usize])?;
        let timings = (0..=self.runs).map(|_| {
            engine.restore(sequence, &start)?;
            self.time(&mut engine, sequence, &prompt)
        });
        let timings = timings.collect::<Result<Vec<_>>>()?.split_off(1);

        let speed = |tokens: u32, seconds: fn(&Timing) -> f64| {
            let mut all: Vec<_> = timings.iter().map(seconds).collect();
            all.sort_by(f64::total_cmp);
            (tokens > 0).then(|| f64::from(tokens) / all[(all.len() - 1) / 2].midpoint(all[all.len() / 2]))
        };
        let report = Report {
            model: checkpoint.name().to_owned(),
            device: engine.devices().map(|device| device.name.as_str()).collect::<Vec<_>>().join(", "),
            layers: engine.model().layers,
            prompt_tokens: self.prompt_tokens,
            decode_tokens: self.max_tokens,
            depth: self.depth,
            runs: self.runs,
            prefill_tok_s: speed(self.prompt_tokens, |timing| timing.prefill_seconds),
            decode_tok_s: speed(self.max_tokens, |timing| timing.decode_seconds),
            dispatches_per_token: (self.max_tokens > 0)
                .then(|| timings[0].decode_dispatches as f64 / f64::from(self.max_tokens)),
            load_seconds,
            planned_bytes,
            allocated_bytes: engine.counters().allocated_bytes,
            imported_bytes: engine.counters().imported_bytes,
        };
        Ok(terminal::print(&if self.json {
            serde_json::to_string(&report)? + "\n"
        } else {
            report.to_text()
        })?)
    }

    /// The same loop that answers prompts, sampling included.
    fn time(&self, engine: &mut Engine, sequence: SequenceId, prompt: &[u32]) -> Result<Timing> {
        let mut generation = Generation::new(Sampling::GREEDY);
        (generation.max_tokens, generation.ignore_eos) = (Some(self.max_tokens as usize + 1), true);
        let start = Instant::now();
        block_on(engine.generate(sequence, prompt, generation))?;
        let mut first_token = None;
        while !engine.is_idle() {
            for event in block_on(engine.step())? {
                ensure!(
                    !matches!(event, Event::Finished { reason: Finish::NotFinite, .. }),
                    "the model's logits are not finite; download it again"
                );
                if matches!(event, Event::Token { .. }) {
                    first_token.get_or_insert_with(|| (Instant::now(), engine.counters()));
                }
            }
        }
        let (first, before) = first_token.expect("the context has room for a token");
        Ok(Timing {
            prefill_seconds: (first - start).as_secs_f64(),
            decode_seconds: first.elapsed().as_secs_f64(),
            decode_dispatches: engine.counters().since(before).dispatches,
        })
    }
}

fn fill(engine: &mut Engine, sequence: SequenceId, ids: &[u32]) -> Result<Snapshot> {
    if !ids.is_empty() {
        engine.append(sequence, Token::prompt(ids))?;
    }
    let bar = terminal::tokens_bar("filling the cache", ids.len());
    while !engine.is_idle() {
        if let [Event::Prefilled { done, .. }] = block_on(engine.step())?[..] {
            bar.set_position(done as u64);
        }
    }
    Ok(block_on(engine.snapshot(sequence, ids.len()))?)
}

impl Report {
    fn to_text(&self) -> String {
        let line = |phase, tokens, speed: Option<f64>| {
            speed.map(|speed| {
                format!("{phase:<8}{tokens:>6} tokens at depth {}: {speed:.2} tokens/s\n", self.depth)
            })
        };
        let dispatches = self
            .dispatches_per_token
            .map(|count| format!("{count:.0} dispatches a token for {} layers\n", self.layers));
        let [planned, allocated, imported] =
            [self.planned_bytes, self.allocated_bytes, self.imported_bytes].map(size);
        let memory = format!(
            "loaded in {:.2} s: {imported} used in place and {allocated} allocated, of {planned} planned\n",
            self.load_seconds
        );
        let lines = [
            line("prefill", self.prompt_tokens, self.prefill_tok_s),
            line("decode", self.decode_tokens, self.decode_tok_s),
            dispatches,
            Some(memory),
        ];
        lines.into_iter().flatten().collect()
    }
}
