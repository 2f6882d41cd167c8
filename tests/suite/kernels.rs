//! Every kernel variant, and the CPU's fast paths, against the reference implementations.

use std::collections::BTreeMap;

use minke_cpu::Vectors;
use minke_formats::Format;
use minke_lab::{Case, Coverage, Harness, Task};
use minke_testing::adapter;
use minke_testing::kernels::named;
use minke_wgsl::{Define, Library, Pin, Variant};

use crate::support::Need;
use crate::{Suite, tests};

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
    register_rows_and_alignment(suite, "matrix", Format::weights());
}

/// Adds a test for each weight format that a hardware GPU's mat-vecs keep a row's bits. They have other code for one row than for
/// several, and for aligned weights than for others.
fn register_rows_and_alignment(suite: &mut Suite, prefix: &str, formats: impl IntoIterator<Item = Format>) {
    let cases = minke_lab::cases(true);
    let need = variants()["subgroup"];
    for format in formats {
        let case = cases.iter().find(|case| case.name() == format!("experts/{format}")).unwrap().clone();
        suite.add(format!("{prefix}::rows_and_alignment_change_no_bit/{format}"), &[need], move || {
            case.check_rows_and_alignment(adapter(), "subgroup")
                .unwrap_or_else(|mismatch| panic!("{mismatch}"));
        });
    }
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
    // So does `matrices`, which takes lavapipe up to a minute to compile. `matrix` and `msl` run all its cases.
    defaults.remove("matrices");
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
    register_rows_and_alignment(suite, "kernels", [Format::Q8_0, Format::Q2_K]);
    tests!(suite.add([]): each_inner_loop_of_a_matvec_has_one_window);
}

fn each_inner_loop_of_a_matvec_has_one_window() {
    let cases = minke_lab::cases(false);
    let case = cases.iter().find(|case| case.name() == "project/three_windows").unwrap();
    let kernels = case.kernels(&named("subgroup")).unwrap();
    let defines = kernels.iter().find(|kernel| kernel.name() == "matvec").unwrap().defines();
    let windows = [0, 1, 2].map(|kind| defines[&format!("KIND{kind}_0_WINDOW")].clone());
    assert_eq!(windows, [0, 1, 2].map(Define::Number));
    assert_eq!(defines["WINDOWS"], Define::Number(3));
}

fn assert_correct_and_batch_invariant(kernel: &str, pin: &str) {
    let mut harness = Harness::open(adapter(), Library::embedded()).unwrap();
    for task in Task::on_cases(kernel, pin, Coverage::Quick) {
        assert_eq!(harness.run(&task).fault, None);
    }
}
