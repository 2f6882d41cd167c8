//! Pipeline parallelism: what is sent between devices, and what does not depend on where the layers are split.

use minke_engine::{Request, Reuse};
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
        crossed_bytes == far.crossed_bytes && (20_000..60_000).contains(&crossed_bytes),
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
    // The prompt takes a quarter of the steps, and the batch's 16 rows are two parts of two stages.
    assert!((whole.0, split.0) == ([8, 1], [2, 4]) && whole.1 == split.1, "{:?} {:?}", whole.0, split.0);
}
