//! Counts the barriers that prefill's attention executes. Each one stalls a whole workgroup.

use minke_gpu::{Kernels, Options};

use super::kernels::matrices_for;
use crate::Suite;
use crate::support::{Need, tools};

/// A row with V4-Flash's heads, which attends to a full sliding window and 512 chosen entries.
const CASE: &str = "sparse_attention/flash/halves";
const BLOCKS_OF_64_KEYS: u64 = 10;
/// Each variant's barriers for a block. Both GEMMs take a head in four chunks, with two barriers for each, and the softmax has one.
/// Cooperative matrices need one more, to hand over the logits.
const BARRIERS_PER_BLOCK: [(&str, u64); 3] = [("matrices16", 18), ("matrices", 18), ("wide", 17)];
/// Two for the queries' norm, and two for the softmax's denominator.
const BARRIERS_PER_ROW: u64 = 4;

pub fn register(suite: &mut Suite) {
    for (variant, barriers_per_block) in BARRIERS_PER_BLOCK {
        suite.add(format!("msl::barriers/sparse_attention/{variant}"), &[Need::Clang], move || {
            let (adapter, counter) =
                minke_msl::counting_adapter(tools::clang().unwrap(), matrices_for(variant));
            let case = minke_lab::cases(false).into_iter().find(|case| case.name() == CASE).unwrap();
            let options = Options { kernels: Kernels::Named(variant.to_owned()), ..super::options() };
            case.check_with(&adapter, options).unwrap_or_else(|mismatch| panic!("{mismatch}"));
            let expected = BLOCKS_OF_64_KEYS * barriers_per_block + BARRIERS_PER_ROW;
            assert_eq!(counter.most_in_a_workgroup(), Some(expected));
        });
    }
}
