//! Layers on several devices: what crosses between them, and what outlives the split.

use minke_engine::{Finish, Request, Reuse};
use minke_gpu::{Kernels, Stress};
use minke_graph::{Counters, Placement};

use super::Subject;
use crate::support::{
    Device, Driver, Need, Outcome, bits, engine, fixture, greedy, minke, on_disk, random_tokens, scoring,
    scratch, settings,
};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]):
        what_crosses_does_not_grow_with_the_context,
        a_checkpoint_serves_any_split,
        prompts_and_batches_go_through_in_parts,
    );
    tests!(suite.add([Need::Adapter]): two_adapters_answer_as_one, a_failed_device_elsewhere_is_rebuilt);
}

/// Both cuts lie between a layer that makes entries and one that reads them. Over two tokens, one entry of a block of two
/// is finished, and two of blocks of one.
fn what_crosses_does_not_grow_with_the_context() {
    let subject = Subject::new("--preset v41-tiny");
    let [near, far] = [1000, 60_000].map(|depth| {
        let backends = vec![Device::Cpu.open(), Device::Cpu.open(), subject.remote(Device::Cpu.open())];
        let mut engine = subject.engine(backends, Placement::cut_at(&[2, 5]), |s| s.context = Some(1 << 16));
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

/// Its pages reach the devices that only read them, too.
fn a_checkpoint_serves_any_split() {
    let (subject, cache, ids) = (Subject::new("--preset v41-tiny"), scratch(), random_tokens(0, 300));
    let run = |cuts: &[usize]| {
        let backends = (0..=cuts.len()).map(|_| Device::Cpu.open()).collect();
        let engine = subject.engine(backends, Placement::cut_at(cuts), |s| s.reuse = Reuse::Strict);
        let outcome = on_disk(engine, cache.path()).serve(scoring(&ids, 300, 299));
        (outcome.cached, bits(&outcome.logits))
    };
    let (cached, expected) = run(&[3]);
    assert!(cached == 0 && [run(&[]), run(&[2, 5])].iter().all(|own| *own == (299, expected.clone())));
}

fn prompts_and_batches_go_through_in_parts() {
    let run = |cuts: &[usize]| {
        let mut settings = settings(|s| {
            (s.chunk, s.sequences, s.pool, s.placement) = (8, 12, 4096, Placement::cut_at(cuts))
        });
        let backends = Vec::from_iter((0..=cuts.len()).map(|_| Device::Cpu.open()));
        settings.reuse = Reuse::Off;
        let mut engine = engine(&fixture("llama"), backends, &settings);
        let long = engine.start(scoring(&random_tokens(0, 64), 64, 60));
        let (mut events, mut steps) = (Vec::new(), 0);
        while !engine.is_idle() {
            (events, steps) = ([events, engine.steps(1)].into_iter().flatten().collect(), steps + 1);
        }
        let batch = Vec::from_iter((1..=12).map(|seed| engine.start(scoring(&random_tokens(seed, 4), 0, 0))));
        let before = engine.counters();
        events.extend(engine.steps(1));
        let stages = engine.counters().since(before).read_backs;
        events.extend(engine.drain());
        let logits = batch.into_iter().chain([long]).map(|own| bits(&Outcome::of(own, &events).logits));
        ([steps, stages], Vec::from_iter(logits))
    };
    let (whole, split) = (run(&[]), run(&[1]));
    // The prompt takes a quarter of the steps, and the batch's 16 rows are two parts of two stages.
    assert!((whole.0, split.0) == ([8, 1], [2, 4]) && whole.1 == split.1, "{:?} {:?}", whole.0, split.0);
}

fn two_adapters_answer_as_one() {
    let run = |devices: &str| {
        minke(&format!("run Hi -n 12 --seed 1 --device {devices}")).model(&fixture("trained")).both()
    };
    let ((one, _), (two, log)) = (run("0"), run("0,0"));
    assert!(one == two && log.matches("running on").count() == 2 && log.contains(", with layer"), "{log}");
}

fn a_failed_device_elsewhere_is_rebuilt() {
    let (subject, wgpu) = (Subject::new("--layers 0,0"), Device::Wgpu(Kernels::Auto));
    let failing = subject.remote(wgpu.open_under(Stress { lose_device: Some(0), ..Stress::default() }));
    let mut engine = subject.engine(vec![wgpu.open(), failing], Placement::cut_at(&[1]), |s| s.chunk = 4);
    let [first, second] = [(); 2].map(|()| engine.start(scoring(&random_tokens(0, 14), 14, 13)));
    let events = engine.drain();
    assert!(Outcome::of(first, &events).end.unwrap().unwrap_err().starts_with("on rank 1, "));
    assert_eq!(
        (Outcome::of(second, &events).end, engine.stats().device_restarts),
        (Some(Ok(Finish::Stop)), 1)
    );
}
