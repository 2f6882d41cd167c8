//! Every kernel variant, and the CPU's fast paths, against the twins.

use std::collections::BTreeSet;

use minke_graph::ops::Op;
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

pub fn register(suite: &mut Suite) {
    for case in minke_lab::cases(false) {
        for (variant, subgroups) in variants() {
            if case
                .kernels(&variant)
                .is_ok_and(|kernels| kernels.iter().all(|kernel| kernel.variant() != variant))
            {
                continue;
            }
            let (case, need) = (case.clone(), if subgroups { Need::Subgroups } else { Need::Adapter });
            suite.add(format!("kernels::{}/{variant}", case.name()), &[need], move || {
                case.check(adapter(), &variant).unwrap_or_else(|mismatch| panic!("{mismatch}"));
            });
        }
    }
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
