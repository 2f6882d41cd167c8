//! `bench`: prefill and decode speed, like llama.cpp's `llama-bench`.

mod drafts;
mod report;

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cpu_time::ThreadTime;
use minke_chat::{Conversation, Reasoning};
use minke_engine::{Engine, Event, MAX_SEQUENCES, Request};
use minke_formats::{Checkpoint, Rng, read_text};
use minke_gpu::GapProbe;
use minke_graph::Counters;
use minke_models::{Model, Sampling};
use minke_runtime::setup::Setup;
use minke_runtime::{Draft, InputOptions, OpenModel, Overrides};

use self::report::{Point, Report, Streaming};
use super::args::{DeviceArgs, DraftArgs, ModelArgs};
use super::{drive, load, terminal};

#[derive(clap::Args)]
pub struct Bench {
    /// Number of random prompt tokens to prefill
    #[arg(short, long, value_name = "N", default_value_t = 128)]
    prompt_tokens: u32,
    /// Prefill the chat message in this file instead of random tokens, for a realistic draft acceptance rate. Speculative
    /// decoding is measured only with this or --draft
    #[arg(short = 'f', long, value_name = "FILE", conflicts_with = "prompt_tokens")]
    prompt_file: Option<PathBuf>,
    /// Number of tokens to decode after the prompt
    #[arg(short = 'n', long, value_name = "N", default_value_t = 32)]
    max_tokens: u32,
    /// Context depth: tokens of random values that fill the KV cache before the prompt. Several, as in 0,4096,65536, give a plot
    #[arg(short, long, value_name = "N", value_delimiter = ',', default_value = "0")]
    depth: Vec<u32>,
    /// Also decode this many sequences in one batch, and compare their total speed with one sequence's
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MAX_SEQUENCES as i64))]
    parallel: u32,
    /// Sampling temperature; 0 is greedy
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temp: f32,
    /// Sample each run with another seed, so that a run does not find the previous run's streamed experts in memory
    #[arg(long, conflicts_with_all = ["draft", "prompt_file"])]
    reseed: bool,
    /// Number of timed runs, after one warm-up run; the median is reported
    #[arg(short, long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    draft: DraftArgs,
    #[command(flatten)]
    device: DeviceArgs,
    /// The host's times between steps, from a [`GapProbe`].
    #[arg(skip)]
    gaps: Option<mpsc::Receiver<Duration>>,
}

/// The measurements of one run. A step counts as prefill if it has any prefill rows.
struct Run {
    prefill: PhaseTotals,
    decode: PhaseTotals,
}

/// Sums over the steps of one phase.
#[derive(Default)]
struct PhaseTotals {
    seconds: f64,
    tokens: usize,
    counters: Counters,
    /// The CPU time of this thread, which excludes waiting for the device.
    host_seconds: f64,
    /// The host's time in seconds before each step that follows one of the same phase, on a GPU.
    gaps: Vec<f64>,
    /// The sampled tokens, one sequence after another.
    ids: Vec<u32>,
    /// Draft tokens that the model verified.
    verified: usize,
    /// Draft tokens that the model accepted.
    accepted: usize,
}

fn median(mut all: Vec<f64>) -> Option<f64> {
    all.sort_by(f64::total_cmp);
    all.get(all.len() / 2).map(|upper| upper.midpoint(all[(all.len() - 1) / 2]))
}

