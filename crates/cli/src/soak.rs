//! `soak`: a leak test. After a warm-up, long generation and mixed traffic must create no GPU object and grow no memory.

use anyhow::{Result, ensure};
use minke_engine::{Engine, Event, Request, SequenceId, Token};
use minke_formats::Rng;
use minke_models::{Model, Sampling};
use minke_runtime::setup::{Setup, resident_bytes, size};
use serde::Serialize;

use super::args::{DeviceArgs, DraftArgs, ModelArgs};
use super::{drive, load, terminal};

/// The most sequences that run at once.
const SEQUENCES: usize = 8;
/// A conversation starts anew once it has more tokens than this.
const MAX_HISTORY: usize = 700;
/// The prefix cache's budget for snapshots. It is small, so that the warm-up fills it.
const SNAPSHOT_BYTES: u64 = 4_000_000;
/// Enough for the heap to reach its steady size.
const WARM_UP_REQUESTS: usize = 64;
/// The fraction by which peak resident memory may exceed the warm-up's.
const MAX_GROWTH: f64 = 0.01;

#[derive(clap::Args)]
pub struct Soak {
    /// Number of tokens to generate in one long sequence
    #[arg(short = 'n', long, value_name = "N", default_value_t = 25_000)]
    max_tokens: u32,
    /// Number of short requests to serve after the long sequence: new, continued, forked and cancelled ones, eight at a time
    #[arg(long, value_name = "N", default_value_t = 300)]
    requests: u32,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    draft: DraftArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

/// Counts start at the end of the warm-up.
#[derive(Serialize)]
struct Report {
    long_answer_tokens: usize,
    requests: u32,
    request_tokens: usize,
    #[serde(rename = "parkings")]
    preemptions: u64,
    evictions: u64,
    objects_created: u64,
    /// The peak during the warm-up.
    resident_bytes: u64,
    peak_resident_bytes: u64,
}

/// An engine, and the seeded requests that it is sent.
struct Traffic {
    engine: Engine,
    rng: Rng,
    /// The tokens of each conversation so far.
    histories: [Vec<u32>; 4],
    /// Sequences that have not finished.
    live: Vec<SequenceId>,
    /// Tokens generated so far.
    tokens: usize,
    steps: usize,
    /// The most resident memory that has been seen, in bytes.
    peak: u64,
}

impl Soak {
    pub fn run(self) -> Result<()> {
        let checkpoint = self.model.checkpoint()?;
        let (mut model, mut resources) = Model::load(&checkpoint)?;
        let needed = (self.max_tokens as usize + 1).max(2 * MAX_HISTORY);
        let mut options = self.draft.apply(self.device.options(model.info(), Some(needed))?, &self.model)?;
        options.cache_ram = SNAPSHOT_BYTES;
        let context = options.settings().context_for(model.info())?;
        ensure!(
            needed <= context,
            "the soak needs a context of {needed} tokens, but it holds {context}; lower -n, or raise -c"
        );
        let setup = Setup::drafting(&mut model, &mut resources, &checkpoint, &options, |settings| {
            settings.sequences = SEQUENCES
        })?;
        let engine = load::engine(model, resources, &options, setup)?;
        let mut traffic = Traffic {
            engine,
            rng: Rng::new(0),
            histories: Default::default(),
            live: Vec::new(),
            tokens: 0,
            steps: 0,
            peak: 0,
        };

        traffic.warm_up()?;
        // A peak is compared with a peak: the heap shrinks and grows by a few snapshots all the time.
        let resident_bytes = traffic.peak;
        ensure!(
            resident_bytes > 0,
            "this system does not report a process's memory; run the soak test on another"
        );
        let counters = traffic.engine.counters();
        let stats = traffic.engine.stats();
        let long_answer_tokens = traffic.long_answer(self.max_tokens as usize)?;
        let report = Report {
            long_answer_tokens,
            requests: self.requests,
            request_tokens: traffic.serve(self.requests as usize)?,
            preemptions: traffic.engine.stats().preemptions - stats.preemptions,
            evictions: traffic.engine.stats().evictions - stats.evictions,
            objects_created: traffic.engine.counters().since(counters).objects,
            resident_bytes,
            peak_resident_bytes: traffic.peak,
        };

        let growth = report.peak_resident_bytes as f64 / resident_bytes as f64 - 1.0;
        let text = format!(
            "{long_answer_tokens} tokens in one sequence, and {} in {} requests, with {} preemptions and {} evictions\n\
             {} GPU objects created; resident memory {} in the warm-up, and at most {:.2}% more\n",
            report.request_tokens,
            report.requests,
            report.preemptions,
            report.evictions,
            report.objects_created,
            size(resident_bytes),
            100.0 * growth,
        );
        terminal::report(&report, self.json, text)?;
        ensure!(
            report.objects_created == 0 && growth <= MAX_GROWTH,
            "memory or GPU objects leak; please report this, with the device's name"
        );
        Ok(())
    }
}

impl Traffic {
    /// Touches every KV page, and runs the kernels of every context depth: a software adapter compiles them on first use.
    fn warm_up(&mut self) -> Result<()> {
        self.engine.compile_all()?;
        let deepest = self.engine.context() - 16;
        for depth in std::iter::successors(Some(deepest), |depth| (*depth > 64).then_some(depth / 3)) {
            let ids = drive::random_ids(&self.engine, &mut self.rng, depth + 2);
            pollster::block_on(self.engine.seed_cache(&ids[..depth], 0))?;
            self.engine.submit(Request::answer(&ids, drive::fixed_length(4, Sampling::at(1.0))))?;
            self.drain()?;
        }
        // The compiler's transient memory does not count.
        self.peak = 0;
        self.serve(WARM_UP_REQUESTS).map(drop)
    }

