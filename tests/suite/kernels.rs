//! Every kernel variant, and the CPU's fast paths, against the twins.

use std::collections::{BTreeMap, BTreeSet};

use minke_cpu::Vectors;
use minke_gpu::Options;
use minke_graph::ops::Op;
use minke_lab::{Case, Coverage, Harness, Task};
use minke_testing::adapter;
use minke_testing::kernels::named;
use minke_wgsl::{Library, Pin, Variant};

use crate::support::Need;
use crate::{Suite, tests};

/// Each variant's name, with what it needs.
pub fn variants() -> BTreeMap<String, Need> {
    let library = Library::embedded();
    let variants = library.kernels().flat_map(|kernel| library.variants(kernel).unwrap());
    variants
        .map(|variant| {
            (variant.name, variant.needs.last().map_or(Need::Adapter, |&need| Need::Feature(need)))
        })
        .collect()
}

/// Every format on every variant, and every value that a tuning may try. It is slow,
/// so it exists only under a filter that starts with `matrix`.
pub fn register_matrix(suite: &mut Suite) {
    register_variants(suite, "matrix", variants(), minke_lab::cases(true));
    register_pins(suite, "matrix", |variant| variant.pins().skip(1).collect());
}

fn register_variants(suite: &mut Suite, prefix: &str, variants: BTreeMap<String, Need>, cases: Vec<Case>) {
    for case in cases {
        for (variant, need) in variants.clone() {
            if case
                .kernels(&named(&variant))
                .is_ok_and(|all| all.iter().all(|kernel| kernel.variant() != variant))
            {
                continue;
            }
            let case = case.clone();
            suite.add(format!("{prefix}::{}/{variant}", case.name()), &[need], move || {
                case.check(adapter(), &variant).unwrap_or_else(|mismatch| panic!("{mismatch}"));
            });
        }
    }
}

fn register_pins(suite: &mut Suite, prefix: &str, pins: fn(&Variant) -> Vec<Pin>) {
    let (library, needs) = (Library::embedded(), variants());
    for kernel in library.kernels() {
        for variant in library.variants(kernel).unwrap() {
            let need = needs[&variant.name];
            for (kernel, pin) in pins(&variant).iter().map(|pin| (kernel.to_owned(), pin.to_string())) {
                suite.add(format!("{prefix}::steady/{kernel}/{pin}"), &[need], move || {
                    is_right_and_steady(&kernel, &pin)
                });
            }
        }
    }
}

pub fn register(suite: &mut Suite) {
    // A fallback is a default nowhere, so here it gets only its quick cases, with the pins below.
    let mut defaults = variants();
    defaults.remove("fallback");
    register_variants(suite, "kernels", defaults, minke_lab::cases(false));
    for case in [minke_lab::cases(true), minke_lab::integer_cases()].concat() {
        for &vectors in Vectors::all() {
            let case = case.clone();
            suite.add(format!("kernels::{}/cpu/{}", case.name(), vectors.name()), &[], move || {
                case.check_cpu(vectors).unwrap_or_else(|mismatch| panic!("{mismatch}"));
            });
        }
    }
    register_pins(suite, "kernels", |variant| vec![variant.pin()]);
    tests!(suite.add([]): every_op_has_a_case, a_kernels_quick_cases_launch_it);
}

fn every_op_has_a_case() {
    let covered: BTreeSet<_> = minke_lab::cases(false).iter().flat_map(|case| case.ops()).collect();
    assert_eq!(covered, Op::NAMES.iter().copied().collect());
}

fn is_right_and_steady(kernel: &str, pin: &str) {
    let mut harness = Harness::open(adapter(), Library::embedded()).unwrap();
    Task::on_cases(kernel, pin, Coverage::Quick).for_each(|task| assert_eq!(harness.run(&task).fault, None));
}

fn a_kernels_quick_cases_launch_it() {
    for kernel in Library::embedded().kernels() {
        let launches =
            |case: &Case| case.kernels(&Options::default()).unwrap().iter().any(|own| own.name() == kernel);
        let cases = minke_lab::cases_of(kernel, Coverage::Quick);
        assert!(!cases.is_empty() && cases.iter().all(launches), "{kernel}");
    }
}
