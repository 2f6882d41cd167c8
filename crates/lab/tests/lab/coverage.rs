//! Every op has a case, and every kernel has quick cases and a variant to fall back to.

use std::collections::BTreeSet;

use minke_gpu::{Abilities, Kernels, Options};
use minke_graph::ops::Op;
use minke_lab::{Case, Coverage};
use minke_wgsl::Library;

#[test]
fn every_op_has_a_case() {
    let covered: BTreeSet<_> = minke_lab::cases(false).iter().flat_map(|case| case.ops()).collect();
    assert_eq!(covered, Op::NAMES.iter().copied().collect());
}

#[test]
fn a_kernels_quick_cases_launch_it() {
    for kernel in Library::embedded().kernels() {
        let launches = |case: &Case| {
            case.kernels(&Options::default()).unwrap().iter().any(|launched| launched.name() == kernel)
        };
        let cases = minke_lab::cases_of(kernel, Coverage::Quick);
        assert!(!cases.is_empty() && cases.iter().all(launches), "{kernel}");
    }
}

#[test]
fn every_kernel_has_a_second_variant_without_optional_features() {
    let abilities = Abilities::default();
    for kernels in [Kernels::Auto, Kernels::Named("baseline".to_owned())] {
        let shaders = minke_gpu::Shaders::new(&Options { kernels, ..Options::default() }, abilities.clone());
        for kernel in Library::embedded().kernels() {
            assert!(shaders.preferences(kernel).unwrap().len() >= 2, "{kernel}");
        }
    }
}