impl Bench {
    pub fn run(mut self) -> Result<()> {
        ensure!(self.prompt_tokens > 0 || self.max_tokens > 0, "there is nothing to measure; raise -p or -n");
        let launched = Instant::now();
        let checkpoint = self.model.checkpoint()?;
        let (mut model, mut resources) = Model::load(&checkpoint)?;
        drive::fixed_length(1, Sampling::at(self.temp)).check(model.info().vocabulary)?;
        let question = self.question(&checkpoint)?;
        self.prompt_tokens = question.as_ref().map_or(self.prompt_tokens, |ids| ids.len() as u32);
        let drafts = (self.draft.is_given() || question.is_some()) && self.max_tokens > 0;
        // Decoding starts from a prompt, and the last decoded token yields one more.
        let mut per_sequence = self.prompt_tokens.max(1) as usize + self.max_tokens as usize + 1;
        if drafts {
            per_sequence = per_sequence.max(1 + drafts::ROWS);
        }
        let needed = self.depth.iter().max().map_or(0, |&depth| depth as usize) + per_sequence;
        let options = self.device.options_to_measure(model.info(), needed)?;
        let mut options = if drafts { self.draft.apply(options, &self.model)? } else { options };
        let (sender, gaps) = mpsc::channel();
        options.lab.gap_probe = Some(GapProbe::new(|| ThreadTime::now().as_duration(), sender));
        self.gaps = Some(gaps);
        let setup = Setup::drafting(&mut model, &mut resources, &checkpoint, &options, |settings| {
            // The sequences share the KV pages of the depth, except a partly filled last one.
            settings.sequences = self.parallel as usize;
            settings.pool =
                needed + (settings.sequences - 1) * (per_sequence + 2 * minke_engine::PAGE_TOKENS);
        })?;
        let planned_bytes = setup.plan.total();
        let mut engine = load::engine(model, resources, &options, setup)?;
        let load_seconds = launched.elapsed().as_secs_f64();
        let depths: Vec<_> = self
            .depth
            .iter()
            .map(|&depth| self.measure(&mut engine, depth, question.as_deref(), options.draft != Draft::Off))
            .collect::<Result<_>>()?;
        let report = Report {
            model: checkpoint.name().to_owned(),
            device: engine.devices().map(|device| device.name.as_str()).collect::<Vec<_>>().join(", "),
            layers: engine.model().layers,
            prompt_tokens: self.prompt_tokens,
            decode_tokens: self.max_tokens,
            runs: self.runs,
            parallel: self.parallel,
            first: depths[0],
            depths,
            load_seconds,
            planned_bytes,
            allocated_bytes: engine.counters().allocated_bytes,
            imported_bytes: engine.counters().imported_bytes,
        };
        terminal::report(&report, self.json, &report)
    }

    /// The tokens of `--prompt-file`, as a user's message in the chat template.
    fn question(&self, checkpoint: &Checkpoint) -> Result<Option<Vec<u32>>> {
        let Some(path) = &self.prompt_file else { return Ok(None) };
        let text = read_text(path)?;
        ensure!(!text.trim().is_empty(), "{} is empty; write a question into it", path.display());
        let overrides = Overrides { revision: self.model.revision(), ..Overrides::default() };
        let input = OpenModel::new(checkpoint.clone(), overrides)?.input;
        let messages = vec![crate::args::user_message([], text)];
        let conversation = Conversation { messages, reasoning: Reasoning::Off, ..Conversation::default() };
        Ok(Some(input.chat_request(&conversation, InputOptions::default())?.tokens().to_vec()))
    }

    fn measure(
        &self,
        engine: &mut Engine,
        depth: u32,
        question: Option<&[u32]>,
        drafts: bool,
    ) -> Result<Point> {
        let history = drive::random_ids(engine, &mut Rng::new(0), depth as usize);
        if depth > 0 {
            pollster::block_on(engine.seed_cache(&history, 0))?;
        }
        let prompt = |seed: u32| {
            let random =
                || drive::random_ids(engine, &mut Rng::new(seed.into()), self.prompt_tokens.max(1) as usize);
            [&history[..], &question.map_or_else(random, Vec::from)].concat()
        };
        let prompts = Vec::from_iter((1..=self.parallel).map(prompt));
        let single = self.timed_runs(engine, &prompts[..1])?;
        let batched = if self.parallel > 1 { self.timed_runs(engine, &prompts)? } else { Vec::new() };
        let decode_tok_s = median_speed(single.iter().map(|run| &run.decode));
        let parallel_tok_s = median_speed(batched.iter().map(|run| &run.decode));
        let decode = &single[0].decode;
        let per_token = |total| (decode.tokens > 0).then(|| total / decode.tokens as f64);
        Ok(Point {
            depth,
            prefill_tok_s: median_speed(single.iter().map(|run| &run.prefill)),
            decode_tok_s,
            dispatches_per_token: per_token(decode.counters.dispatches as f64),
            crossed_bytes_per_token: per_token(decode.counters.crossed_bytes as f64),
            prefill_streaming: streaming(single.iter().map(|run| &run.prefill)),
            decode_streaming: streaming(single.iter().map(|run| &run.decode)),
            host_ms_per_token: per_token(1e3 * decode.host_seconds),
            host_ms_between_steps: median(
                single.iter().flat_map(|run| &run.decode.gaps).map(|seconds| 1e3 * seconds).collect(),
            )
            .filter(|_| engine.devices().count() == 1),
            read_back_bytes_per_token: per_token(decode.counters.read_back_bytes as f64),
            parallel_tok_s,
            parallel_ratio: parallel_tok_s.zip(decode_tok_s).map(|(all, one)| all / one),
            drafts: drafts.then(|| self.measure_drafts(engine, &history, &prompts)).transpose()?,
        })
    }

