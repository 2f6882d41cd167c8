//! What only V4.1 has: Engram tables that stay on disk, and prefill steps that exit early.

use std::fs::File;
use std::io::Write;

use minke_engine::Request;
use minke_formats::Checkpoint;
use minke_testing::{
    Device, Driver, Outcome, bits, engine, greedy, random_tokens, scoring, scratch, settings, synth,
};

/// How many tokens the last layers' output depends on: two layers follow the last one that writes compressed entries,
/// each with a sliding window of 24.
const REACH: usize = 2 * 23 + 1;

/// Each step has one row, so the bytes of weights that it reads tell whether it exited early.
#[test]
fn only_tokens_that_logits_or_snapshots_depend_on_run_every_layer() {
    let folder = scratch();
    let ids = random_tokens(2, 300);
    let settings = settings(|s| {
        s.chunk = 1;
        s.snapshot_interval = 200;
    });
    let mut engine = engine(&synth(folder.path(), "--preset v41-tiny"), [Device::Cpu.open()], &settings);
    engine.start(Request { boundaries: vec![90], ..Request::answer(&ids, greedy(1)) });
    let bytes = Vec::from_iter(ids.iter().map(|_| {
        let before = engine.counters().dense_bytes;
        engine.steps(1);
        engine.counters().dense_bytes - before
    }));
    let deep = (0..ids.len()).filter(|&position| 10 * bytes[position] > 12 * bytes[0]);
    // The snapshots are at a message boundary, at the snapshot interval, and before the last token, whose logits are
    // computed too.
    let expected = (90 - REACH..90).chain(200 - REACH..200).chain(299 - REACH..300);
    assert_eq!(Vec::from_iter(deep), Vec::from_iter(expected));
}

#[test]
fn a_cancelled_prompt_leaves_no_stale_state() {
    let folder = scratch();
    let ids = random_tokens(3, 400);
    let settings = settings(|s| {
        s.chunk = 50;
        s.snapshot_interval = 200;
    });
    let open = || engine(&synth(folder.path(), "--preset v41-tiny"), [Device::Cpu.open()], &settings);
    let cold = open().serve(scoring(&ids, 400, 399)).logits;
    let mut engine = open();
    let first = engine.start(scoring(&ids, 400, 399));
    engine.steps(7);
    engine.cancel(first);
    engine.drain();
    let again = engine.serve(scoring(&ids, 400, 399));
    assert_eq!((again.cached, bits(&again.logits)), (200, bits(&cold)));
}

#[test]
fn tiles_of_scores_change_no_bit() {
    let folder = scratch();
    let ids = random_tokens(4, 200);
    let logits = |score_budget| {
        let settings = settings(|s| {
            s.chunk = 16;
            s.score_budget = score_budget;
        });
        bits(
            &engine(&synth(folder.path(), "--preset v41-tiny"), [Device::Cpu.open()], &settings)
                .logits(&ids, 190),
        )
    };
    assert_eq!(logits(16 * 23), logits(1 << 20));
}

#[test]
#[cfg_attr(windows, ignore = "Windows lets no mapped file shrink")]
fn a_table_that_shrinks_fails_only_the_request() {
    let folder = scratch();
    let model = synth(folder.path(), "--preset v41-tiny");
    let bytes = std::fs::read(&model).unwrap();
    let table = "per_layer_token_embd.weight";
    let kept = bytes.len() - Checkpoint::open(&model).unwrap().tensor(table).unwrap().size() as usize;
    let mut engine = engine(&model, [Device::Cpu.open()], &settings(|_| {}));
    let mut file = File::options().append(true).open(&model).unwrap();
    file.set_len(kept as u64).unwrap();
    let failed = Outcome::of(engine.start(Request::answer(&[9, 8], greedy(1))), &engine.drain());
    assert!(failed.end.unwrap().unwrap_err().contains("any more: it has shrunk"));

    file.write_all(&bytes[kept..]).unwrap();
    assert_eq!((engine.continuation(&[9, 8], 1).tokens.len(), engine.stats().device_restarts), (1, 0));
}
