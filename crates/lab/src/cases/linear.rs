//! Cases for GEMM and mat-vec, the embedding lookup, and the small ops that work row by row.

use minke_formats::{Format, Scale};
use minke_graph::Phase::{Decode, Prefill};
use minke_graph::Precision;
use minke_graph::ops::{Add, ArgMax, Bias, Embed, Gather, Norm, Project, SwiGlu};

use super::{CLOSE, HALVES};
use crate::Case;
use crate::compare::Tolerance::{Exact, OfValue};
use crate::setup::{Setup, VOCABULARY};

/// A column count with an odd number of quant blocks, so that matrix rows start at every alignment.
pub(super) fn awkward_cols(format: Format) -> usize {
    match format.block_values() {
        ..=32 => 17 * 32,
        64 => 9 * 64,
        128 => 5 * 128,
        _ => 3 * 256,
    }
}

fn project(s: &mut Setup, format: Format, rows: usize, cols: usize) {
    let op = Project { x: s.value(cols, 1.0), matrices: vec![s.matrix(format, rows, cols)], groups: 1 };
    s.check(op, [CLOSE]);
}

fn swiglu(s: &mut Setup, [gate, up]: [Format; 2]) {
    // Inputs of this magnitude exceed SwiGLU's clamping limit on both sides.
    let op =
        SwiGlu { x: s.value(256, 8.0), gate: s.matrix(gate, 71, 256), up: s.matrix(up, 71, 256), limit: 5.0 };
    s.check(op, [CLOSE]);
}

pub(super) fn cases(every_format: bool) -> Vec<Case> {
    let mut cases = fixed();
    for format in Format::weights() {
        let cols = awkward_cols(format);
        let matrix = move |s: &mut Setup| project(s, format, 133, cols);
        cases.push(Case::new(format!("project/{format}/one_row"), matrix).on(&[(Decode, 0..1)]));
        if every_format || matches!(format, Format::Q8_0 | Format::OFFICIAL_FP8) {
            cases.push(Case::new(format!("project/{format}/many_rows"), matrix));
        }
        // Aligned weight rows take other loads than awkward ones. These are also long enough for a second iteration.
        if every_format || matches!(format, Format::Q8_0 | Format::MXFP4 | Format::IQ2_XXS | Format::Q2_K) {
            let aligned = move |s: &mut Setup| project(s, format, 6, 2560);
            cases.push(Case::new(format!("project/{format}/aligned_rows"), aligned).on(&[(Decode, 0..1)]));
        }
        if every_format {
            cases.push(Case::new(format!("swiglu/{format}"), move |s| swiglu(s, [format; 2])));
        }
        cases.push(Case::new(format!("embed/{format}"), move |s| {
            let table = s.matrix(format, VOCABULARY, cols);
            // In a format with an offset, `scale * code + offset` rounds differently as a fused multiply-add, and may mostly cancel.
            let has_offset = matches!(
                format,
                Format::Q4_1
                    | Format::Q5_1
                    | Format::Q2_K
                    | Format::Q4_K
                    | Format::Q5_K
                    | Format::Affine { .. }
            );
            s.check(Embed { table, copies: 3 }, [if has_offset { CLOSE } else { OfValue(2e-7) }]);
        }));
    }
    for rows in [2, 3] {
        cases.push(
            Case::new(format!("project/{rows}_rows"), |s| project(s, Format::Q8_0, 9, 64))
                .on(&[(Decode, 0..rows)]),
        );
    }
    cases
}

/// Each run of 16 inputs is whole numbers over one power of two, with a peak of 127, so quantizing them to int8 changes
/// nothing. Neighbours have opposite signs, so that no pair's sum is larger.
pub(super) fn integer_cases() -> Vec<Case> {
    let case = |format: Format| {
        let build = move |s: &mut Setup| {
            let x = s.value_with(awkward_cols(format), |rng, row, column| {
                let magnitude = if column % 16 == row.position % 16 { 127.0 } else { rng.below(128) as f32 };
                let code = if (column + column / 6).is_multiple_of(2) { magnitude } else { -magnitude };
                code / (1 << (column / 16 % 3)) as f32
            });
            let matrices = vec![s.matrix(format, 133, x.width)];
            s.check(Project { x, matrices, groups: 1 }, [CLOSE]);
        };
        Case::new(format!("project/{format}/integers"), build).at(Precision::Int8)
    };
    Format::weights().map(case).collect()
}

