//! Sends random traffic through an engine, and checks that each sequence gets the logits that it gets alone.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use minke_engine::{
    Choice, Engine, Event, Generation, LogitsProcessor, Report, Request, Reuse, SequenceId, Token,
};
use minke_formats::Rng;
use minke_graph::{CacheType, Phase, Precision};
use minke_models::Sampling;

use crate::{Device, Driver, bits, engine, engine_with_drafter, on_disk, random_tokens, scratch, settings};

/// Lengths at which the V4 fixture changes behaviour: its short compressed blocks, its sliding window, its long
/// compressed blocks, the start of top-k selection, and pages.
const EDGES: [usize; 7] = [4, 21, 128, 140, 256, 384, 512];

const REQUESTS: usize = 36;

#[derive(Clone, Copy, PartialEq)]
pub enum Drafts {
    None,
    Lookup,
    ModelDrafter,
}

impl Drafts {
    /// A logit bias that leaves only two tokens, so that any drafter is often right.
    fn bias(self) -> Vec<(u32, f32)> {
        if self == Self::None { Vec::new() } else { vec![(5, 30.0), (6, 30.0)] }
    }
}

/// Records the logits that each token is sampled from.
#[derive(Clone, Default)]
struct LogitsRecorder(Arc<Mutex<Vec<Vec<f32>>>>);

impl LogitsProcessor for LogitsRecorder {
    fn mask(&mut self, logits: &mut [f32]) -> Result<(), String> {
        self.0.lock().unwrap().push(logits.to_vec());
        Ok(())
    }

    fn accept(&mut self, _: u32) {}
}

struct RequestRecord {
    /// Prompt and answer.
    ids: Vec<u32>,
    prompt: usize,
    cached: usize,
    recorder: LogitsRecorder,
}

struct Traffic {
    rng: Rng,
    engine: Engine,
    waiting: HashMap<SequenceId, RequestRecord>,
    /// The sequences that have started, in that order.
    records: Vec<RequestRecord>,
    running: HashMap<SequenceId, usize>,
    widest_step: usize,
    drafts: Drafts,
    /// Draft tokens that verification accepted.
    accepted: usize,
    /// Draft tokens that verification rejected.
    rejected: usize,
}

impl Traffic {
    /// Submits a new prompt that ends near one of [`EDGES`], or the start of an earlier conversation with another ending.
    /// A burst has a fork for every sequence slot, and together they will soon need more pages than there are.
    fn arrive(&mut self, burst: bool) {
        let Self { rng, records, drafts, .. } = self;
        let earlier = (!records.is_empty()).then(|| &records[rng.below(records.len())]);
        let (kept, added) = match (earlier, rng.below(6)) {
            _ if burst => (&[][..], 251),
            (Some(record), 0) => (&record.ids[..record.prompt], 0),
            (Some(record), 1 | 2) if record.ids.len() < 560 => (&record.ids[..], 1 + rng.below(5)),
            (Some(record), 3) => (&record.ids[..record.prompt / 2], 1 + rng.below(20)),
            _ => (&[][..], (EDGES[rng.below(EDGES.len())] + 2).saturating_sub(rng.below(9)).max(1)),
        };
        let ids = [kept, &random_tokens(rng.below(1 << 30) as u64, added)].concat();
        let recorders: Vec<_> = (0..if burst { 12 } else { [1, 1, 2, 3][rng.below(4)] })
            .map(|_| LogitsRecorder::default())
            .collect();
        let choice = |recorder: &LogitsRecorder| {
            let mut generation = Generation::new(Sampling::at(1.0));
            generation.seed = rng.below(1000) as u64;
            generation.max_tokens = Some(1 + 8 * usize::from(burst) + rng.below(14));
            generation.logit_bias = drafts.bias();
            Choice { logits_processor: Some(Box::new(recorder.clone())), ..generation.into() }
        };
        let choices = recorders.iter().map(choice).collect();
        let request = Request {
            tokens: Token::prompt(&ids),
            boundaries: vec![ids.len() / 2],
            choices,
            ..Request::default()
        };
        for (id, recorder) in self.engine.submit(request).unwrap().into_iter().zip(recorders) {
            self.waiting
                .insert(id, RequestRecord { ids: ids.clone(), prompt: ids.len(), cached: 0, recorder });
        }
    }

    fn cancel(&mut self) {
        let mut live: Vec<_> = self.waiting.keys().chain(self.running.keys()).copied().collect();
        live.sort();
        self.engine.cancel(live[self.rng.below(live.len())]);
    }

    fn step(&mut self) {
        let mut outputs = 0;
        for (id, event) in self.engine.steps(1) {
            match event {
                Event::Started { cached } => {
                    self.running.insert(id, self.records.len());
                    self.records.push(RequestRecord { cached, ..self.waiting.remove(&id).unwrap() });
                }
                Event::Token { token, .. } => {
                    let record = &mut self.records[self.running[&id]];
                    outputs += usize::from(record.ids.len() > record.prompt);
                    record.ids.push(token);
                }
                Event::Finished(_) => {
                    assert!(self.running.remove(&id).is_some() != self.waiting.remove(&id).is_some())
                }
                Event::Drafted { verified, accepted } => {
                    self.accepted += accepted;
                    self.rejected += verified - accepted;
                }
                Event::Failed(error) => panic!("{error}"),
                _ => {}
            }
        }
        self.widest_step = self.widest_step.max(outputs);
    }
}

