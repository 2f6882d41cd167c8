//! A step's graph: where it is cut between devices, and how much scratch memory it needs.

use minke_formats::Checkpoint;
use minke_graph::{Bucket, Placement, SlotPlan};
use minke_models::Model;
use minke_testing::{fixture, scratch, synth};

const BUCKET: Bucket =
    Bucket { prefill_rows: 512, decode_rows: 0, score_tile: 1 << 14, ..Bucket::one_row(1 << 16) };

#[test]
fn cuts_show_in_the_printed_graph() {
    let (model, resources) = Model::load(&Checkpoint::open(&fixture("v4")).unwrap()).unwrap();
    let printed = model.graph(BUCKET, &resources.placed(Placement::cut_at(&[2]))).to_string();
    let edges: Vec<_> = printed
        .lines()
        .filter(|line| !line.starts_with("    "))
        .map(|line| line.split(['(', ':']).next().unwrap())
        .collect();
    let stage = |name| ["host writes ", name, "host reads "];
    // Layer 2 begins by adding layer 1's experts to the residual streams, and that runs before the cut.
    assert_eq!(
        edges,
        [stage("  submit embed to layers.2.attn"), stage("  submit layers.2.attn to head")].concat()
    );
}

#[test]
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
    assert_eq!(words(&["4,128"; 12].join(","), 1 << 20), words(&["4,128"; 4].join(","), 1 << 18));
}
