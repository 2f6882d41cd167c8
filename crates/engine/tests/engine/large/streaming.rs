//! Expert streaming: what is read from disk, and what a failing file does.

use minke_graph::{Counters, Home};
use minke_testing::placement::{SyntheticModel, load_model};
use minke_testing::{Device, Disk, Driver, bits, random_tokens, scoring, scratch};

#[test]
fn a_chunk_reads_each_expert_once_and_hashed_ones_ahead() {
    let synthetic = SyntheticModel::new("--experts 40 --layers 0,4");
    let mut engine = synthetic.engine(vec![Device::Cpu.open()], synthetic.homes(Home::Slots), |_| {});
    engine.serve(scoring(&random_tokens(0, 400), 400, 399));
    let counters = engine.counters();
    let each = load_model(&synthetic.path).1.expert_bytes(0);
    let Counters { expert_uses, expert_misses, streamed_bytes, imported_bytes, .. } = counters;
    assert!(
        (60..=80).contains(&expert_uses) && expert_misses == expert_uses && imported_bytes == 0,
        "{counters:?}"
    );
    // The first experts that are prefetched for the second layer may be the wrong ones.
    assert!((expert_uses..expert_uses + 4).contains(&(streamed_bytes / each)), "{counters:?}");
    assert!(counters.experts_foreseen > 16, "{counters:?}");
}

/// Random predictions would get one expert in thirty right.
#[test]
fn the_next_layers_experts_are_prefetched() {
    let synthetic = SyntheticModel::new("--experts 64 --layers 4,4,4,4,4,4,4,4 --skewed");
    let mut engine = synthetic.engine(vec![Device::Cpu.open()], synthetic.homes(Home::Slots), |_| {});
    engine.logits(&random_tokens(0, 8), 1);
    let Counters { expert_misses, experts_foreseen, .. } = engine.counters();
    assert!(5 * experts_foreseen > expert_misses, "{experts_foreseen} of {expert_misses}");
}

#[test]
fn a_second_run_preloads_the_most_used_experts() {
    let synthetic = SyntheticModel::new("--experts 64");
    let cache = scratch();
    let misses = || {
        let mut placement = synthetic.homes(|_| Home::Slots(20));
        placement.streamer_factory = Some(std::sync::Arc::new(
            minke_stream::FileStreamerFactory::with_usage_store(Disk::open(cache.path(), 1 << 20)),
        ));
        let mut engine = synthetic.engine(vec![Device::Cpu.open()], placement, |_| {});
        (bits(&engine.logits(&random_tokens(0, 10), 5)), engine.counters().expert_misses)
    };
    let cold = misses();
    let warm = misses();
    assert!(cold.0 == warm.0 && cold.1 > 40 && warm.1 == 0, "{} {}", cold.1, warm.1);
}
