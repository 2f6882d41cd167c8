//! The scheduler with a KV cache manager, and a stand-in for the model whose next token is a hash of all before it.

use std::collections::{BTreeMap, HashSet, VecDeque};

use minke_graph::Phase;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::Scheduler;
use super::chunked_prefill::CHUNK_BESIDE_DECODE;
use crate::batch::{Batch, SequenceUpdate};
use crate::kv_cache::KvCacheManager;
use crate::kv_cache::tests::{FakeMemory, prefix_hashes};
use crate::limits::{Limits, PAGE_TOKENS};
use crate::sequence::Sequence;
use crate::{Event, Finish, Request, SequenceId, Settings, Token};

struct Simulation {
    scheduler: Scheduler,
    kv_cache: KvCacheManager,
    memory: FakeMemory,
    pages: usize,
    in_flight: VecDeque<Batch>,
    /// Each sequence's tokens so far, and the length at which it ends.
    sequences: BTreeMap<SequenceId, (Vec<u32>, usize)>,
    events: Vec<(SequenceId, Event)>,
    computed_rows: usize,
}

impl Simulation {
    /// The pool holds exactly one context.
    fn new(sequences: usize, pages: usize, chunk: usize, snapshot_bytes: u64) -> Self {
        let limits = Limits::without_model(sequences, pages * PAGE_TOKENS, chunk);
        let memory = FakeMemory::new(sequences, pages, chunk.max(limits.decode_rows));
        let settings = Settings { snapshot_bytes, snapshot_interval: 200, ..Settings::default() };
        Self {
            scheduler: Scheduler::new(limits),
            kv_cache: memory.manager(&settings),
            memory,
            pages,
            in_flight: VecDeque::new(),
            sequences: BTreeMap::new(),
            events: Vec::new(),
            computed_rows: 0,
        }
    }

    fn submit(&mut self, prompt: &[u32], new_tokens: usize, choices: usize) -> Vec<SequenceId> {
        let request = Request { tokens: Token::prompt(prompt), ..Request::default() };
        let ids = self.scheduler.new_ids(choices);
        for &id in &ids {
            let mut sequence = Sequence::new(id, &ids, &request);
            sequence.max_len = Some(prompt.len() + new_tokens);
            self.scheduler.add(sequence);
            self.sequences.insert(id, (prompt.to_vec(), prompt.len() + new_tokens));
        }
        ids
    }

    fn step(&mut self) -> Batch {
        self.scheduler.end_cancelled(&mut self.kv_cache);
        self.in_flight.retain(|batch| self.scheduler.is_still_running(batch));
        if self.in_flight.is_empty() {
            self.in_flight.push_back(self.scheduler.schedule(&mut self.kv_cache));
        }
        while let Some(next) =
            self.scheduler.schedule_behind(&Vec::from_iter(&self.in_flight), &mut self.kv_cache)
        {
            self.in_flight.push_back(next);
        }
        let batch = self.in_flight.pop_front().unwrap();
        pollster::block_on(self.kv_cache.run_copies(&mut self.memory)).unwrap();
        self.assert_writes_are_private(&batch);
        let mut updates = Vec::new();
        for scheduled in &batch.sequences {
            let (ids, max_len) = self.sequences.get_mut(&scheduled.id).unwrap();
            let positions = &scheduled.positions;
            let hash = self.memory.forward(&scheduled.page_table, &ids[..positions.end], positions.start);
            self.computed_rows += positions.len();
            let tokens = Vec::from_iter(scheduled.reaches_end.then_some(hash));
            ids.extend(&tokens);
            let end = (ids.len() == *max_len).then_some(Ok(Finish::MaxTokens));
            updates.push(SequenceUpdate { computed: positions.end, tokens, events: Vec::new(), end });
        }
        self.scheduler.update(&batch, updates, Ok(None), &mut self.kv_cache);
        pollster::block_on(self.kv_cache.run_copies(&mut self.memory)).unwrap();
        self.events.extend(self.scheduler.take_events());
        batch
    }

