//! A fault ends the requests that it touches, and nothing else.

use minke_engine::{Engine, Finish, Report, Request, Token};
use minke_formats::{Checkpoint, Tensor};
use minke_gpu::{Kernels, Stress};
use minke_graph::{Phase, Placement};
use minke_models::Model;
use minke_testing::{
    Device, Driver, Outcome, bits, copy_fixture, engine, files_under, fixture, greedy, on_disk,
    random_tokens, scoring, scratch, settings, synth,
};

use crate::common::minke;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): a_nan_fails_only_its_own_request, a_model_with_nans_caches_nothing, a_greedy_step_picks_no_nan);
    tests!(suite.add([Need::Adapter]):
        a_failed_device_is_rebuilt_for_those_that_wait,
        lost_tables_and_inputs_are_noticed,
        a_decode_step_queues_no_write,
    );
}

/// The next sequence gets the failed one's sequence slot and page, with the NaNs still in them.
fn a_nan_fails_only_its_own_request(device: &Device) {
    let ids = random_tokens(0, 30);
    let settings = settings(|s| s.sequences = 2);
    let expected = bits(&engine(&fixture("v4"), [device.open()], &settings).logits(&ids, 25));
    let mut engine = engine(&fixture("v4"), [device.open()], &settings);
    let poison = Token {
        embedding: Some(vec![f32::NAN; engine.model().hidden].into()),
        ..Token::new(0, Phase::Prefill, Report::Nothing)
    };
    let bad = engine.start(Request { tokens: vec![poison; 200], ..Request::answer(&[], greedy(5)) });
    let beside = engine.start(scoring(&ids, 25, 0));
    let after = engine.start(scoring(&ids, 25, 0));
    let events = engine.drain();
    assert!(Outcome::of(bad, &events).end.unwrap().unwrap_err().contains("not finite"));
    assert!([beside, after].iter().all(|&id| bits(&Outcome::of(id, &events).logits) == expected));
}

/// Only the prompt's token has a finite embedding, so the fault comes in a step that reads back no logits.
fn a_greedy_step_picks_no_nan(device: &Device) {
    let mut checkpoint = Checkpoint::open(&fixture("v4")).unwrap();
    let table = checkpoint.tensor("embed.weight").unwrap();
    let mut values = table.to_f32();
    values[table.cols()..].fill(f32::NAN);
    checkpoint.add_tensor(Tensor::from_f32("embed.weight", table.shape(), &values));
    let (model, resources) = Model::load(&checkpoint).unwrap();
    let settings = settings(|_| {});
    let mut engine =
        pollster::block_on(Engine::new(model, resources, vec![device.open()], &settings, &|_| {})).unwrap();
    let outcome = Outcome::of(engine.start(Request::answer(&[0], greedy(5))), &engine.drain());
    assert!(outcome.tokens.len() == 1 && outcome.end.unwrap().unwrap_err().contains("not finite"));
}

fn a_model_with_nans_caches_nothing(device: &Device) {
    let model = scratch();
    let cache = scratch();
    copy_fixture("llama", model.path());
    let file = model.path().join("model.safetensors");
    let mut bytes = std::fs::read(&file).unwrap();
    let half = bytes.len() / 2;
    bytes[half..].fill(0xff);
    std::fs::write(file, bytes).unwrap();
    let error = minke(&format!("run Hi {} --cache-dir", device.flags()))
        .arg(cache.path())
        .model(model.path())
        .error();
    assert!(error.contains("not finite"), "{error}");
    let mut stored = files_under(cache.path());
    stored.retain(|file| !file.starts_with(cache.path().join("weights-v1")));
    assert!(stored.is_empty(), "{stored:?}");
}

/// Each step of this model is two submissions. Losing the last also leaves the read-back stale.
fn a_failed_device_is_rebuilt_for_those_that_wait() {
    let folder = scratch();
    let wgpu = Device::Wgpu(Kernels::Auto);
    let model = synth(folder.path(), "--layers 4,4,4,4,4,4,4,4");
    let ids = random_tokens(0, 40);
    let settings = settings(|s| {
        s.chunk = 8;
        s.snapshot_interval = 16;
    });
    let expected = bits(&engine(&model, [wgpu.open()], &settings).logits(&ids, 40)[39..]);
    let faults = [
        Stress { lose_submission: Some(6), ..Stress::default() },
        Stress { lose_submission: Some(7), ..Stress::default() },
        Stress { lose_block: Some(6), ..Stress::default() },
        Stress { lose_device: Some(7), ..Stress::default() },
    ];
    for fault in faults {
        let cache = scratch();
        let mut engine = on_disk(engine(&model, [wgpu.open_under(fault)], &settings), cache.path());
        let [first, second] = [(); 2].map(|()| engine.start(scoring(&ids, 40, 39)));
        let events = engine.drain();
        let first = Outcome::of(first, &events);
        let second = Outcome::of(second, &events);
        assert!(first.end.unwrap().unwrap_err().contains("failed"), "{fault:?}");
        assert_eq!(
            (second.end, second.cached, engine.stats().device_restarts),
            (Some(Ok(Finish::Stop)), 16, 1),
            "{fault:?}"
        );
        assert!(bits(&second.logits) == expected, "{fault:?}");
    }
}

/// Buffer writes precede two kinds of submission: the plan's tables precede the first device's first one, and the
/// activations from the first device precede each of the second device's.
fn lost_tables_and_inputs_are_noticed() {
    let folder = scratch();
    let wgpu = Device::Wgpu(Kernels::Auto);
    let model = synth(folder.path(), "--layers 0,0");
    let ids = random_tokens(0, 14);
    let settings = settings(|s| {
        s.chunk = 4;
        s.placement = Placement::cut_at(&[1]);
    });
    for lost in [[Some(0), None], [None, Some(1)]] {
        let backends = lost.map(|lose_writes| wgpu.open_under(Stress { lose_writes, ..Stress::default() }));
        let mut engine = engine(&model, backends, &settings);
        let [first, second] = [(); 2].map(|()| engine.start(scoring(&ids, 14, 13)));
        let events = engine.drain();
        assert!(Outcome::of(first, &events).end.unwrap().unwrap_err().contains("did not finish"), "{lost:?}");
        let second = Outcome::of(second, &events);
        assert_eq!((second.end, engine.stats().device_restarts), (Some(Ok(Finish::Stop)), 1), "{lost:?}");
    }
}

/// A buffer write would allocate staging memory. Submission 6 belongs to a decode step that compiles nothing.
fn a_decode_step_queues_no_write() {
    let stress = Stress { lose_writes: Some(6), ..Stress::default() };
    let backend = Device::Wgpu(Kernels::Auto).open_under(stress);
    let mut engine = engine(&fixture("llama"), [backend], &settings(|_| {}));
    let tokens = engine.continuation(&random_tokens(0, 4), 12).tokens;
    assert_eq!((tokens.len(), engine.stats().device_restarts), (12, 0));
}
