//! The first-run check covers the pipelines of the model that is being loaded.

use std::collections::BTreeSet;

use minke_engine::PAGE_TOKENS;
use minke_formats::{Bytes, Checkpoint};
use minke_gpu::{Abilities, Options};
use minke_graph::{Bucket, CacheType, Capacity, Precision};
use minke_lab::{ModelOp, Task, Workload};
use minke_models::{Model, synth};
use minke_wgsl::Library;

#[test]
fn the_check_runs_every_pipeline_that_v4_flash_launches() {
    let preset = synth::Preset::Flash;
    let settings = synth::Settings { preset, layers: preset.ratios(0), ..Default::default() };
    let (header, size) = synth::Synth::new(&settings).unwrap().header().unwrap();
    let checkpoint =
        Checkpoint::from_gguf(&[("synth".to_owned(), Bytes::padded(&header, size).unwrap())]).unwrap();
    let (model, resources) = Model::load(&checkpoint).unwrap();
    let abilities = Abilities::apple();
    let options = Options::default();

    let bucket = Bucket {
        prefill_rows: 512,
        decode_rows: 8,
        output_rows: 8,
        precision: Precision::Fast,
        ..Bucket::one_row(8192)
    };
    let graph = model.graph(bucket, &resources);
    let capacity = Capacity {
        sequences: 8,
        pages: 32,
        page_tokens: PAGE_TOKENS,
        slack: 512,
        cache_type: CacheType::F16,
    };
    let launched =
        minke_gpu::shaders_of(&graph.stages[0], &resources, &capacity, &options, &abilities).unwrap();

    let ops = ModelOp::all(&Workload::all_to_check(&graph, &resources), Precision::Fast, CacheType::F16);
    let mut checked = Vec::new();
    for name in Library::embedded().kernels() {
        for task in Task::of_first_run(name, "", &ops) {
            let kernels = task.case().kernels_on(&abilities, &options).unwrap();
            checked.extend(kernels.into_iter().filter(|kernel| kernel.name() == name));
        }
    }
    let missed =
        launched.iter().filter(|kernel| checked.iter().all(|other| other.source() != kernel.source()));
    let missed =
        BTreeSet::from_iter(missed.map(|kernel| format!("{} {:?}", kernel.name(), kernel.defines())));
    assert!(missed.is_empty(), "{missed:#?}");
}