    /// Times `--runs` runs without speculative decoding, after one that warms up.
    fn timed_runs(&self, engine: &mut Engine, prompts: &[Vec<u32>]) -> Result<Vec<Run>> {
        self.time(engine, prompts, 0, false)?;
        (1..=self.runs)
            .map(|run| self.time(engine, prompts, if self.reseed { run.into() } else { 0 }, false))
            .collect()
    }

    /// Times one run through the same loop that answers prompts, sampling included. Each `round` samples with other seeds.
    fn time(&self, engine: &mut Engine, prompts: &[Vec<u32>], round: u64, drafts: bool) -> Result<Run> {
        for (seed, prompt) in (round * MAX_SEQUENCES as u64..).zip(prompts) {
            let mut generation = drive::fixed_length(self.max_tokens as usize + 1, Sampling::at(self.temp));
            generation.seed = seed;
            engine.submit(Request { one_row_per_step: !drafts, ..Request::answer(prompt, generation) })?;
        }
        let mut prefill =
            PhaseTotals { tokens: prompts.len() * self.prompt_tokens as usize, ..PhaseTotals::default() };
        let mut decode = PhaseTotals::default();
        let mut sampled = Vec::new();
        while !engine.is_idle() {
            let before = engine.counters();
            let start = Instant::now();
            let busy = ThreadTime::now();
            let events = drive::step(engine)?;
            let gap = self.gaps.as_ref().and_then(|gaps| gaps.try_iter().last());
            if events.iter().any(|(_, event)| matches!(event, Event::Prefilled { .. })) {
                prefill.seconds += start.elapsed().as_secs_f64();
                prefill.counters = [prefill.counters, engine.counters().since(before)].into_iter().sum();
            } else {
                decode.seconds += start.elapsed().as_secs_f64();
                decode.host_seconds += busy.elapsed().as_secs_f64();
                decode.gaps.extend(gap.filter(|_| decode.tokens > 0).as_ref().map(Duration::as_secs_f64));
                decode.tokens +=
                    events.iter().filter(|(_, event)| matches!(event, Event::Token { .. })).count();
                decode.counters = [decode.counters, engine.counters().since(before)].into_iter().sum();
            }
            for (sequence, event) in events {
                match event {
                    Event::Token { token, .. } => sampled.push((sequence, token)),
                    Event::Drafted { verified, accepted } => {
                        decode.verified += verified;
                        decode.accepted += accepted;
                    }
                    _ => {}
                }
            }
        }
        sampled.sort_by_key(|&(sequence, _)| sequence);
        decode.ids = sampled.into_iter().map(|(_, token)| token).collect();
        Ok(Run { prefill, decode })
    }
}

/// The median tokens/s of one phase over several runs.
fn median_speed<'a>(runs: impl Iterator<Item = &'a PhaseTotals>) -> Option<f64> {
    median(runs.filter(|run| run.tokens > 0).map(|run| run.tokens as f64 / run.seconds).collect())
}

/// The expert streaming statistics of one phase over several runs.
fn streaming<'a>(runs: impl Iterator<Item = &'a PhaseTotals> + Clone) -> Option<Streaming> {
    Streaming::from_counters(runs.clone().map(|run| run.counters).sum(), runs.map(|run| run.tokens).sum())
}
