//! What a step costs, and where it may be cut.

use minke_engine::{Engine, Request};
use minke_formats::Checkpoint;
use minke_gpu::Kernels;
use minke_graph::{Bucket, Counters, SlotPlan};
use minke_models::Model;

use crate::references::Recorded;
use crate::support::{
    Device, Driver, Need, engine, fixture, greedy, random_tokens, scratch, settings, synth,
};
use crate::{Suite, tests};

const WGPU: Device = Device::Wgpu(Kernels::Auto);

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]):
        decoding_creates_nothing_and_reads_back_once,
        a_layer_takes_at_most_26_dispatches,
        a_graph_cut_across_backends_is_right,
    );
    tests!(suite.on_both([]): four_streams_read_each_dense_matrix_once);
    tests!(suite.add([]): cuts_show_in_the_printed_graph, scratch_grows_with_neither_layers_nor_depth);
}

/// What each of so many decode steps did, after the first, which compiles.
fn decode(engine: &mut Engine, prompt: usize, steps: usize) -> Vec<Counters> {
    engine.start(Request::answer(&random_tokens(0, prompt), greedy(steps + 3)));
    let mut step = |_| {
        let before = engine.counters();
        engine.steps(1);
        engine.counters().since(before)
    };
    (0..2 + steps).map(&mut step).skip(2).collect()
}

/// The steps cross a block of 128 and a page.
fn decoding_creates_nothing_and_reads_back_once() {
    for model in ["v4", "llama"] {
        for step in decode(&mut engine(&fixture(model), [WGPU.open()], &settings(|_| {})), 240, 30) {
            assert!(step.dispatches > 0 && (step.objects, step.read_backs) == (0, 1), "{model}: {step:?}");
        }
    }
}

/// Ratio 4 is the dearest layer. The prompt is long enough for selection, and the formats are those of the real file.
fn a_layer_takes_at_most_26_dispatches() {
    let dispatches = |layers: &str| {
        let folder = scratch();
        let model = synth(folder.path(), &format!("--layers {layers}"));
        decode(&mut engine(&model, [WGPU.open()], &settings(|_| {})), 150, 1)[0].dispatches
    };
    let whole = dispatches("0,4,128,4");
    assert!(whole <= 4 * 26, "{whole} dispatches, with the embedding and the head");
    let dearest = dispatches("0,4,128,4,4") - whole;
    assert!(dearest <= 26, "{dearest} dispatches");
}

fn a_graph_cut_across_backends_is_right() {
    for (name, cuts) in [("v4", vec![1, 3]), ("llama", vec![1, 1])] {
        let recorded = Recorded::own(fixture(name), name);
        let mut engine = engine(
            &fixture(name),
            [WGPU.open(), Device::Cpu.open(), WGPU.open()],
            &settings(|s| s.cuts = cuts),
        );
        recorded.assert_exact(&engine.logits(&recorded.tokens, 270));
    }
}

fn four_streams_read_each_dense_matrix_once(device: &Device) {
    let (model, _) = Model::load(&Checkpoint::open(&fixture("v4")).unwrap()).unwrap();
    let read = |streams: u64| {
        let mut engine =
            engine(&fixture("v4"), [device.open()], &settings(|s| (s.sequences, s.chunk) = (4, 1024)));
        for other in 1..streams {
            engine.start(Request::answer(&random_tokens(other, 150), greedy(8)));
        }
        decode(&mut engine, 150, 1)[0].dense_bytes
    };
    let (one, per_token) = (read(1), model.inventory().bytes_per_token());
    assert!(read(4) == one && (per_token / 2..per_token).contains(&one), "{one} of {per_token} bytes");
}

const BUCKET: Bucket = Bucket {
    prompt_rows: 512,
    output_rows: 0,
    wanted_rows: 1,
    depth: 1 << 16,
    score_tile: 1 << 14,
    taps: false,
};

fn cuts_show_in_the_printed_graph() {
    let (model, mut resources) = Model::load(&Checkpoint::open(&fixture("v4")).unwrap()).unwrap();
    resources.cut_at(&[2]);
    let printed = model.graph(BUCKET, &resources).to_string();
    let edges: Vec<_> = printed
        .lines()
        .filter(|line| !line.starts_with("    "))
        .map(|line| line.split(['(', ':']).next().unwrap())
        .collect();
    let stage = |name| ["host writes ", name, "host reads "];
    assert_eq!(
        edges,
        [stage("  submit embed to layers.1.ffn"), stage("  submit layers.2.attn to head")].concat()
    );
}

fn scratch_grows_with_neither_layers_nor_depth() {
    let words = |layers: &str, depth| {
        let folder = scratch();
        let (model, resources) =
            Model::load(&Checkpoint::open(&synth(folder.path(), &format!("--layers {layers}"))).unwrap())
                .unwrap();
        SlotPlan::new(&model.graph(Bucket { depth, ..BUCKET }, &resources).stages[0])
            .slot_words()
            .iter()
            .sum::<usize>()
    };
    assert_eq!(words("4,128,4,128,4,128,4,128", 1 << 20), words("4,128,4,128", 1 << 18));
}
