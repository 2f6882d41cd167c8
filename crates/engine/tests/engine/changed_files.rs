//! Model files that change between runs, and during one.

use minke_engine::Request;
use minke_testing::damage::{flip_bit, middle_of};
use minke_testing::{
    Device, Driver, Outcome, engine, files_under, greedy, on_disk, random_tokens, scratch, settings, synth,
};

#[test]
fn nothing_is_reported_or_cached_from_a_file_that_has_been_overwritten() {
    let folder = scratch();
    let cache = scratch();
    let model = synth(folder.path(), "");
    let settings = settings(|s| {
        s.chunk = 16;
        s.snapshot_interval = 16;
    });
    let mut engine = on_disk(engine(&model, [Device::Cpu.open()], &settings), cache.path());
    let request = || Request::answer(&random_tokens(0, 100), greedy(3));
    let sequence = engine.start(request());
    engine.steps(2);
    let cached = files_under(cache.path());

    flip_bit(&model, middle_of(&model), true);
    let outcome = Outcome::of(sequence, &engine.drain());
    assert!(outcome.tokens.is_empty() && outcome.end.unwrap().unwrap_err().contains("model.gguf any more"));
    assert_eq!(files_under(cache.path()), cached);

    flip_bit(&model, middle_of(&model), false);
    assert_eq!(engine.serve(request()).cached, 32);
}
