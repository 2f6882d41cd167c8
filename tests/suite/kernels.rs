//! Every kernel variant, and the CPU's fast paths, against the twins.

use std::collections::BTreeSet;

use minke_graph::ops::Op;
use minke_lab::Case;
use minke_wgsl::Library;

use crate::support::{Need, adapter};
use crate::{Suite, tests};

/// Each variant's name, with whether it needs subgroups.
pub fn variants() -> BTreeSet<(String, bool)> {
    let library = Library::embedded();
    library
        .kernels()
        .flat_map(|kernel| library.variants(kernel).unwrap())
        .map(|v| (v.name, v.needs_subgroups))
        .collect()
}

/// Every format on every variant. It is slow, so it exists only under a filter that starts with `matrix`.
pub fn register_matrix(suite: &mut Suite) {
    register_variants(suite, "matrix", minke_lab::cases(true));
}

fn register_variants(suite: &mut Suite, prefix: &str, cases: Vec<Case>) {
    for case in cases {
        for (variant, subgroups) in variants() {
            if case.kernels(&variant).is_ok_and(|all| all.iter().all(|kernel| kernel.variant() != variant)) {
                continue;
            }
            let (case, need) = (case.clone(), if subgroups { Need::Subgroups } else { Need::Adapter });
            suite.add(format!("{prefix}::{}/{variant}", case.name()), &[need], move || {
                case.check(adapter(), &variant).unwrap_or_else(|mismatch| panic!("{mismatch}"));
            });
        }
    }
}

pub fn register(suite: &mut Suite) {
    register_variants(suite, "kernels", minke_lab::cases(false));
    for case in minke_lab::cases(true) {
        suite.add(format!("kernels::{}/cpu", case.name()), &[], move || {
            case.check_cpu().unwrap_or_else(|mismatch| panic!("{mismatch}"));
        });
    }
    tests!(suite.add([]): every_op_has_a_case);
}

fn every_op_has_a_case() {
    let covered: BTreeSet<_> = minke_lab::cases(false).iter().flat_map(|case| case.ops()).collect();
    assert_eq!(covered, Op::NAMES.iter().copied().collect());
}