    /// No two sequences have one slot, and none writes to a page that another holds.
    fn assert_writes_are_private(&self, batch: &Batch) {
        let slots: HashSet<_> = batch.sequences.iter().map(|scheduled| scheduled.page_table.slot).collect();
        assert_eq!(slots.len(), batch.sequences.len());
        for scheduled in &batch.sequences {
            let written = &scheduled.page_table.pages[scheduled.positions.start / PAGE_TOKENS..];
            for other in self.scheduler.running.iter().filter(|other| other.id != scheduled.id) {
                assert!(self.kv_cache.page_table(other.id).pages.iter().all(|page| !written.contains(page)));
            }
        }
    }

    /// Steps until idle, and checks that every page has come back.
    fn drain(&mut self) {
        while !self.scheduler.is_idle() {
            let events = self.events.len();
            let batch = self.step();
            assert!(!batch.sequences.is_empty() || self.events.len() > events, "a step made no progress");
        }
        assert_eq!(self.kv_cache.pages_free_without_snapshots(), self.pages);
    }

    fn order_of(&self, is_wanted: fn(&Event) -> bool) -> Vec<SequenceId> {
        self.events.iter().filter(|(_, event)| is_wanted(event)).map(|(id, _)| *id).collect()
    }
}

fn prompt(first: u32, len: usize) -> Vec<u32> {
    (first..).take(len).collect()
}

/// The tokens of a sequence that runs alone and without a KV cache.
fn reference(mut ids: Vec<u32>, len: usize) -> Vec<u32> {
    while ids.len() < len {
        ids.push(prefix_hashes(&ids)[ids.len() - 1]);
    }
    ids
}

fn rows(batch: &Batch) -> Vec<(SequenceId, Phase, usize)> {
    batch
        .sequences
        .iter()
        .map(|scheduled| (scheduled.id, scheduled.phase(), scheduled.positions.len()))
        .collect()
}

#[test]
fn small_requests_do_not_overtake_a_large_one() {
    let mut simulation = Simulation::new(2, 4, 512, 1 << 20);
    let ids = [(0, 10), (100, 900), (2000, 10), (3000, 10)]
        .map(|(first, len)| simulation.submit(&prompt(first, len), 3, 1)[0]);
    simulation.drain();
    assert_eq!(simulation.order_of(|event| matches!(event, Event::Started { .. })), ids);
}

#[test]
fn a_long_prompt_holds_up_neither_a_short_prompt_nor_an_answer() {
    let mut simulation = Simulation::new(2, 16, 512, 1 << 20);
    let long = simulation.submit(&prompt(0, 3000), 1, 1)[0];
    let short = simulation.submit(&prompt(5000, 12), 5, 1)[0];
    assert_eq!(rows(&simulation.step()), [(long, Phase::Prefill, 500), (short, Phase::Prefill, 12)]);
    assert_eq!(
        rows(&simulation.step()),
        [(long, Phase::Prefill, CHUNK_BESIDE_DECODE), (short, Phase::Decode, 1)]
    );
}

#[test]
fn the_newest_sequence_is_preempted_and_resumes_from_its_snapshot() {
    let mut simulation = Simulation::new(2, 3, 512, 1 << 20);
    let older = simulation.submit(&prompt(0, 250), 20, 1)[0];
    let newer = simulation.submit(&prompt(1000, 240), 30, 1)[0];
    simulation.drain();
    assert_eq!(simulation.scheduler.preemptions(), 1);
    assert_eq!(simulation.order_of(|event| matches!(event, Event::Finished(_))), [older, newer]);
    assert_eq!(simulation.computed_rows, 269 + 269, "no row is computed twice");
}

#[test]
fn forks_compute_their_prompt_once_and_share_its_pages() {
    let mut simulation = Simulation::new(3, 5, 512, 1 << 20);
    simulation.submit(&prompt(0, 600), 10, 3);
    while simulation.scheduler.running() < 3 {
        simulation.step();
    }
    assert_eq!(simulation.kv_cache.held_pages().len(), 2 + 3);
    simulation.drain();
    assert_eq!(simulation.computed_rows, 599 + 3 * 10);
}

