//! The first-run check covers the model that is being loaded.

use std::collections::BTreeSet;

use minke_engine::PAGE_TOKENS;
use minke_formats::{Bytes, Checkpoint, Format};
use minke_gpu::{Abilities, Options};
use minke_graph::{Bucket, CacheType, Capacity, Precision};
use minke_lab::{DeviceRecord, ModelOp, Task, VariantSelection, Workload};
use minke_models::{Model, synth};
use minke_testing::shaders::library_with;
use minke_testing::{adapter, scratch};
use minke_wgsl::Library;

use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]): the_check_runs_the_very_pipelines_of_v4_flash);
    tests!(suite.add([Need::Adapter]):
        a_variant_that_is_wrong_in_one_format_is_given_up_for_models_that_have_it,
        a_device_that_flushes_subnormal_f16_gets_the_fallback,
    );
}

/// Checks only the mat-vec, for a model with one matrix.
fn select_variants(record: &mut DeviceRecord, library: &Library, format: Format) -> VariantSelection {
    let others = library.kernels().filter(|&kernel| kernel != "matvec");
    let pins = others.map(|kernel| (kernel.to_owned(), "baseline".parse().unwrap())).collect();
    let options = Options { library: library.clone(), pins, ..Options::default() };
    let model = ModelOp::all(&[Workload::projection(format)], Precision::Fast, CacheType::F16);
    let vetted = record.select_variants(adapter(), &options, &model).unwrap();
    assert!(
        vetted.failure.is_none() && record.unchecked(adapter(), &options, &model).is_empty(),
        "{vetted:?}"
    );
    vetted
}

fn a_variant_that_is_wrong_in_one_format_is_given_up_for_models_that_have_it() {
    let library =
        library_with(&[("formats/q4_k.wgsl", "-factors.y", "select(factors.y, -factors.y, SOFT_F16 == 1u)")]);
    let state = scratch();
    let mut record = DeviceRecord::open(state.path(), adapter(), &library);
    let vetted = select_variants(&mut record, &library, Format::Q4_K);
    assert!(
        vetted.pins["matvec"].variant == "fallback" && vetted.warnings[0].contains("on Q4_K"),
        "{vetted:?}"
    );
    let vetted = select_variants(&mut record, &library, Format::Q8_0);
    assert!(!vetted.pins.contains_key("matvec") && vetted.warnings.is_empty(), "{vetted:?}");
}

/// One of the quick cases has MXFP4, so the flush is planted only where a kernel has one format.
fn a_device_that_flushes_subnormal_f16_gets_the_fallback() {
    let flushed = "let pair = unpack2x16float(word); return select(pair, vec2f(), abs(pair) < vec2f(f32(FORMATS == 1u) * 0x1p-14f));";
    let library = library_with(&[("lib/unpack.wgsl", "return unpack2x16float(word);", flushed)]);
    let state = scratch();
    let mut record = DeviceRecord::open(state.path(), adapter(), &library);
    for format in [Format::Q8_0, Format::OFFICIAL_FP8, Format::FP4] {
        let vetted = select_variants(&mut record, &library, format);
        assert!(vetted.pins["matvec"].variant == "fallback", "{format}: {vetted:?}");
        assert!(vetted.warnings[0].contains("with subnormal F16"), "{format}: {vetted:?}");
    }
    assert!(select_variants(&mut record, &library, Format::BF16).warnings.is_empty());
}

fn the_check_runs_the_very_pipelines_of_v4_flash() {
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

    let ops = ModelOp::all(&Workload::all(&graph, &resources), Precision::Fast, CacheType::F16);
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
