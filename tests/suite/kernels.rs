//! Every kernel variant, and the CPU's fast paths, against the reference implementations.

use std::collections::BTreeMap;

use minke_cpu::Vectors;
use minke_lab::{Case, Coverage, Harness, Task};
use minke_testing::adapter;
use minke_testing::kernels::named;
use minke_wgsl::{Library, Pin, Variant};

use crate::Suite;
use crate::support::Need;

/// Each variant's name, with what the adapter must have to run it.
pub fn variants() -> BTreeMap<String, Need> {
    let library = Library::embedded();
    let variants = library.kernels().flat_map(|kernel| library.variants(kernel).unwrap());
    variants
        .map(|variant| {
            (variant.name, variant.needs.last().map_or(Need::Adapter, |&need| Need::Feature(need)))
        })
        .collect()
}

/// Adds the kernel matrix: every weight format on every variant, and every parameter value that autotuning may try. These
/// tests are slow, so they exist only under a filter that starts with `matrix`.
pub fn register_matrix(suite: &mut Suite) {
    register_variants(suite, "matrix", variants(), minke_lab::cases(true));
    register_pins(suite, "matrix", |variant| variant.pins().skip(1).collect());
}

/// Adds a test against the reference implementation for each case and each variant that the case can launch.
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

/// Adds a test of correctness and batch invariance for each pin (a variant with values for its parameters) that `pins` gives.
fn register_pins(suite: &mut Suite, prefix: &str, pins: fn(&Variant) -> Vec<Pin>) {
    let library = Library::embedded();
    let needs = variants();
    for kernel in library.kernels() {
        for variant in library.variants(kernel).unwrap() {
            let need = needs[&variant.name];
            for pin in pins(&variant) {
                let kernel = kernel.to_owned();
                let pin = pin.to_string();
                suite.add(format!("{prefix}::batch_invariant/{kernel}/{pin}"), &[need], move || {
                    assert_correct_and_batch_invariant(&kernel, &pin)
                });
            }
        }
    }
}

pub fn register(suite: &mut Suite) {
    // No device chooses the `fallback` variant by default, so it runs only on its quick cases, through `register_pins`.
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
}

fn assert_correct_and_batch_invariant(kernel: &str, pin: &str) {
    let mut harness = Harness::open(adapter(), Library::embedded()).unwrap();
    for task in Task::on_cases(kernel, pin, Coverage::Quick) {
        assert_eq!(harness.run(&task).fault, None);
    }
}