#[test]
fn a_cancelled_prompt_ends_in_one_step_and_stays_cached() {
    let mut simulation = Simulation::new(1, 4, 100, 1 << 20);
    let id = simulation.submit(&prompt(0, 900), 5, 1)[0];
    simulation.step();
    simulation.scheduler.cancel(id);
    assert!(simulation.step().sequences.is_empty() && simulation.scheduler.is_idle());
    simulation.submit(&prompt(0, 900), 5, 1);
    assert_eq!(simulation.step().sequences[0].positions, 100..200);
}

#[test]
fn each_device_gets_a_batch_and_a_new_prompt_waits_one_pass() {
    let mut simulation = Simulation::new(8, 8, 512, 0);
    simulation.scheduler.limits.pipelined_devices = 3;
    for first in 0..6 {
        simulation.submit(&prompt(100 * first, 5), 20, 1);
    }
    simulation.step();
    let ids = |batch: Batch| Vec::from_iter(batch.sequences.iter().map(|scheduled| scheduled.id.0));
    assert_eq!([(); 4].map(|()| ids(simulation.step())), [[1, 2], [3, 4], [5, 6], [1, 2]]);
    assert_eq!(simulation.in_flight.len(), 2);
    simulation.submit(&prompt(1000, 5), 20, 1);
    assert_eq!([(); 3].map(|()| ids(simulation.step())), [&[3, 4][..], &[5, 6], &[7, 1, 2, 3, 4, 5, 6]]);
}

#[derive(Clone, Debug)]
enum Action {
    /// Prompts of one `theme` are prefixes of each other.
    Submit {
        theme: u32,
        len: usize,
        new_tokens: usize,
        choices: usize,
    },
    Cancel(prop::sample::Index),
    Steps(usize),
}

fn action() -> impl Strategy<Value = Action> {
    let submit = (0..3u32, 1..600usize, 1..160usize, 1..4usize)
        .prop_map(|(theme, len, new_tokens, choices)| Action::Submit { theme, len, new_tokens, choices });
    prop_oneof![4 => submit, 1 => any::<prop::sample::Index>().prop_map(Action::Cancel), 3 => (1..40usize).prop_map(Action::Steps)]
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// `FakeMemory::forward` also checks every KV entry that each row reads.
    #[test]
    fn any_traffic_ends_with_the_right_tokens_and_all_pages_free(
        sequences in 1..5usize,
        devices in 1..4usize,
        pages in 3..6usize,
        chunk in prop::sample::select(vec![7usize, 64, 512]),
        snapshot_bytes in prop::sample::select(vec![0u64, 2000, 1 << 20]),
        actions in prop::collection::vec(action(), 1..16),
    ) {
        let mut simulation = Simulation::new(sequences, pages, chunk, snapshot_bytes);
        simulation.scheduler.limits.pipelined_devices = devices;
        let mut submitted = Vec::new();
        let mut cancelled = HashSet::new();
        for action in actions {
            match action {
                Action::Submit { theme, len, new_tokens, choices } => {
                    let prompt = prompt(1000 * theme, len);
                    let expected = reference(prompt.clone(), len + new_tokens);
                    submitted.extend(simulation.submit(&prompt, new_tokens, choices).into_iter().map(|id| (id, expected.clone())));
                }
                Action::Cancel(index) if !submitted.is_empty() => {
                    let (id, _) = *index.get(&submitted);
                    simulation.scheduler.cancel(id);
                    cancelled.insert(id);
                }
                Action::Cancel(_) => {}
                Action::Steps(count) => {
                    for _ in 0..count {
                        simulation.step();
                    }
                }
            }
        }
        simulation.drain();

        let mut finished = simulation.order_of(|event| matches!(event, Event::Finished(_)));
        finished.sort();
        prop_assert_eq!(finished, Vec::from_iter(submitted.iter().map(|(id, _)| *id)));
        for (id, expected) in submitted {
            let (ids, _) = &simulation.sequences[&id];
            prop_assert!(*ids == expected || (cancelled.contains(&id) && expected.starts_with(ids)));
        }
    }
}
