//! The test cases, grouped as the ops are. Sizes are awkward on purpose: they fill no tile or workgroup evenly.

pub(crate) mod attention;
pub(crate) mod experts;
pub(crate) mod indexer;
mod linear;
mod shortlist;
pub(crate) mod streams;

use minke_formats::Format;
use minke_graph::Phase;

use crate::Case;
use crate::compare::{SUMS, Tolerance};

/// The tolerance for F32 sums, which most cases use.
pub(crate) const CLOSE: Tolerance = Tolerance::OfRow(SUMS);
/// For cases that allow F16 operands, each of which may be off by 2^-11.
pub(crate) const HALVES: Tolerance = Tolerance::OfRow(2e-3);

/// Every case. The mat-vec and the embedding lookup are tested in every weight format. The other matrix kernels are tested in a
/// few, or with `every_format` in all.
pub fn cases(every_format: bool) -> Vec<Case> {
    [
        linear::cases(every_format),
        shortlist::cases(),
        streams::cases(),
        attention::cases(),
        indexer::cases(),
        experts::cases(every_format),
    ]
    .concat()
}

/// The cases for int8 matrix products, which only the CPU backend has.
pub fn integer_cases() -> Vec<Case> {
    [linear::integer_cases(), experts::integer_cases()].concat()
}

/// How many of a kernel's cases run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// A few, which between them take most of its branches.
    Quick,
    /// All but the cases that repeat one shape in each weight format.
    Shapes,
    /// All, including the cases for each weight format.
    Formats,
}

/// Each row is a kernel, the prefixes of its cases' names, and the names of its quick cases. The lists are separated by spaces.
const KERNEL_CASES: [(&str, &str, &str); 32] = [
    ("add", "add", "add add/experts"),
    ("arg_max", "arg_max", "arg_max"),
    ("bias", "bias", "bias"),
    ("compress", "compress/", "compress/overlapping"),
    ("embed", "embed/", "embed/given_rows_and_small_windows"),
    ("engram", "engram", "engram"),
    ("experts_group", "experts/", "experts/many_and_ragged"),
    ("experts_matmul", "experts/", "experts/two_bits experts/halves"),
    ("experts_matvec", "experts/", "experts/two_bits"),
    (
        "fold_streams",
        "fold_streams/",
        "fold_streams/real fold_streams/with_router_in_decode fold_streams/with_router_in_small_windows",
    ),
    ("gather", "gather/", "gather/alone"),
    ("index_queries", "index_scores/fp4", "index_scores/fp4"),
    ("index_scores", "index_scores/", "index_scores/later_tile index_scores/halves"),
    ("join", "join", "join"),
    ("matmul", "project/ swiglu/", "project/several_matrices project/halves swiglu/two_formats"),
    ("matvec", "project/ swiglu/", "project/several_matrices swiglu/two_formats"),
    ("merge_attention", "sparse_attention/", "sparse_attention/chosen_entries"),
    (
        "mix_streams",
        "fold_streams/",
        "fold_streams/real fold_streams/with_router_in_decode fold_streams/with_router_in_small_windows",
    ),
    ("norm", "norm", "norm"),
    ("recall", "recall", "recall"),
    ("route", "route/", "route/learned route/softmax"),
    ("sample", "embed/given", "embed/given_rows_and_small_windows"),
    ("scale", "scale", "scale"),
    ("shortlist", "shortlist/ gather/then_shortlist", "shortlist/ragged gather/then_shortlist"),
    (
        "sparse_attention",
        "sparse_attention/",
        "sparse_attention/window sparse_attention/many_heads sparse_attention/halves sparse_attention/appended \
         sparse_attention/unmasked sparse_attention/grouped/halves",
    ),
    (
        "split_attention",
        "sparse_attention/ top_k/with_attention",
        "sparse_attention/chosen_entries sparse_attention/many_heads sparse_attention/appended top_k/with_attention",
    ),
    ("store", "store/", "store/ring store/normed_in_part store/with_compressors store/fp8_with_compressors"),
    ("sum_streams", "sum_streams", "sum_streams"),
    ("tick", "add", "add"),
    ("top_k", "top_k/", "top_k/ties_and_zeros_across_tiles top_k/slices"),
    ("top_p_masses", "shortlist/ gather/then_shortlist", "shortlist/ragged gather/then_shortlist"),
    ("unfold_streams", "unfold_streams/", "unfold_streams/6_experts"),
];

/// The cases that launch a kernel, each with only the rows that do.
pub fn cases_of(kernel: &str, coverage: Coverage) -> Vec<Case> {
    let Some((_, prefixes, quick)) = KERNEL_CASES.into_iter().find(|(name, ..)| *name == kernel) else {
        return Vec::new();
    };
    let formats: Vec<_> = Format::weights().map(|format| format.to_string()).collect();
    let is_wanted = |name: &str| match coverage {
        Coverage::Quick => quick.split(' ').any(|quick| quick == name),
        Coverage::Shapes if name.split('/').any(|part| formats.iter().any(|format| format == part)) => false,
        _ => prefixes.split(' ').any(|prefix| name.starts_with(prefix)),
    };
    let wanted = cases(false).into_iter().filter(|case| is_wanted(case.name()));
    match phase_of(kernel) {
        Some(phase) => wanted.filter_map(|case| case.only_phase(phase)).collect(),
        None => wanted.collect(),
    }
}

/// The phase that a kernel is specialised for, or `None` if it runs in both.
pub(crate) fn phase_of(kernel: &str) -> Option<Phase> {
    match kernel {
        "matvec" | "experts_matvec" | "split_attention" | "merge_attention" => Some(Phase::Decode),
        "matmul" | "experts_matmul" | "experts_group" | "sparse_attention" => Some(Phase::Prefill),
        _ => None,
    }
}