/// Sends random traffic through an engine, restarts it halfway, and compares each sequence with a run on its own.
pub fn check_traffic(model: &Path, device: &Device, reuse: Reuse, drafts: Drafts, seed: u64) {
    let folder = scratch();
    let mut rng = Rng::new(seed);
    let load = |rng: &mut Rng| {
        let settings = settings(|s| {
            s.precision = Precision::Fast;
            s.cache_type = CacheType::F16;
            s.reuse = reuse;
            s.context = Some(640);
            s.chunk = 33 + rng.below(200);
            s.sequences = 12;
            s.pool = 12 * 256;
            s.snapshot_bytes = 1_500_000;
            s.snapshot_interval = 200;
            s.disk_pages_per_step = 1;
            s.drafts = drafts != Drafts::None;
        });
        let engine = match drafts {
            Drafts::ModelDrafter => engine_with_drafter([model; 2], device, &settings),
            _ => engine(model, [device.open()], &settings),
        };
        on_disk(engine, folder.path())
    };
    let engine = load(&mut rng);

    let mut traffic = Traffic {
        rng,
        engine,
        waiting: HashMap::new(),
        running: HashMap::new(),
        records: Vec::new(),
        widest_step: 0,
        drafts,
        accepted: 0,
        rejected: 0,
    };
    let mut stats = Vec::new();
    for request in 0..REQUESTS {
        traffic.arrive(request % 16 == 15);
        if traffic.rng.below(5) == 0 {
            traffic.cancel();
        }
        for _ in 0..traffic.rng.below(5) {
            traffic.step();
        }
        // Restarts the engine as after a crash, with another prefill chunk size.
        if request == REQUESTS / 2 {
            stats.push(std::mem::replace(&mut traffic.engine, load(&mut traffic.rng)).stats());
            traffic.waiting.clear();
            traffic.running.clear();
        }
    }
    while !traffic.engine.is_idle() {
        traffic.step();
    }
    stats.push(traffic.engine.stats());
    assert!(traffic.waiting.is_empty() && traffic.running.is_empty() && stats[1].pages_held == 0);
    let covered = [
        traffic.widest_step > 8,
        stats.iter().any(|stats| stats.preemptions > 0),
        stats.iter().any(|stats| stats.evictions > 0),
        stats[1].disk_hits > 0,
        drafts == Drafts::None || traffic.accepted.min(traffic.rejected) > 20,
    ];
    assert!(covered == [true; 5], "seed {seed} is too tame: {covered:?}");
    compare_with_solo_runs(model, device, reuse, &traffic, seed);
}

/// Runs each sequence alone, and compares its logits bit for bit. A cached prefix was computed in the phases (prefill or
/// decode) that it had in one of the earlier sequences, so each of those is tried.
fn compare_with_solo_runs(
    model: &Path,
    device: &Device,
    reuse: Reuse,
    Traffic { records, drafts, .. }: &Traffic,
    seed: u64,
) {
    let settings = settings(|s| {
        s.precision = Precision::Fast;
        s.cache_type = CacheType::F16;
        s.reuse = Reuse::Off;
    });
    let mut solo = engine(model, [device.open()], &settings);
    let mut histories = Vec::<(&[u32], Vec<Phase>)>::new();
    let mut compared = 0;
    for (index, RequestRecord { ids, prompt, cached, recorder }) in records.iter().enumerate() {
        let uncached_phases: Vec<_> =
            (0..ids.len()).map(|at| if at < *prompt { Phase::Prefill } else { Phase::Decode }).collect();
        let sources = histories
            .iter()
            .filter(|(other, _)| reuse == Reuse::Matching && other.starts_with(&ids[..*cached]));
        let mut candidates: Vec<_> =
            sources.map(|(_, phases)| [&phases[..*cached], &uncached_phases[*cached..]].concat()).collect();
        candidates.extend((candidates.is_empty()).then_some(uncached_phases));
        candidates.dedup();

        let seen = recorder.0.lock().unwrap();
        if !seen.is_empty() {
            let found = candidates.into_iter().find(|phases| {
                let report_at = |at: usize| if at + 1 < *prompt { Report::Nothing } else { Report::Logits };
                let tokens = (0..prompt + seen.len() - 1)
                    .map(|at| Token::new(ids[at], phases[at], report_at(at)))
                    .collect();
                compared += 1;
                let mut rows =
                    solo.serve(Request { tokens, one_row_per_step: true, ..Request::default() }).logits;
                for (token, bias) in drafts.bias() {
                    for logits in &mut rows {
                        logits[token as usize] += bias;
                    }
                }
                bits(&rows) == bits(&seen)
            });
            candidates = vec![
                found.unwrap_or_else(|| panic!("seed {seed}: sequence {index}, {cached} of {prompt} cached")),
            ];
        }
        histories.extend(candidates.into_iter().map(|phases| (&ids[..], phases)));
    }
    assert!(compared > 0, "seed {seed}: no sequence sampled a token");
}
