//! Random arrivals, cancellations, forks, evictions, parking, restarts and drafts change no bit of any sequence's logits.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use minke_engine::{
    Choice, Engine, Event, Generation, LogitsProcessor, Report, Request, Reuse, SequenceId, Token,
};
use minke_formats::Rng;
use minke_graph::{CacheType, Phase, Precision};
use minke_models::Sampling;

use crate::support::{
    Device, Driver, bits, copy_fixture, drafting, engine, fixture, on_disk, random_tokens, read_json,
    scratch, settings, synth,
};
use crate::{Suite, tests};

/// The fixture's short blocks, its window, its long blocks, the start of selection, and pages.
const EDGES: [usize; 7] = [4, 21, 128, 140, 256, 384, 512];
const REQUESTS: usize = 36;

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): strict_hits_equal_cold_runs, any_hit_equals_the_uninterrupted_conversation);
    tests!(suite.add([]): so_it_is_in_the_other_families, so_it_is_with_each_drafter);
}

fn strict_hits_equal_cold_runs(device: &Device) {
    seeds(device).for_each(|seed| check(&fixture("v4"), device, Reuse::Strict, Drafts::None, 2 * seed));
}

fn any_hit_equals_the_uninterrupted_conversation(device: &Device) {
    seeds(device).for_each(|seed| check(&fixture("v4"), device, Reuse::Matching, Drafts::None, 2 * seed + 1));
}

fn so_it_is_in_the_other_families() {
    let folder = scratch();
    let (llama, config) = (folder.path().join("llama"), "config.json");
    copy_fixture("llama", &llama);
    let mut longer = read_json(&llama.join(config));
    longer["max_position_embeddings"] = 1024.into();
    std::fs::write(llama.join(config), longer.to_string()).unwrap();
    for model in [synth(folder.path(), "--preset v41-tiny"), fixture("v2"), llama] {
        check(&model, &Device::Cpu, Reuse::Matching, Drafts::None, 1);
    }
}

fn so_it_is_with_each_drafter() {
    for options in ["--drafter mtp", "--drafter dspark --preset v41-tiny"] {
        let folder = scratch();
        check(&synth(folder.path(), options), &Device::Cpu, Reuse::Matching, Drafts::ModelDrafter, 1);
    }
    check(&fixture("v4"), &Device::Cpu, Reuse::Matching, Drafts::Lookup, 1);
}

#[derive(Clone, Copy, PartialEq)]
enum Drafts {
    None,
    Lookup,
    ModelDrafter,
}

impl Drafts {
    /// Among two tokens, any drafter is often right.
    fn bias(self) -> Vec<(u32, f32)> {
        if self == Self::None { Vec::new() } else { vec![(5, 30.0), (6, 30.0)] }
    }
}

fn seeds(device: &Device) -> std::ops::Range<u64> {
    0..if matches!(device, Device::Cpu) { 3 } else { 1 }
}

/// Sees the logits that each token is drawn from.
#[derive(Clone, Default)]
struct Witness(Arc<Mutex<Vec<Vec<f32>>>>);

impl LogitsProcessor for Witness {
    fn mask(&mut self, logits: &mut [f32]) -> Result<(), String> {
        self.0.lock().unwrap().push(logits.to_vec());
        Ok(())
    }

    fn accept(&mut self, _: u32) {}
}

struct Record {
    /// Prompt and answer.
    ids: Vec<u32>,
    prompt: usize,
    cached: usize,
    witness: Witness,
}

struct Traffic {
    rng: Rng,
    engine: Engine,
    waiting: HashMap<SequenceId, Record>,
    /// In the order in which they started.
    records: Vec<Record>,
    running: HashMap<SequenceId, usize>,
    widest_step: usize,
    drafts: Drafts,
    /// Guesses that were accepted, and those that were not.
    tokens: [usize; 2],
}

impl Traffic {
    /// A new prompt that ends near an edge, or the start of an earlier conversation with another ending. A burst has
    /// a fork for every slot, and they are about to need more pages than there are.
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
        let witnesses: Vec<_> =
            (0..if burst { 12 } else { [1, 1, 2, 3][rng.below(4)] }).map(|_| Witness::default()).collect();
        let choice = |witness: &Witness| {
            let mut generation = Generation::new(Sampling::at(1.0));
            (generation.seed, generation.max_tokens) =
                (rng.below(1000) as u64, Some(1 + 8 * usize::from(burst) + rng.below(14)));
            generation.logit_bias = drafts.bias();
            Choice { logits_processor: Some(Box::new(witness.clone())), ..generation.into() }
        };
        let choices = witnesses.iter().map(choice).collect();
        let request = Request {
            tokens: Token::prompt(&ids),
            boundaries: vec![ids.len() / 2],
            choices,
            ..Request::default()
        };
        for (id, witness) in self.engine.submit(request).unwrap().into_iter().zip(witnesses) {
            self.waiting.insert(id, Record { ids: ids.clone(), prompt: ids.len(), cached: 0, witness });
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
                    self.records.push(Record { cached, ..self.waiting.remove(&id).unwrap() });
                }
                Event::Token { token, .. } => {
                    let record = &mut self.records[self.running[&id]];
                    outputs += usize::from(record.ids.len() > record.prompt);
                    record.ids.push(token);
                }
                Event::Finished(_) => {
                    assert!(self.running.remove(&id).is_some() != self.waiting.remove(&id).is_some())
                }
                Event::Drafted { verified: checked, accepted } => {
                    self.tokens = [self.tokens[0] + accepted, self.tokens[1] + checked - accepted];
                }
                Event::Failed(error) => panic!("{error}"),
                _ => {}
            }
        }
        self.widest_step = self.widest_step.max(outputs);
    }
}

