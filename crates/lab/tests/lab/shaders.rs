//! What can be checked of the kernels without running them.

use std::collections::{BTreeMap, BTreeSet};

use minke_gpu::{Kernel, Options};
use minke_lab::Language;
use minke_testing::kernels::KERNELS;
use minke_testing::root;
use minke_wgsl::Library;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, Module};

#[test]
fn no_kernel_has_a_barrier_hazard() {
    for kernel in KERNELS.iter() {
        assert_eq!(kernel.barrier_hazard(), None, "{}={}", kernel.name(), kernel.variant());
    }
}

fn validated(kernel: &Kernel, capabilities: Capabilities) -> (Module, naga::valid::ModuleInfo) {
    let module = naga::front::wgsl::parse_str(kernel.source()).unwrap();
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info =
        info.unwrap_or_else(|error| panic!("{}: {}", kernel.name(), error.emit_to_string(kernel.source())));
    (module, info)
}

#[test]
fn the_cases_reach_every_variant() {
    let library = Library::embedded();
    for name in library.kernels() {
        let variants = library.variants(name).unwrap();
        assert_eq!(variants.last().unwrap().name, "baseline", "{name}");
        for variant in variants {
            assert!(
                KERNELS.iter().any(|k| (k.name(), k.variant()) == (name, &variant.name)),
                "{name}/{}",
                variant.name
            );
        }
    }
}

/// Each op's kernels must be those that the table in `docs/kernels.md` lists.
#[test]
fn an_ops_name_finds_its_cases_and_its_kernels() {
    let mut launched = BTreeMap::<_, BTreeSet<String>>::new();
    for case in minke_lab::cases(false) {
        let ops = case.ops();
        assert_eq!(case.name().split('/').next().unwrap().replace('_', ""), ops[0].to_lowercase());
        if ops.iter().all(|&op| op == ops[0]) {
            let kernels = case.kernels(&Options::default()).unwrap();
            let names =
                kernels.iter().map(|kernel| kernel.name()).filter(|name| !["tick", "sample"].contains(name));
            launched.entry(ops[0]).or_default().extend(names.map(str::to_owned));
        }
    }
    let page = std::fs::read_to_string(root().join("docs/kernels.md")).unwrap();
    assert!(!launched.is_empty());
    for (op, kernels) in launched {
        let row = page.lines().find_map(|line| line.strip_prefix(&format!("| `{op}` | ")));
        let cell = row.unwrap_or_else(|| panic!("{op} has no row")).split('|').next().unwrap();
        let listed = BTreeSet::from_iter(cell.split('`').skip(1).step_by(2).map(str::to_owned));
        assert_eq!(listed, kernels, "{op}");
    }
}

/// `tests/suite/compilers.rs` covers SPIR-V and HLSL.
#[test]
fn every_variant_translates_to_msl() {
    for kernel in KERNELS.iter().filter(|kernel| kernel.variant() != "matrices16") {
        let msl = minke_lab::emit(kernel, Language::Msl)
            .unwrap_or_else(|error| panic!("{}: {error}", kernel.name()));
        assert!(String::from_utf8(msl).unwrap().contains("kernel void"), "{}", kernel.name());
    }
}

#[test]
fn baselines_fit_the_default_limits() {
    /// What a browser adds to workgroup memory.
    const FENCE_BYTES: u32 = 16;
    let baselines = Vec::from_iter(KERNELS.iter().filter(|kernel| kernel.variant() == "baseline"));
    assert!(!baselines.is_empty());
    for kernel in baselines {
        let (module, _) = validated(kernel, Capabilities::empty());
        let globals = || module.global_variables.iter().map(|(_, global)| global);
        let storage = globals().filter(|global| matches!(global.space, AddressSpace::Storage { .. })).count();
        let shared = globals().filter(|global| global.space == AddressSpace::WorkGroup);
        let bytes: u32 = shared
            .map(|global| module.types[global.ty].inner.size(module.to_ctx()).next_multiple_of(16))
            .sum();
        let threads: u32 = module.entry_points[0].workgroup_size.iter().product();
        assert!(
            storage <= 8 && bytes + FENCE_BYTES <= 16_384 && threads <= 256,
            "{}: {storage}, {bytes}, {threads}",
            kernel.name()
        );
    }
}
