mod drafts;
mod report;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use cpu_time::ThreadTime;
use minke_engine::{Engine, Event, MAX_SEQUENCES, Request};
use minke_formats::{Checkpoint, Rng, read_text};
use minke_graph::Counters;
use minke_models::Model;

use self::report::{Point, Report, Streaming};
use super::args::{DeviceArgs, DraftArgs, ModelArgs};
use super::{drive, load, terminal};
use minke_chat::{Conversation, Reasoning};
use minke_models::Sampling;
use minke_runtime::setup::Setup;
use minke_runtime::{Draft, InputOptions, OpenModel, Overrides};

#[derive(clap::Args)]
pub struct Bench {
    /// Tokens to prefill
    #[arg(short, long, value_name = "N", default_value_t = 128)]
    prompt_tokens: u32,
    /// A question in their place, which makes the speed of drafts a real one. Drafts are measured only with this or --draft
    #[arg(short = 'f', long, value_name = "FILE", conflicts_with = "prompt_tokens")]
    prompt_file: Option<PathBuf>,
    /// Tokens to decode after them
    #[arg(short = 'n', long, value_name = "N", default_value_t = 32)]
    max_tokens: u32,
    /// Tokens that are in the cache beforehand, as seeded values. Several, as in 0,4096,65536, give a plot
    #[arg(short, long, value_name = "N", value_delimiter = ',', default_value = "0")]
    depth: Vec<u32>,
    /// Also decode so many streams at once, and compare their total speed with one stream's
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MAX_SEQUENCES as i64))]
    parallel: u32,
    /// The temperature to decode at
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temp: f32,
    /// Sample each run with another seed, so that streamed experts are not those of the run before
    #[arg(long, conflicts_with_all = ["draft", "prompt_file"])]
    reseed: bool,
    /// Timed runs, after one that warms up; the median counts
    #[arg(short, long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    draft: DraftArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

/// Of the steps that have prompt rows, or of those that have none.
#[derive(Default)]
struct Phase {
    seconds: f64,
    tokens: usize,
    counters: Counters,
    /// That this thread was busy, and did not wait for the device.
    host_seconds: f64,
    /// Every answer in turn.
    ids: Vec<u32>,
    /// Guesses.
    checked: usize,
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
        drive::exactly(1, Sampling::at(self.temp)).check(model.info().vocabulary)?;
        let question = self.question(&checkpoint)?;
        self.prompt_tokens = question.as_ref().map_or(self.prompt_tokens, |ids| ids.len() as u32);
        let drafts = (self.draft.is_given() || question.is_some()) && self.max_tokens > 0;
        // Decoding starts from a prompt, and the last decoded token yields one more.
        let own = self.prompt_tokens.max(1) as usize + self.max_tokens as usize + 1;
        let own = if drafts { own.max(1 + drafts::ROWS) } else { own };
        let needed = self.depth.iter().max().map_or(0, |&depth| depth as usize) + own;
        let options = self.device.options_to_measure(model.info(), needed)?;
        let options = if drafts { self.draft.apply(options, &self.model)? } else { options };
        let setup = Setup::drafting(&mut model, &mut resources, &checkpoint, &options, |settings| {
            // Streams share the pages of the depth, all but an unfinished one.
            settings.sequences = self.parallel as usize;
            settings.pool = needed + (settings.sequences - 1) * (own + 2 * minke_engine::PAGE_TOKENS);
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
        let prompt = |stream: u32| {
            let random = || {
                drive::random_ids(engine, &mut Rng::new(stream.into()), self.prompt_tokens.max(1) as usize)
            };
            [&history[..], &question.map_or_else(random, Vec::from)].concat()
        };
        let prompts = Vec::from_iter((1..=self.parallel).map(prompt));
        let mut runs = |streams: u32| -> Result<Vec<_>> {
            Ok((0..=self.runs)
                .map(|run| {
                    self.time(
                        engine,
                        &prompts[..streams as usize],
                        u64::from(self.reseed) * u64::from(run),
                        false,
                    )
                })
                .collect::<Result<Vec<_>>>()?
                .split_off(1))
        };
        let (single, several) = (runs(1)?, if self.parallel > 1 { runs(self.parallel)? } else { Vec::new() });
        let speed = |runs: &[[Phase; 2]], phase: usize| {
            let timed = runs.iter().map(|run| &run[phase]).filter(|phase| phase.tokens > 0);
            median(timed.map(|phase| phase.tokens as f64 / phase.seconds).collect())
        };
        let ([_, decode], decode_tok_s, parallel_tok_s) = (&single[0], speed(&single, 1), speed(&several, 1));
        let per_token = |total| (decode.tokens > 0).then(|| total / decode.tokens as f64);
        let streaming = |phase: usize| {
            let phases = || single.iter().map(|run| &run[phase]);
            Streaming::of(phases().map(|own| own.counters).sum(), phases().map(|own| own.tokens).sum())
        };
        Ok(Point {
            depth,
            prefill_tok_s: speed(&single, 0),
            decode_tok_s,
            dispatches_per_token: per_token(decode.counters.dispatches as f64),
            crossed_bytes_per_token: per_token(decode.counters.crossed_bytes as f64),
            prefill_streaming: streaming(0),
            decode_streaming: streaming(1),
            host_ms_per_token: per_token(1e3 * decode.host_seconds),
            parallel_tok_s,
            parallel_ratio: parallel_tok_s.zip(decode_tok_s).map(|(all, one)| all / one),
            drafts: drafts.then(|| self.measure_drafts(engine, &history, &prompts)).transpose()?,
        })
    }

    /// Prefill and decode, through the same loop that answers prompts, sampling included.
    fn time(
        &self,
        engine: &mut Engine,
        prompts: &[Vec<u32>],
        round: u64,
        drafts: bool,
    ) -> Result<[Phase; 2]> {
        for (seed, prompt) in (round * MAX_SEQUENCES as u64..).zip(prompts) {
            let mut generation = drive::exactly(self.max_tokens as usize + 1, Sampling::at(self.temp));
            generation.seed = seed;
            engine.submit(Request { one_row_per_step: !drafts, ..Request::answer(prompt, generation) })?;
        }
        let mut prefill = Phase { tokens: prompts.len() * self.prompt_tokens as usize, ..Phase::default() };
        let (mut decode, mut picked) = (Phase::default(), Vec::new());
        while !engine.is_idle() {
            let (before, start, busy) = (engine.counters(), Instant::now(), ThreadTime::now());
            let events = drive::step(engine)?;
            if events.iter().any(|(_, event)| matches!(event, Event::Prefilled { .. })) {
                prefill.seconds += start.elapsed().as_secs_f64();
                prefill.counters = [prefill.counters, engine.counters().since(before)].into_iter().sum();
            } else {
                decode.seconds += start.elapsed().as_secs_f64();
                decode.host_seconds += busy.elapsed().as_secs_f64();
                decode.tokens +=
                    events.iter().filter(|(_, event)| matches!(event, Event::Token { .. })).count();
                decode.counters = [decode.counters, engine.counters().since(before)].into_iter().sum();
            }
            for (sequence, event) in events {
                match event {
                    Event::Token { token, .. } => picked.push((sequence, token)),
                    Event::Drafted { verified: checked, accepted } => {
                        (decode.checked, decode.accepted) =
                            (decode.checked + checked, decode.accepted + accepted);
                    }
                    _ => {}
                }
            }
        }
        picked.sort_by_key(|&(sequence, _)| sequence);
        decode.ids = picked.into_iter().map(|(_, token)| token).collect();
        Ok([prefill, decode])
    }
}
