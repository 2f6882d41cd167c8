//! `--precision int8` on the CPU, through a whole model.

use std::path::Path;

use minke_engine::{Engine, Reuse};
use minke_graph::Precision;
use minke_testing::{
    Device, Driver, bits, distance, engine, on_disk, random_tokens, scratch, settings, synth,
};

fn load(model: &Path, precision: Precision, chunk: usize) -> Engine {
    let settings = settings(|s| {
        s.precision = precision;
        s.chunk = chunk;
        s.reuse = Reuse::Strict;
    });
    engine(model, [Device::Cpu.open()], &settings)
}

/// Every expert is chosen, so that no near-tie in MoE routing can turn a small error into a large one.
#[test]
fn rounding_is_small_and_the_same_in_any_chunk() {
    let folder = scratch();
    let ids = random_tokens(0, 40);
    let model = synth(folder.path(), "--layers 0,128 --experts 2");
    let logits = |precision, chunk| load(&model, precision, chunk).logits(&ids, 30);
    let exact = logits(Precision::Exact, 512);
    let rounded = logits(Precision::Int8, 512);
    for (exact, rounded) in exact.iter().zip(&rounded) {
        // Each product is off by about 1 in 200, and a dozen follow each other.
        let share = distance(exact, rounded) / exact.iter().fold(0.0, |peak, logit| logit.abs().max(peak));
        assert!((1e-4..0.05).contains(&share), "{share}");
    }
    assert!(bits(&logits(Precision::Int8, 7)) == bits(&rounded));
}

#[test]
fn strict_reuse_keeps_precisions_apart() {
    let folder = scratch();
    let cache = scratch();
    let model = synth(folder.path(), "--layers 0");
    let cached = [Precision::Int8, Precision::Int8, Precision::Fast].map(|precision| {
        on_disk(load(&model, precision, 512), cache.path()).continuation(&random_tokens(0, 9), 1).cached
    });
    assert_eq!(cached, [0, 8, 0]);
}
