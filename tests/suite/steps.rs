//! What a step costs, and where it may be cut.

use std::sync::mpsc;

use minke_engine::{Engine, Request};
use minke_formats::Checkpoint;
use minke_gpu::{Gpu, Options};
use minke_graph::{Counters, Placement};
use minke_models::Model;
use minke_testing::{
    Device, Driver, Recorded, WGPU, adapter, engine, fixture, greedy, random_tokens, scratch, settings, synth,
};
use pollster::block_on;

use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]):
        decoding_creates_nothing_and_reads_back_once,
        a_token_takes_14_dispatches_a_layer_and_reads_its_weights_once,
        a_decode_step_is_recorded_while_the_one_before_runs,
        a_graph_cut_across_backends_is_right,
    );
    tests!(suite.on_both([]): four_sequences_read_each_dense_matrix_once);
}

/// The counters of each of `steps` decode steps. Prefill and the first decode step, which compiles, are left out.
fn decode(engine: &mut Engine, prompt: usize, steps: usize) -> Vec<Counters> {
    engine.start(Request::answer(&random_tokens(0, prompt), greedy(steps + 3)));
    let mut step = |_| {
        let before = engine.counters();
        engine.steps(1);
        engine.counters().since(before)
    };
    (0..2 + steps).map(&mut step).skip(2).collect()
}

/// The steps cross the end of a compressed block of 128 tokens, and of a page.
fn decoding_creates_nothing_and_reads_back_once() {
    for model in ["v4", "llama"] {
        for step in decode(&mut engine(&fixture(model), [WGPU.open()], &settings(|_| {})), 240, 30) {
            assert!(step.dispatches > 0 && (step.objects, step.read_backs) == (0, 1), "{model}: {step:?}");
        }
    }
}

/// The model has V4-Flash's 43 layers, narrow but with the formats of its 2-bit file. The prompt is long enough for the
/// indexer's top-k selection.
fn a_token_takes_14_dispatches_a_layer_and_reads_its_weights_once() {
    let ratios = Vec::from_iter(["0", "0"].into_iter().chain(["4", "128"].into_iter().cycle()).take(43));
    let folder = scratch();
    let (probe, times) = mpsc::channel();
    let path = synth(folder.path(), &format!("--layers {}", ratios.join(",")));
    let gpu = block_on(Gpu::open(adapter(), Options { probe: Some(probe), ..Options::default() })).unwrap();
    let dispatches =
        decode(&mut engine(&path, [Box::new(gpu) as _], &settings(|_| {})), 150, 1)[0].dispatches;
    assert!(dispatches <= 43 * 14, "{dispatches} dispatches, with the embedding and the head");

    let read: u64 = times.try_iter().last().unwrap().spans.iter().map(|span| span.bytes).sum();
    let floor = Model::load(&Checkpoint::open(&path).unwrap()).unwrap().0.inventory().bytes_per_token();
    assert!(read.abs_diff(floor) <= floor / 20, "{read} bytes, of {floor} at the least");
}

/// The steps cross the end of a page. The first two decode steps are recorded as they come, and so is one whose parameter block
/// outgrows its power of two.
fn a_decode_step_is_recorded_while_the_one_before_runs() {
    let mut engine = engine(&fixture("v4"), [WGPU.open()], &settings(|_| {}));
    let steps = decode(&mut engine, 240, 30);
    let recorded = steps.iter().filter(|step| step.recorded_ahead == step.submissions).count();
    assert!(steps[0].recorded_ahead == 0 && recorded >= 28, "{steps:?}");
}

fn a_graph_cut_across_backends_is_right() {
    for (name, cuts) in [("v4", vec![1, 3]), ("llama", vec![1, 1])] {
        let recorded = Recorded::from_fixture(fixture(name), name);
        let mut engine = engine(
            &fixture(name),
            [WGPU.open(), Device::Cpu.open(), WGPU.open()],
            &settings(|s| s.placement = Placement::cut_at(&cuts)),
        );
        recorded.assert_exact(&engine.logits(&recorded.tokens, 270));
    }
}

fn four_sequences_read_each_dense_matrix_once(device: &Device) {
    let (model, _) = Model::load(&Checkpoint::open(&fixture("v4")).unwrap()).unwrap();
    let read = |sequences: u64| {
        let mut engine = engine(
            &fixture("v4"),
            [device.open()],
            &settings(|s| {
                s.sequences = 4;
                s.chunk = 1024;
            }),
        );
        for other in 1..sequences {
            engine.start(Request::answer(&random_tokens(other, 150), greedy(8)));
        }
        decode(&mut engine, 150, 1)[0].dense_bytes
    };
    let one = read(1);
    let per_token = model.inventory().bytes_per_token();
    assert!(read(4) == one && (per_token / 2..per_token).contains(&one), "{one} of {per_token} bytes");
}