    fn long_answer(&mut self, tokens: usize) -> Result<usize> {
        let bar = terminal::tokens_bar("generating", tokens);
        let before = self.tokens;
        self.engine.submit(Request::answer(&[0], drive::fixed_length(tokens, Sampling::at(1.0))))?;
        while !self.engine.is_idle() {
            self.step()?;
            bar.set_position((self.tokens - before) as u64);
        }
        Ok(self.tokens - before)
    }

    /// Serves random requests, and cancels some. Returns how many tokens were generated.
    fn serve(&mut self, requests: usize) -> Result<usize> {
        let bar = terminal::count_bar("serving", requests, "requests");
        let before = self.tokens;
        for _ in bar.wrap_iter(0..requests) {
            let request = self.request();
            self.live.extend(self.engine.submit(request)?);
            if self.rng.below(8) == 0 {
                self.engine.cancel(self.live[self.rng.below(self.live.len())]);
            }
            // The load varies between an idle engine and more requests than can run at once.
            let target = self.rng.below(SEQUENCES + 4);
            while self.live.len() > target {
                self.step()?;
            }
        }
        self.drain().map(|()| self.tokens - before)
    }

    /// Continues one of the conversations with another message. One request in four forks into three choices.
    fn request(&mut self) -> Request {
        let Self { engine, rng, histories, .. } = self;
        let history = &mut histories[rng.below(4)];
        let added = 1 + rng.below(120);
        if history.len() > MAX_HISTORY {
            history.clear();
        }
        let boundaries = vec![history.len()];
        history.extend(drive::random_ids(engine, rng, added));
        let choices = (0..[1, 1, 1, 3][rng.below(4)]).map(|seed| {
            let mut generation = drive::fixed_length(1 + rng.below(40), Sampling::at(1.0));
            generation.seed = seed;
            generation.logprobs = (seed == 1).then_some(5);
            generation.into()
        });
        Request {
            tokens: Token::prompt(history),
            boundaries,
            choices: choices.collect(),
            ..Request::default()
        }
    }

    fn drain(&mut self) -> Result<()> {
        while !self.engine.is_idle() {
            self.step()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        for (id, event) in drive::step(&mut self.engine)? {
            match event {
                Event::Token { .. } => self.tokens += 1,
                Event::Finished(_) => self.live.retain(|&live| live != id),
                _ => {}
            }
        }
        self.steps += 1;
        if self.steps.is_multiple_of(16) || self.engine.is_idle() {
            self.peak = self.peak.max(resident_bytes().unwrap_or(0));
        }
        Ok(())
    }
}
