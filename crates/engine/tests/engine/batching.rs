//! Scheduling and continuous batching: the queue, chunked prefill, forks, preemption and cancellation.

use minke_engine::{Choice, Engine, Event, Finish, Generation, Request, Reuse, Settings, Token};
use minke_models::Sampling;
use minke_testing::{Device, Driver, Outcome, engine, fixture, greedy, random_tokens, settings};

fn load(adjust: impl FnOnce(&mut Settings)) -> Engine {
    engine(&fixture("v4"), [Device::Cpu.open()], &settings(adjust))
}

fn asking(seed: u64, prompt: usize, answer: usize) -> Request {
    Request::answer(&random_tokens(seed, prompt), greedy(answer))
}

#[test]
fn a_large_chunk_ends_at_its_depth() {
    let settings = settings(|s| {
        s.context = Some(4096);
        s.chunk = 1024;
        s.large_chunk_depth = 2048;
    });
    let folder = minke_testing::scratch();
    let model = minke_testing::synth(folder.path(), "--layers 0");
    let mut engine = engine(&model, [Device::Cpu.open()], &settings);
    engine.start(Request::answer(&random_tokens(0, 2100), greedy(1)));
    let done = engine.drain().into_iter().filter_map(|(_, event)| match event {
        Event::Prefilled { done } => Some(done),
        _ => None,
    });
    assert_eq!(Vec::from_iter(done), [1024, 1536, 2048, 2100]);
}

#[test]
fn a_long_prefill_stalls_no_other_sequence() {
    let mut engine = load(|s| {
        s.sequences = 3;
        s.pool = 2048;
    });
    let talker = engine.start(asking(0, 5, 50));
    engine.steps(1);
    let long = engine.start(asking(1, 1000, 1));
    let short = engine.start(asking(2, 30, 1));
    let events = engine.steps(4);
    let answered = [talker, long, short].map(|sequence| Outcome::of(sequence, &events).tokens.len());
    assert_eq!(answered, [4, 0, 1]);
}

#[test]
fn the_queue_is_in_order() {
    let mut engine = load(|s| s.sequences = 2);
    // The second request needs every page of the KV cache. The small requests behind it must not starve it.
    let ids = [10, 900, 10, 10, 10].map(|len| engine.start(asking(len as u64, len, 3)));
    let started = engine.drain().into_iter().filter(|(_, event)| matches!(event, Event::Started { .. }));
    assert_eq!(started.map(|(id, _)| id).collect::<Vec<_>>(), ids);
    engine.serve(asking(0, 1, 1));
}

#[test]
fn cancelling_takes_one_step_and_keeps_the_prefill() {
    let mut engine = load(|s| s.chunk = 50);
    let running = engine.start(asking(0, 400, 5));
    let waiting = engine.start(asking(1, 5, 5));
    engine.steps(3);
    engine.cancel(running);
    engine.cancel(waiting);
    let before = engine.counters();
    let events = engine.steps(1);
    assert!(engine.is_idle() && engine.counters().since(before).dispatches == 0);
    assert!([running, waiting].iter().all(|&id| Outcome::of(id, &events).end == Some(Ok(Finish::Cancelled))));
    assert_eq!(engine.serve(asking(0, 400, 5)).cached, 150);
}

/// The page pool holds one context, and three sequences each want all of it. With no room for snapshots, a preempted
/// sequence is computed again.
#[test]
fn each_request_may_use_the_whole_context() {
    let run = |sequences, snapshot_bytes| {
        let mut engine = load(|s| {
            s.context = Some(520);
            s.sequences = sequences;
            s.snapshot_bytes = snapshot_bytes;
        });
        let ids = [0, 1, 2].map(|seed| engine.start(asking(seed, 240, usize::MAX)));
        let events = engine.drain();
        let outcomes = ids.map(|id| Outcome::of(id, &events));
        assert!(
            outcomes
                .iter()
                .all(|outcome| outcome.end == Some(Ok(Finish::ContextFull)) && outcome.tokens.len() == 280)
        );
        assert_eq!(engine.stats().preemptions > 0, sequences > 1);
        outcomes.map(|outcome| outcome.tokens)
    };
    let alone = run(1, 0);
    assert!(run(3, 0) == alone && run(3, 1 << 30) == alone);
}

#[test]
fn forks_share_their_prompt() {
    for reuse in [Reuse::All, Reuse::Off] {
        let mut engine = load(|s| {
            s.sequences = 4;
            s.pool = 6 * 256;
            s.reuse = reuse;
        });
        let generation = |seed| {
            let mut generation = Generation::new(Sampling::at(1.0));
            generation.seed = seed;
            generation.max_tokens = Some(9);
            generation.ignore_eos = true;
            generation
        };
        let prompt = random_tokens(0, 600);
        let choices = (0..4).map(generation).map(Choice::from).collect();
        let ids =
            engine.submit(Request { tokens: Token::prompt(&prompt), choices, ..Request::default() }).unwrap();
        let mut events = engine.steps(5);
        assert_eq!((engine.stats().running, engine.stats().pages_held), (4, 2 + 4));
        events.extend(engine.drain());
        assert_eq!(ids.len(), 4);
        for (seed, id) in (0..).zip(ids) {
            let fork = Outcome::of(id, &events);
            let alone = load(|_| {}).serve(Request::answer(&prompt, generation(seed)));
            assert_eq!((fork.cached, fork.tokens), (if seed == 0 { 0 } else { 599 }, alone.tokens));
        }
    }
}

#[test]
fn forks_keep_their_place_in_the_queue_and_outlive_the_first_fork() {
    let mut engine = load(|s| {
        s.sequences = 3;
        s.chunk = 16;
    });
    let choices = (0..4).map(|_| greedy(2).into()).collect();
    let forks = engine.submit(Request { choices, ..asking(0, 100, 0) }).unwrap();
    let later = engine.start(asking(1, 5, 50));
    let mut events = engine.steps(2);
    engine.cancel(forks[0]);
    events.extend(engine.drain());
    let started = events.iter().filter_map(|(id, event)| match event {
        Event::Started { cached } => Some((*id, *cached)),
        _ => None,
    });
    assert!(started.eq([(forks[0], 0), (forks[1], 32), (forks[2], 99), (forks[3], 99), (later, 0)]));
}
