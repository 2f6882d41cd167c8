//! Who runs when: the queue, chunks, forks, parking and cancelling.

use minke_engine::{
    Choice, Engine, Error, Event, Finish, Generation, Report, Request, Reuse, Settings, Token,
};
use minke_formats::Checkpoint;
use minke_graph::Phase::Prefill;
use minke_models::Sampling;

use crate::support::{Device, Driver, Outcome, engine, fixture, greedy, random_tokens, scoring, settings};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): an_embedding_stands_in_for_its_token);
    tests!(suite.add([]):
        a_long_prompt_freezes_nobody,
        the_queue_is_in_order,
        cancelling_takes_one_step_and_keeps_the_prefill,
        each_request_may_use_the_whole_context,
        forks_share_their_prompt,
        forks_keep_their_turn_and_outlive_their_first,
    );
}

fn load(adjust: impl FnOnce(&mut Settings)) -> Engine {
    engine(&fixture("v4"), [Device::Cpu.open()], &settings(adjust))
}

fn asking(seed: u64, prompt: usize, answer: usize) -> Request {
    Request::answer(&random_tokens(seed, prompt), greedy(answer))
}

fn a_long_prompt_freezes_nobody() {
    let mut engine = load(|s| (s.sequences, s.pool) = (3, 2048));
    let talker = engine.start(asking(0, 5, 50));
    engine.steps(1);
    let (long, short) = (engine.start(asking(1, 1000, 1)), engine.start(asking(2, 30, 1)));
    let events = engine.steps(4);
    let answered = [talker, long, short].map(|sequence| Outcome::of(sequence, &events).tokens.len());
    assert_eq!(answered, [4, 0, 1]);
}

fn the_queue_is_in_order() {
    let mut engine = load(|s| s.sequences = 2);
    // The second needs all pages. The small ones behind it must not starve it.
    let ids = [10, 900, 10, 10, 10].map(|len| engine.start(asking(len as u64, len, 3)));
    let started = engine.drain().into_iter().filter(|(_, event)| matches!(event, Event::Started { .. }));
    assert_eq!(started.map(|(id, _)| id).collect::<Vec<_>>(), ids);
    engine.serve(asking(0, 1, 1));
}

fn cancelling_takes_one_step_and_keeps_the_prefill() {
    let mut engine = load(|s| s.chunk = 50);
    let (running, waiting) = (engine.start(asking(0, 400, 5)), engine.start(asking(1, 5, 5)));
    engine.steps(3);
    engine.cancel(running);
    engine.cancel(waiting);
    let (before, events) = (engine.counters(), engine.steps(1));
    assert!(engine.is_idle() && engine.counters().since(before).dispatches == 0);
    assert!([running, waiting].iter().all(|&id| Outcome::of(id, &events).end == Some(Ok(Finish::Cancelled))));
    assert_eq!(engine.serve(asking(0, 400, 5)).cached, 150);
}

/// The pool holds one context, and three sequences want all of it. With no room for checkpoints, parked ones are
/// computed again.
fn each_request_may_use_the_whole_context() {
    let run = |sequences, snapshot_bytes| {
        let mut engine =
            load(|s| (s.context, s.sequences, s.snapshot_bytes) = (Some(520), sequences, snapshot_bytes));
        let ids = [0, 1, 2].map(|seed| engine.start(asking(seed, 240, usize::MAX)));
        let events = engine.drain();
        let outcomes = ids.map(|id| Outcome::of(id, &events));
        assert!(
            outcomes.iter().all(|own| own.end == Some(Ok(Finish::ContextFull)) && own.tokens.len() == 280)
        );
        assert_eq!(engine.stats().preemptions > 0, sequences > 1);
        outcomes.map(|outcome| outcome.tokens)
    };
    let alone = run(1, 0);
    assert!(run(3, 0) == alone && run(3, 1 << 30) == alone);
}

fn forks_share_their_prompt() {
    for reuse in [Reuse::All, Reuse::Off] {
        let mut engine = load(|s| (s.sequences, s.pool, s.reuse) = (4, 6 * 256, reuse));
        let generation = |seed| {
            let mut generation = Generation::new(Sampling::at(1.0));
            (generation.seed, generation.max_tokens, generation.ignore_eos) = (seed, Some(9), true);
            generation
        };
        let prompt = random_tokens(0, 600);
        let choices = (0..4).map(generation).map(Choice::from).collect();
        let ids =
            engine.submit(Request { tokens: Token::prompt(&prompt), choices, ..Request::default() }).unwrap();
        let mut events = engine.steps(5);
        assert_eq!((engine.stats().running, engine.stats().pages_held), (4, 2 + 4));
        events.extend(engine.drain());
        for (seed, id) in (0..).zip(ids) {
            let (fork, alone) =
                (Outcome::of(id, &events), load(|_| {}).serve(Request::answer(&prompt, generation(seed))));
            assert_eq!((fork.cached, fork.tokens), (if seed == 0 { 0 } else { 599 }, alone.tokens));
        }
    }
}

fn an_embedding_stands_in_for_its_token(device: &Device) {
    let mut engine = engine(&fixture("llama"), [device.open()], &settings(|_| {}));
    let mut embedding = vec![0.0; engine.model().hidden];
    let checkpoint = Checkpoint::open(&fixture("llama")).unwrap();
    checkpoint.tensor("model.embed_tokens.weight").unwrap().decode_row(9, &mut embedding);
    let with = |embedding: &[f32]| {
        let mut request = scoring(&[4, 0, 6], 3, 2);
        request.tokens[1] =
            Token { embedding: Some(embedding.into()), ..Token::new(0, Prefill, Report::Nothing) };
        request
    };
    // The cache has the same ids, which must not stand in for the embedding.
    engine.continuation(&[4, 0, 6], 1);
    assert!(engine.serve(with(&embedding)).logits == engine.logits(&[4, 9, 6], 3)[2..]);
    assert!(matches!(engine.submit(with(&[0.0; 3])), Err(Error::BadEmbedding { .. })));
}

fn forks_keep_their_turn_and_outlive_their_first() {
    let mut engine = load(|s| (s.sequences, s.chunk) = (3, 16));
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
