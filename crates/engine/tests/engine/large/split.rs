//! Pipeline parallelism: what is sent between devices, and what does not depend on where the layers are split.

use minke_engine::{Engine, Event, Finish, PAGE_TOKENS, Request, Reuse};
use minke_graph::{Counters, Placement};
use minke_testing::placement::SyntheticModel;
use minke_testing::{
    Device, Driver, Outcome, bits, engine, fixture, greedy, on_disk, random_tokens, scoring, scratch,
    settings,
};

/// Both cuts lie between a layer that writes compressed entries and one that reads them. Two tokens finish one entry at
/// compression ratio 2, and two at ratio 1.
#[test]
fn traffic_between_devices_does_not_grow_with_the_context() {
    let synthetic = SyntheticModel::new("--preset v41-tiny");
    let [near, far] = [1000, 60_000].map(|depth| {
        let backends = vec![Device::Cpu.open(), Device::Cpu.open(), synthetic.remote(Device::Cpu.open())];
        let mut engine =
            synthetic.engine(backends, Placement::cut_at(&[2, 5]), |s| s.context = Some(1 << 16));
        let ids = random_tokens(0, depth + 1);
        pollster::block_on(engine.seed_cache(&ids[..depth], 0)).unwrap();
        engine.start(Request { one_row_per_step: true, ..Request::answer(&ids, greedy(9)) });
        engine.steps(3);
        let before = engine.counters();
        engine.steps(2);
        engine.counters().since(before)
    });
    let Counters { crossed_bytes, wire_bytes, .. } = near;
    assert!(
        crossed_bytes == far.crossed_bytes && (15_000..20_000).contains(&crossed_bytes),
        "{near:?} {far:?}"
    );
    // Larger numbers take a byte more each. A page table would take 500.
    assert!(wire_bytes > 10_000 && far.wire_bytes.abs_diff(wire_bytes) < 40, "{near:?} {far:?}");
}

/// The snapshot's pages also reach the devices that only read them.
#[test]
fn a_snapshot_serves_any_split() {
    let synthetic = SyntheticModel::new("--preset v41-tiny");
    let cache = scratch();
    let ids = random_tokens(0, 300);
    let run = |cuts: &[usize]| {
        let backends = (0..=cuts.len()).map(|_| Device::Cpu.open()).collect();
        let engine = synthetic.engine(backends, Placement::cut_at(cuts), |s| s.reuse = Reuse::Strict);
        let outcome = on_disk(engine, cache.path()).serve(scoring(&ids, 300, 299));
        (outcome.cached, bits(&outcome.logits))
    };
    let (cached, expected) = run(&[3]);
    assert!(cached == 0 && [run(&[]), run(&[2, 5])].iter().all(|hit| *hit == (299, expected.clone())));
}

#[test]
fn prefill_and_batches_are_pipelined_in_parts() {
    let run = |cuts: &[usize]| {
        let mut settings = settings(|s| {
            s.chunk = 8;
            s.sequences = 12;
            s.pool = 4096;
            s.placement = Placement::cut_at(cuts);
        });
        let backends = Vec::from_iter((0..=cuts.len()).map(|_| Device::Cpu.open()));
        settings.reuse = Reuse::Off;
        let mut engine = engine(&fixture("llama"), backends, &settings);
        let long = engine.start(scoring(&random_tokens(0, 64), 64, 60));
        let mut events = Vec::new();
        let mut steps = 0;
        while !engine.is_idle() {
            events.extend(engine.steps(1));
            steps += 1;
        }
        let batch = Vec::from_iter((1..=12).map(|seed| engine.start(scoring(&random_tokens(seed, 4), 0, 0))));
        let before = engine.counters();
        events.extend(engine.steps(1));
        let stages = engine.counters().since(before).read_backs;
        events.extend(engine.drain());
        let logits =
            batch.into_iter().chain([long]).map(|sequence| bits(&Outcome::of(sequence, &events).logits));
        ([steps, stages], Vec::from_iter(logits))
    };
    let whole = run(&[]);
    let split = run(&[1]);
    // The prompt takes a quarter of the steps. One batch goes through both stages, and another through the first.
    assert!((whole.0, split.0) == ([8, 1], [2, 3]) && whole.1 == split.1, "{:?} {:?}", whole.0, split.0);
}

