//! The first-run check selects kernel variants on the weight formats of the model that is being loaded.

use minke_formats::Format;
use minke_gpu::Options;
use minke_graph::{CacheType, Precision};
use minke_lab::{DeviceRecord, ModelOp, VariantSelection, Workload};
use minke_testing::shaders::library_with;
use minke_testing::{adapter, scratch};
use minke_wgsl::Library;

use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]):
        a_variant_that_is_wrong_in_one_format_is_given_up_for_models_that_have_it,
        a_device_that_flushes_subnormal_f16_gets_the_fallback,
    );
}

/// Selects a variant of the mat-vec for a model with one matrix in `format`. The other kernels are pinned, so are not checked.
fn select_variants(record: &mut DeviceRecord, library: &Library, format: Format) -> VariantSelection {
    let others = library.kernels().filter(|&kernel| kernel != "matvec");
    let pins = others.map(|kernel| (kernel.to_owned(), "baseline".parse().unwrap())).collect();
    let options = Options { library: library.clone(), pins, ..Options::default() };
    let model = ModelOp::all(&[Workload::projection(format)], Precision::Fast, CacheType::F16);
    let selection = record.select_variants(adapter(), &options, &model).unwrap();
    assert!(
        selection.failure.is_none() && record.unchecked(adapter(), &options, &model).is_empty(),
        "{selection:?}"
    );
    selection
}

fn a_variant_that_is_wrong_in_one_format_is_given_up_for_models_that_have_it() {
    let library =
        library_with(&[("formats/q4_k.wgsl", "-factors.y", "select(factors.y, -factors.y, SOFT_F16 == 1u)")]);
    let state = scratch();
    let mut record = DeviceRecord::open(state.path(), adapter(), &library);
    let selection = select_variants(&mut record, &library, Format::Q4_K);
    assert!(
        selection.pins["matvec"].variant == "fallback" && selection.warnings[0].contains("on Q4_K"),
        "{selection:?}"
    );
    let selection = select_variants(&mut record, &library, Format::Q8_0);
    assert!(!selection.pins.contains_key("matvec") && selection.warnings.is_empty(), "{selection:?}");
}

/// The test imitates such a device by editing the kernels. It flushes only in pipelines with a single weight format: one of the
/// quick cases has MXFP4 among its formats, and would otherwise fail before the model's own formats are checked.
fn a_device_that_flushes_subnormal_f16_gets_the_fallback() {
    let flushed = "let pair = unpack2x16float(word); return select(pair, vec2f(), abs(pair) < vec2f(f32(FORMATS == 1u) * 0x1p-14f));";
    let library = library_with(&[("lib/unpack.wgsl", "return unpack2x16float(word);", flushed)]);
    let state = scratch();
    let mut record = DeviceRecord::open(state.path(), adapter(), &library);
    for format in [Format::Q8_0, Format::OFFICIAL_FP8, Format::FP4] {
        let selection = select_variants(&mut record, &library, format);
        assert!(selection.pins["matvec"].variant == "fallback", "{format}: {selection:?}");
        assert!(selection.warnings[0].contains("with subnormal F16"), "{format}: {selection:?}");
    }
    assert!(select_variants(&mut record, &library, Format::BF16).warnings.is_empty());
}
