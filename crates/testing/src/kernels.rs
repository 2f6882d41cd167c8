//! The kernel specialisations that the lab's cases launch, for tests that compile or inspect them without running them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use minke_gpu::{Abilities, Kernel, Kernels, Options};
use minke_lab::{Case, Coverage};
use minke_wgsl::Library;
use rayon::prelude::*;

/// Options that choose a variant by its name.
pub fn named(variant: &str) -> Options {
    Options { kernels: Kernels::Named(variant.to_owned()), ..Options::default() }
}

/// Every specialisation that the full set of cases launches. A `fallback` differs little from its baseline, and is here only
/// as the quick cases launch it.
pub static KERNELS: LazyLock<Vec<Arc<Kernel>>> = LazyLock::new(|| {
    let library = Library::embedded();
    let variants = library.kernels().flat_map(|kernel| library.variants(kernel).unwrap());
    let others = variants.map(|variant| variant.name).filter(|name| name != "fallback");
    [
        kernels_of(&minke_lab::cases(true), BTreeSet::from_iter(others)),
        kernels_of(&quick_cases(), ["fallback".to_owned()]),
    ]
    .concat()
});

/// The quick cases of every kernel.
pub fn quick_cases() -> Vec<Case> {
    Library::embedded().kernels().flat_map(|kernel| minke_lab::cases_of(kernel, Coverage::Quick)).collect()
}

/// Each distinct kernel of one of these variants that the cases launch.
pub fn kernels_of(cases: &[Case], variants: impl IntoIterator<Item = String>) -> Vec<Arc<Kernel>> {
    kernels_on(&Abilities::every_feature(), cases, variants)
}

/// The kernels into which several ops are fused. They bind more buffers than WebGPU's default limits allow, so these are an Apple
/// GPU's.
pub fn fused_kernels() -> Vec<Arc<Kernel>> {
    let mut cases = minke_lab::cases(false);
    cases.retain(|case| {
        ["with_router", "with_compressors", "with_attention"]
            .iter()
            .any(|fusion| case.name().contains(fusion))
    });
    kernels_on(&Abilities::apple(), &cases, ["subgroup", "wide", "baseline"].map(str::to_owned))
}

fn kernels_on(
    abilities: &Abilities,
    cases: &[Case],
    variants: impl IntoIterator<Item = String>,
) -> Vec<Arc<Kernel>> {
    let of_variant = |variant: String| {
        let launched =
            cases.par_iter().flat_map_iter(|case| case.kernels_on(abilities, &named(&variant)).unwrap());
        let keyed = launched
            .filter(|kernel| kernel.variant() == variant)
            .map(|kernel| (kernel.source().to_owned(), kernel));
        keyed.collect::<BTreeMap<_, _>>().into_values()
    };
    variants.into_iter().flat_map(of_variant).collect()
}
