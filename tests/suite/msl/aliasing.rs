//! Metal treats threadgroup arguments as `noalias`, which lets the optimiser move loads and stores across barriers. These tests
//! compile each kernel with and without `noalias`: if the same accesses lie between the same barriers, none has moved.

use std::collections::BTreeMap;
use std::sync::Arc;

use minke_engine::PAGE_TOKENS;
use minke_formats::{Bytes, Checkpoint};
use minke_gpu::{Abilities, Kernel, Kernels, Options};
use minke_graph::{Bucket, CacheType, Capacity, Precision, Readout};
use minke_lab::Language;
use minke_models::Model;
use minke_models::synth::{self, Preset};
use minke_msl::Atomics;

use super::controls::HAZARDS;
use crate::Suite;
use crate::support::{Need, tools};

/// Batch shapes, each as its numbers of prefill rows and decode rows.
const ONE_ROW_AND_PREFILL: &[[usize; 2]] = &[[0, 1], [512, 0]];
const EVERY_SHAPE: &[[usize; 2]] = &[[0, 1], [0, 2], [0, 4], [0, 8], [512, 0]];

pub fn register(suite: &mut Suite) {
    suite.add("msl::aliasing/v4", &[Need::Clang], || {
        let kernels = real_kernels(Preset::Flash, ONE_ROW_AND_PREFILL, CacheType::F16, Kernels::Auto);
        assert_nothing_moves(&kernels, Atomics::Instructions);
    });
    for control in HAZARDS {
        suite.add(format!("msl::aliasing/{}", control.name), &[Need::Clang], move || {
            let kernels = control.case().kernels_on(&Abilities::apple(), &control.options()).unwrap();
            let mut planted = kernels.iter().filter(|kernel| kernel.barrier_hazard().is_some());
            assert!(planted.any(|kernel| noalias_moves_accesses(kernel, Atomics::Instructions)));
        });
    }
}

pub fn register_all(suite: &mut Suite) {
    for (name, preset) in [("v4", Preset::Flash), ("v41", Preset::V41Flash)] {
        let choices = [
            (Kernels::Auto, EVERY_SHAPE, CacheType::F16, Atomics::Instructions),
            (Kernels::Auto, ONE_ROW_AND_PREFILL, CacheType::F16, Atomics::Calls),
            (Kernels::Auto, ONE_ROW_AND_PREFILL, CacheType::Packed, Atomics::Instructions),
        ];
        let others = ["wide", "baseline", "fallback"].map(|variant| {
            (Kernels::Named(variant.to_owned()), ONE_ROW_AND_PREFILL, CacheType::F16, Atomics::Instructions)
        });
        for (kernels, shapes, cache_type, atomics) in choices.into_iter().chain(others) {
            let variant = if let Kernels::Named(variant) = &kernels { variant } else { "auto" };
            let test = format!("msl::aliasing/{name}/{variant}/{cache_type:?}/{atomics:?}").to_lowercase();
            suite.add(test, &[Need::Clang], move || {
                assert_nothing_moves(&real_kernels(preset, shapes, cache_type, kernels), atomics);
            });
        }
    }
}

/// Each distinct kernel that a published model's graphs launch on an Apple GPU, at the default precision.
fn real_kernels(
    preset: Preset,
    shapes: &[[usize; 2]],
    cache_type: CacheType,
    kernels: Kernels,
) -> Vec<Arc<Kernel>> {
    const DEPTH: usize = 1 << 17;
    let settings = synth::Settings { preset, layers: preset.ratios(0), ..Default::default() };
    let (header, size) = synth::Synth::new(&settings).unwrap().header().unwrap();
    let checkpoint =
        Checkpoint::from_gguf(&[("synth".to_owned(), Bytes::padded(&header, size).unwrap())]).unwrap();
    let (model, resources) = Model::load(&checkpoint).unwrap();
    let capacity = Capacity {
        sequences: 8,
        pages: DEPTH / PAGE_TOKENS,
        page_tokens: PAGE_TOKENS,
        slack: 512,
        cache_type,
    };
    let options = Options { kernels, ..Options::default() };

    let mut distinct = BTreeMap::new();
    for &[prefill_rows, decode_rows] in shapes {
        let bucket = Bucket {
            prefill_rows,
            decode_rows,
            output_rows: decode_rows.max(1),
            score_tile: (1 << 23) / (prefill_rows + decode_rows),
            readout: if prefill_rows == 0 { Readout::ArgMax } else { Readout::Shortlist },
            precision: Precision::Fast,
            ..Bucket::one_row(DEPTH)
        };
        let stage = &model.graph(bucket, &resources).stages[0];
        for kernel in
            minke_gpu::shaders_of(stage, &resources, &capacity, &options, &Abilities::apple()).unwrap()
        {
            distinct.insert(kernel.source().to_owned(), kernel);
        }
    }
    distinct.into_values().collect()
}

fn assert_nothing_moves(kernels: &[Arc<Kernel>], atomics: Atomics) {
    let with_barriers =
        Vec::from_iter(kernels.iter().filter(|kernel| msl(kernel).contains("threadgroup_barrier")));
    println!("{} of {} pipelines have barriers", with_barriers.len(), kernels.len());
    assert!(with_barriers.iter().any(|kernel| kernel.name() == "top_k"));
    let moved = with_barriers.iter().filter(|kernel| noalias_moves_accesses(kernel, atomics));
    let moved = Vec::from_iter(moved.map(|kernel| format!("{}={}", kernel.name(), kernel.variant())));
    assert!(moved.is_empty(), "{moved:?}");
}

fn msl(kernel: &Kernel) -> String {
    String::from_utf8(minke_lab::emit(kernel, Language::Msl).unwrap()).unwrap()
}

/// Whether `noalias` changes the kernel's sequence of loads, stores and barriers.
fn noalias_moves_accesses(kernel: &Kernel, atomics: Atomics) -> bool {
    let clang = tools::clang().unwrap();
    let [plain, noalias] =
        [false, true].map(|noalias| clang.optimised_ir(&msl(kernel), noalias, atomics).unwrap());
    memory_operations(&plain) != memory_operations(&noalias)
}

/// Lists the loads and stores in LLVM IR, each with its type, and the barriers, in program order.
fn memory_operations(ir: &str) -> Vec<&str> {
    let operations = ir.lines().filter_map(|line| {
        let instruction = line.trim().split_once(" = ").map_or(line.trim(), |(_, instruction)| instruction);
        match instruction.split(' ').next()? {
            "load" => instruction.split(',').next(),
            "store" => instruction.split(',').next()?.split(" %").next(),
            _ => instruction.contains("call void @runner_barrier").then_some("barrier"),
        }
    });
    let operations = Vec::from_iter(operations);
    assert!(operations.contains(&"barrier"));
    operations
}