/// The cases that are not repeated for each weight format.
fn fixed() -> Vec<Case> {
    vec![
        Case::new("embed/given_rows_and_small_windows", |s| {
            s.window_bytes = Some(4096);
            s.step.rows[3].embedding = Some((0..52).map(|i| i as f32).collect());
            let table = s.matrix(Format::F16, VOCABULARY, 52);
            s.check(Embed { table, copies: 1 }, [Exact]);
        }),
        Case::new("gather/alone", |s| {
            let x = s.value(260, 1.0);
            s.check(Gather { x }, [Exact]);
        }),
        Case::new("gather/then_project", |s| {
            let x = s.value(260, 1.0);
            let [x] = s.check(Gather { x }, [Exact]);
            let matrices = vec![s.matrix(Format::BF16, 7, 260)];
            s.check(Project { x, matrices, groups: 1 }, [CLOSE]);
        }),
        Case::new("add", |s| {
            let op = Add {
                a: s.value(1300, 1.0),
                b: s.value(1300, 1.0),
                weights: None,
                scale: 1.0,
                norm: s.norm(1300),
            };
            s.check(op, [Exact, CLOSE]);
        }),
        Case::new("add/experts", |s| {
            let b = s.value(4 * 76, 1.0);
            let weights = Some(s.value(3, 1.0));
            let op = Add { a: s.value(76, 1.0), b, weights, scale: 1.0, norm: s.norm(76) };
            s.check(op, [CLOSE; 2]);
        }),
        Case::new("bias", |s| {
            for (gelu, spread, tolerance) in [(false, 1.0, Exact), (true, 3.0, CLOSE), (true, 300.0, CLOSE)] {
                let op = Bias { x: s.value(260, spread), bias: s.constant(260, -1.0..1.0), gelu };
                s.check(op, [tolerance]);
            }
        }),
        Case::new("scale", |s| {
            let op = minke_graph::ops::Scale { x: s.value(260, 1.0), factor: 0.22 };
            s.check(op, [Exact]);
        }),
        Case::new("norm", |s| {
            for width in [4, 516, 4096] {
                let op = Norm { x: s.value(width, 0.5), norm: s.norm(width) };
                s.check(op, [CLOSE]);
            }
        }),
        // The four rows: all negative, with ties, with -inf in the middle slice, and with NaN there.
        Case::new("arg_max", |s| {
            let x =
                s.value_with(2 * ArgMax::SLICE + 77, |rng, row, column| match (row.position % 4, column) {
                    (0, _) => rng.uniform(-9.0..-1.0),
                    (2, 3000) => f32::NEG_INFINITY,
                    (3, 2048) => f32::NAN,
                    _ => rng.below(300) as f32,
                });
            s.check(ArgMax { x }, [Exact; 2]);
        })
        .on(&[(Decode, 0..4)]),
        Case::new("project/halves", |s| {
            let op =
                Project { x: s.value(160, 1.0), matrices: vec![s.matrix(Format::Q8_0, 133, 160)], groups: 1 };
            s.check(op, [HALVES]);
        })
        .at(Precision::Fast),
        Case::new("project/more_formats_than_a_dispatch", |s| {
            let formats = [Format::IQ3_XXS, Format::F32, Format::IQ2_XS, Format::Q5_K];
            let op = Project {
                x: s.value(256, 1.0),
                matrices: formats.map(|format| s.matrix(format, 9, 256)).to_vec(),
                groups: 1,
            };
            s.check(op, [CLOSE; 4]);
        })
        .on(&[(Prefill, 0..3), (Decode, 0..1)]),
        Case::new("project/ragged_columns", |s| {
            project(s, Format::FP8 { tile: 32, scale: Scale::E8M0 }, 70, 100)
        }),
        Case::new("project/short_and_long", |s| project(s, Format::F16, 24, 16384)).on(&[(Decode, 0..1)]),
        Case::new("project/more_outputs_than_a_dispatch", |s| project(s, Format::F16, 270_001, 16))
            .on(&[(Decode, 0..1)]),
        Case::new("project/several_matrices", |s| {
            let matrices = [(Format::Q8_0, 70), (Format::F16, 5), (Format::Q8_0, 33)];
            let matrices = matrices.map(|(format, rows)| s.matrix(format, rows, 96)).to_vec();
            let x = s.value(96, 1.0);
            s.check(Project { x, matrices, groups: 1 }, [CLOSE; 3]);
        }),
        Case::new("project/groups_across_scale_tiles", |s| {
            let op = Project {
                x: s.value(3 * 160, 1.0),
                matrices: vec![s.matrix(Format::OFFICIAL_FP8, 3 * 50, 160)],
                groups: 3,
            };
            s.check(op, [CLOSE]);
        }),
        Case::new("project/groups_stored_apart", |s| {
            let op = Project {
                x: s.value(3 * 96, 1.0),
                matrices: vec![s.matrices(3, Format::Q8_0, 22, 96)],
                groups: 3,
            };
            s.check(op, [CLOSE]);
        }),
        Case::new("project/starts_of_shares", |s| {
            let matrices = vec![s.matrix(Format::F16, 3 * 22, 20), s.matrices(3, Format::BF16, 9, 20)];
            let x = s.value(3 * 28, 1.0);
            s.check(Project { x, matrices, groups: 3 }, [CLOSE; 2]);
        }),
        Case::new("project/small_windows", |s| {
            s.window_bytes = Some(4096);
            project(s, Format::FP4, 400, 96);
        })
        .on(&[(Prefill, 0..3), (Decode, 0..1)]),
        Case::new("project/three_windows", |s| {
            s.window_bytes = Some(4096);
            project(s, Format::Q8_0, 100, 96);
        })
        .on(&[(Decode, 0..1)]),
        Case::new("swiglu/two_formats", |s| swiglu(s, [Format::MXFP4, Format::IQ2_XXS])),
    ]
}
