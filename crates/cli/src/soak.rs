use anyhow::{Result, ensure};
use minke_engine::{Engine, Event, Request, SequenceId, Token};
use minke_formats::Rng;
use minke_models::Model;
use serde::Serialize;

use super::args::{DeviceArgs, DraftArgs, ModelArgs};
use super::{drive, load, terminal};
use minke_models::Sampling;
use minke_runtime::setup::Setup;
use minke_runtime::setup::resident_bytes;
use minke_runtime::setup::size;

const SEQUENCES: usize = 8;
/// A conversation starts anew once it is this long.
const MAX_HISTORY: usize = 700;
/// Small, so that the warm-up fills it.
const CHECKPOINT_BYTES: u64 = 4_000_000;
/// Enough for the heap to reach its size.
const WARM_UP_REQUESTS: usize = 64;
const MAX_GROWTH: f64 = 0.01;

#[derive(clap::Args)]
pub struct Soak {
    /// Tokens to generate in one sequence
    #[arg(short = 'n', long, value_name = "N", default_value_t = 25_000)]
    max_tokens: u32,
    /// Requests to serve after that: new, continued, forked and cancelled ones, eight at a time
    #[arg(long, value_name = "N", default_value_t = 300)]
    requests: u32,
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

/// All of it counts from the end of the warm-up.
#[derive(Serialize)]
struct Report {
    long_answer_tokens: usize,
    requests: u32,
    request_tokens: usize,
    parkings: u64,
    evictions: u64,
    objects_created: u64,
    resident_bytes: u64,
    peak_resident_bytes: u64,
}

struct Traffic {
    engine: Engine,
    rng: Rng,
    histories: [Vec<u32>; 4],
    live: Vec<SequenceId>,
    tokens: usize,
    steps: usize,
    peak: u64,
}

impl Soak {
    pub fn run(self) -> Result<()> {
        let checkpoint = self.model.checkpoint()?;
        let (mut model, mut resources) = Model::load(&checkpoint)?;
        let needed = (self.max_tokens as usize + 1).max(2 * MAX_HISTORY);
        let mut options = self.draft.apply(self.device.options(model.info(), Some(needed))?, &self.model)?;
        options.cache_ram = CHECKPOINT_BYTES;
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
        // A peak is compared with a peak: the heap shrinks and grows by a few checkpoints all the time.
        let resident_bytes = traffic.peak;
        ensure!(resident_bytes > 0, "this system does not tell a process's memory; soak on another");
        let (counters, stats) = (traffic.engine.counters(), traffic.engine.stats());
        let long_answer_tokens = traffic.long_answer(self.max_tokens as usize)?;
        let report = Report {
            long_answer_tokens,
            requests: self.requests,
            request_tokens: traffic.serve(self.requests as usize)?,
            parkings: traffic.engine.stats().preemptions - stats.preemptions,
            evictions: traffic.engine.stats().evictions - stats.evictions,
            objects_created: traffic.engine.counters().since(counters).objects,
            resident_bytes,
            peak_resident_bytes: traffic.peak,
        };

        let growth = report.peak_resident_bytes as f64 / resident_bytes as f64 - 1.0;
        let text = format!(
            "{long_answer_tokens} tokens in one sequence, and {} in {} requests, with {} parkings and {} evictions\n\
             {} GPU objects created; resident memory {} in the warm-up, and at most {:.2}% more\n",
            report.request_tokens,
            report.requests,
            report.parkings,
            report.evictions,
            report.objects_created,
            size(resident_bytes),
            100.0 * growth,
        );
        terminal::report(&report, self.json, text)?;
        ensure!(
            report.objects_created == 0 && growth <= MAX_GROWTH,
            "something piles up; please report this, with the device's name"
        );
        Ok(())
    }
}

impl Traffic {
    /// Touches every page of the cache, and runs the kernels of every depth: a software adapter compiles them on use.
    fn warm_up(&mut self) -> Result<()> {
        self.engine.compile_all()?;
        let deepest = self.engine.context() - 16;
        for depth in std::iter::successors(Some(deepest), |depth| (*depth > 64).then_some(depth / 3)) {
            let ids = drive::random_ids(&self.engine, &mut self.rng, depth + 2);
            pollster::block_on(self.engine.seed_cache(&ids[..depth], 0))?;
            self.engine.submit(Request::answer(&ids, drive::exactly(4, Sampling::at(1.0))))?;
            self.drain()?;
        }
        // What compiling took for a moment does not count.
        self.peak = 0;
        self.serve(WARM_UP_REQUESTS).map(drop)
    }

    fn long_answer(&mut self, tokens: usize) -> Result<usize> {
        let (bar, before) = (terminal::tokens_bar("generating", tokens), self.tokens);
        self.engine.submit(Request::answer(&[0], drive::exactly(tokens, Sampling::at(1.0))))?;
        while !self.engine.is_idle() {
            self.step()?;
            bar.set_position((self.tokens - before) as u64);
        }
        Ok(self.tokens - before)
    }

    /// Returns the tokens that were generated.
    fn serve(&mut self, requests: usize) -> Result<usize> {
        let (bar, before) = (terminal::count_bar("serving", requests, "requests"), self.tokens);
        for _ in bar.wrap_iter(0..requests) {
            let request = self.request();
            self.live.extend(self.engine.submit(request)?);
            if self.rng.below(8) == 0 {
                self.engine.cancel(self.live[self.rng.below(self.live.len())]);
            }
            // Now a lull, now a queue.
            let target = self.rng.below(SEQUENCES + 4);
            while self.live.len() > target {
                self.step()?;
            }
        }
        self.drain().map(|()| self.tokens - before)
    }

    /// One of a few conversations, with another message.
    fn request(&mut self) -> Request {
        let Self { engine, rng, histories, .. } = self;
        let (history, added) = (&mut histories[rng.below(4)], 1 + rng.below(120));
        history.truncate(if history.len() > MAX_HISTORY { 0 } else { usize::MAX });
        let boundaries = vec![history.len()];
        history.extend(drive::random_ids(engine, rng, added));
        let choices = (0..[1, 1, 1, 3][rng.below(4)]).map(|seed| {
            let mut generation = drive::exactly(1 + rng.below(40), Sampling::at(1.0));
            (generation.seed, generation.logprobs) = (seed, (seed == 1).then_some(5));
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
                Event::Finished(_) => self.live.retain(|&own| own != id),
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