/// An engine for six sequences: on one device, or on two, of which the second is another rank's.
fn on_ranks(model: &SyntheticModel, is_split: bool, pages: usize) -> Engine {
    let second = is_split.then(|| model.remote(Device::Cpu.open()));
    let settings = settings(|s| {
        s.sequences = 6;
        s.context = Some(300);
        s.pool = pages * PAGE_TOKENS;
        s.drafts = true;
        s.placement = Placement::cut_at(if is_split { &[1] } else { &[] });
    });
    engine(&model.path, Vec::from_iter([Device::Cpu.open()].into_iter().chain(second)), &settings)
}

/// Qwen2's LM head is tied to its embedding, so its steps come back to the first device for a third stage.
#[test]
fn both_devices_work_in_every_decode_step() {
    for (name, stages) in [("llama", 2), ("decoders/qwen2", 3)] {
        let mut engine = on_ranks(&SyntheticModel::at(fixture(name)), true, 6);
        for seed in 0..6 {
            engine.start(Request {
                one_row_per_step: true,
                ..Request::answer(&random_tokens(seed, 3), greedy(20))
            });
        }
        engine.steps(3);
        for _ in 0..4 {
            let before = engine.counters();
            let tokens =
                engine.steps(1).iter().filter(|(_, event)| matches!(event, Event::Token { .. })).count();
            // The forward pass that ends in a step began in the one before, and as many stages of the next have run.
            assert_eq!((tokens, engine.counters().since(before).read_backs), (3, stages), "{name}");
        }
        let mut cancelled = Vec::from_iter(engine.steps(1).into_iter().map(|(sequence, _)| sequence));
        cancelled.dedup();
        for sequence in cancelled {
            engine.cancel(sequence);
        }
        // Two of the three that were in flight would be one batch, had their pass not begun.
        let tokens = engine.steps(1).iter().filter(|(_, event)| matches!(event, Event::Token { .. })).count();
        assert_eq!(tokens, 3, "{name}");
    }
}

/// The drafter runs on the last rank, between the stages of the batch that is in flight there.
#[test]
fn a_drafter_changes_no_token_of_batches_in_flight() {
    let model = SyntheticModel::new("--drafter dspark");
    let [expected, found] = [false, true].map(|is_split| {
        let second = is_split.then(|| model.remote(Device::Cpu.open()));
        let backends = Vec::from_iter([Device::Cpu.open()].into_iter().chain(second));
        let placement = Placement::cut_at(if is_split { &[1] } else { &[] });
        let mut engine = model.engine(backends, placement, |s| {
            s.sequences = 4;
            s.context = Some(256);
            s.pool = 8 * PAGE_TOKENS;
        });
        let started =
            [0, 1, 2, 3].map(|seed| engine.start(Request::answer(&random_tokens(seed, 5), greedy(24))));
        let events = engine.drain();
        let outcomes = started.map(|sequence| Outcome::of(sequence, &events));
        assert!(outcomes.iter().all(|outcome| !outcome.drafts.is_empty()));
        outcomes.map(|outcome| outcome.tokens)
    });
    assert_eq!(found, expected);
}

/// The sequences cross into their second page, for which the pool has too little room.
#[test]
fn batches_in_flight_change_no_token_under_cancelling_and_preemption() {
    for name in ["v4", "decoders/qwen2"] {
        let model = SyntheticModel::at(fixture(name));
        let [expected, found] = [false, true].map(|is_split| {
            let mut engine = on_ranks(&model, is_split, 5);
            let mut events = Vec::new();
            let mut started = Vec::new();
            for seed in 0..8 {
                let prompt = random_tokens(seed, 10).repeat(24);
                started.push(engine.start(Request::answer(&prompt, greedy(40))));
                events.extend(engine.steps(3 + seed as usize % 2));
                if is_split && seed % 3 == 2 {
                    let sequence = started[seed as usize - 1];
                    engine.cancel(sequence);
                    let next = engine.steps(1);
                    assert!(Outcome::of(sequence, &next).tokens.is_empty());
                    events.extend(next);
                }
            }
            events.extend(engine.drain());
            assert!(engine.stats().preemptions > 0 && engine.stats().pages_held == 0, "{name}");
            Vec::from_iter(started.into_iter().map(|sequence| Outcome::of(sequence, &events)))
        });
        let is_cancelled = |outcome: &Outcome| outcome.end == Some(Ok(Finish::Cancelled));
        assert_eq!(found.iter().filter(|outcome| is_cancelled(outcome)).count(), 2, "{name}");
        for (expected, found) in expected.iter().zip(&found) {
            let is_whole = found.tokens.len() == 40 || is_cancelled(found);
            assert!(is_whole && expected.tokens.starts_with(&found.tokens), "{name}: {found:?}");
        }
    }
}