fn check(model: &Path, device: &Device, reuse: Reuse, drafts: Drafts, seed: u64) {
    let (folder, mut rng) = (scratch(), Rng::new(seed));
    let load = |rng: &mut Rng| {
        let settings = settings(|s| {
            s.precision = Precision::Fast;
            (s.cache_type, s.reuse, s.context, s.chunk) =
                (CacheType::F16, reuse, Some(640), 33 + rng.below(200));
            (s.sequences, s.pool, s.snapshot_bytes, s.snapshot_interval) = (12, 12 * 256, 1_500_000, 200);
            (s.disk_pages_per_step, s.drafts) = (1, drafts != Drafts::None);
        });
        let engine = match drafts {
            Drafts::ModelDrafter => drafting([model; 2], device, &settings),
            _ => engine(model, [device.open()], &settings),
        };
        on_disk(engine, folder.path())
    };
    let (engine, (waiting, running, records)) = (load(&mut rng), Default::default());
    let mut traffic =
        Traffic { rng, engine, waiting, running, records, widest_step: 0, drafts, tokens: [0; 2] };
    let mut stats = Vec::new();
    for request in 0..REQUESTS {
        traffic.arrive(request % 16 == 15);
        if traffic.rng.below(5) == 0 {
            traffic.cancel();
        }
        (0..traffic.rng.below(5)).for_each(|_| traffic.step());
        // As after a crash, and with another chunk.
        if request == REQUESTS / 2 {
            stats.push(std::mem::replace(&mut traffic.engine, load(&mut traffic.rng)).stats());
            (traffic.waiting, traffic.running) = Default::default();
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
        drafts == Drafts::None || traffic.tokens.iter().all(|&count| count > 20),
    ];
    assert!(covered == [true; 5], "seed {seed} is too tame: {covered:?}");
    compare_with_solo_runs(model, device, reuse, &traffic, seed);
}

/// What a sequence found cached has the classes that it had in one of those before it.
fn compare_with_solo_runs(
    model: &Path,
    device: &Device,
    reuse: Reuse,
    Traffic { records, drafts, .. }: &Traffic,
    seed: u64,
) {
    let settings =
        settings(|s| (s.precision, s.cache_type, s.reuse) = (Precision::Fast, CacheType::F16, Reuse::Off));
    let (mut solo, mut histories) =
        (engine(model, [device.open()], &settings), Vec::<(&[u32], Vec<Phase>)>::new());
    for (index, Record { ids, prompt, cached, witness }) in records.iter().enumerate() {
        let own: Vec<_> =
            (0..ids.len()).map(|at| if at < *prompt { Phase::Prefill } else { Phase::Decode }).collect();
        let sources = histories
            .iter()
            .filter(|(other, _)| reuse == Reuse::Matching && other.starts_with(&ids[..*cached]));
        let mut candidates: Vec<_> =
            sources.map(|(_, classes)| [&classes[..*cached], &own[*cached..]].concat()).collect();
        candidates.extend((candidates.is_empty()).then_some(own));
        candidates.dedup();

        let seen = witness.0.lock().unwrap();
        if !seen.is_empty() {
            let found = candidates.into_iter().find(|classes| {
                let want = |at: usize| if at + 1 < *prompt { Report::Nothing } else { Report::Logits };
                let tokens = (0..prompt + seen.len() - 1)
                    .map(|at| Token::new(ids[at], classes[at], want(at)))
                    .collect();
                let mut rows =
                    solo.serve(Request { tokens, one_row_per_step: true, ..Request::default() }).logits;
                for (token, bias) in drafts.bias() {
                    rows.iter_mut().for_each(|logits| logits[token as usize] += bias);
                }
                bits(&rows) == bits(&seen)
            });
            candidates = vec![
                found.unwrap_or_else(|| panic!("seed {seed}: sequence {index}, {cached} of {prompt} cached")),
            ];
        }
        histories.extend(candidates.into_iter().map(|classes| (&ids[..], classes)));
    }
}
