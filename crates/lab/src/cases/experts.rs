//! Cases for MoE routing, the experts' MLPs, and the sum of their outputs where there is no shared expert.

use minke_formats::{Format, Scale, Tensor};
use minke_graph::Phase::{Decode, Prefill};
use minke_graph::ops::{
    Add, Experts, FoldStreams, Mlp, Project, Route, Scoring, Selection, Sublayer, UnfoldStreams,
};
use minke_graph::{Constant, Precision, Value};

use super::{CLOSE, HALVES, streams};
use crate::Case;
use crate::compare::Tolerance::{Exact, OfRow, OfValue};
use crate::setup::{Setup, VOCABULARY};

/// A routing op with sqrt-softplus scores and normalised weights, as DeepSeek-V4 has.
pub(crate) fn route(logits: Value, selection: Selection, k: usize) -> Route {
    Route { logits, scoring: Scoring::SqrtSoftplus, selection, k, normalise: true, scale: 1.5 }
}

/// Ids must match exactly. For the weights, `exp` may be off by 3 + 2|x| ulps: 2e-5 at 80, and half of that in a root.
pub(crate) fn check_route(s: &mut Setup, op: Route) {
    s.check(op, [Exact, OfValue(2e-5)]);
}

/// A table for hash routing: `k` random expert ids for each token.
pub(crate) fn hash_table(s: &mut Setup, experts: usize, k: usize) -> Constant {
    let ids = Vec::from_iter((0..VOCABULARY * k).flat_map(|_| (s.rng.below(experts) as i32).to_le_bytes()));
    let table =
        Tensor::new("table", Format::I32, &[VOCABULARY, k], [ids.into()]).expect("the ids fill the table");
    s.resources.constant(table)
}

/// Gives every third row an embedding of its own, as an image's rows have.
fn make_image_rows(s: &mut Setup) {
    for row in s.step.rows.iter_mut().step_by(3) {
        row.embedding = Some([0.0; 4].into());
    }
}

/// The weighted outputs of 3 routed experts and no shared one, on their way into `n` residual streams of width `d`.
fn routed_only(s: &mut Setup, [n, d]: [usize; 2]) -> Sublayer {
    Sublayer { parts: s.value(3 * d, 1.0), ..streams::sublayer(s, [n, d], 3) }
}

/// The fold before an MoE block, the router and the routing, which can share dispatches. `selection` is given the experts' number.
fn fold_and_route(
    s: &mut Setup,
    shape: [usize; 2],
    format: Format,
    experts: usize,
    selection: fn(&mut Setup, usize) -> Selection,
) {
    let fold = streams::fold(s, shape, Format::F16, Some(0), Some(2));
    let [x, ..] = s.check(fold, [CLOSE; 3]);
    let router = Project { x, matrices: vec![s.matrix(format, experts, shape[1])], groups: 1 };
    let [logits] = s.check(router, [CLOSE]);
    let op = route(logits, selection(s, experts), 6);
    check_route(s, op);
}

fn mlp(s: &mut Setup, count: usize, [gated, down]: [Format; 2], [d, hidden]: [usize; 2], limit: f32) -> Mlp {
    let [gate, up] = [(); 2].map(|()| s.matrices(count, gated, hidden, d));
    Mlp { gate, up, down: s.matrices(count, down, d, hidden), limit }
}

/// An op with `count` routed experts, of which a row may choose one twice. The shared expert has another width and
/// clamp.
fn op(
    s: &mut Setup,
    count: usize,
    formats: [Format; 2],
    shared: [Format; 2],
    [d, hidden]: [usize; 2],
) -> Experts {
    let routed = mlp(s, count, formats, [d, hidden], 5.0);
    let shared = mlp(s, 1, shared, [d, 2 * hidden], 3.0);
    Experts::new(s.value(d, 8.0), s.ids(3, |_| count), routed, Some(shared))
}

fn experts(s: &mut Setup, count: usize, formats: [Format; 2], shape: [usize; 2]) {
    let op = op(s, count, formats, formats, shape);
    s.check(op, [CLOSE]);
}

fn two_bits(s: &mut Setup) -> Experts {
    op(s, 5, [Format::IQ2_XXS, Format::Q2_K], [Format::Q8_0; 2], [256, 256])
}

/// Cases with 8-bit activations. In each of the two passes, inputs are off by up to 1/254 of the largest in their run
/// of 16.
pub(super) fn integer_cases() -> Vec<Case> {
    let build = |s: &mut Setup| {
        let op = two_bits(s);
        s.check(op, [OfRow(2e-2)]);
    };
    vec![Case::new("experts/integers", build).at(Precision::Int8)]
}

pub(super) fn cases(every_format: bool) -> Vec<Case> {
    let mut cases = vec![
        Case::new("route/learned", |s| {
            let logits = s.value(384, 4.0);
            let bias = s.constant(384, -0.5..0.5);
            check_route(s, route(logits, Selection::Biased(bias), 6));
        }),
        Case::new("route/images_apart", |s| {
            make_image_rows(s);
            let logits = s.value(40, 4.0);
            let biases = [(); 2].map(|()| s.constant(40, -0.5..0.5));
            check_route(s, route(logits, Selection::BiasedApart(biases), 6));
        }),
        Case::new("route/softmax", |s| {
            let logits = s.value(64, 4.0);
            check_route(
                s,
                Route { scoring: Scoring::Softmax, normalise: false, ..route(logits, Selection::TopK, 6) },
            );
        }),
        Case::new("route/softmax_normalised", |s| {
            for (experts, k) in [(128, 8), (8, 2)] {
                let logits = s.value(experts, 4.0);
                check_route(s, Route { scoring: Scoring::Softmax, ..route(logits, Selection::TopK, k) });
            }
        }),
        Case::new("route/plain_top_k", |s| {
            let logits = s.value(40, 4.0);
            check_route(s, route(logits, Selection::TopK, 5));
        }),
        Case::new("route/unnormalised", |s| {
            make_image_rows(s);
            let logits = s.value(40, 4.0);
            let table = hash_table(s, 40, 5);
            let biases = [(); 2].map(|()| s.constant(40, -0.5..0.5));
            for selection in [
                Selection::Hashed(table),
                Selection::Biased(biases[0]),
                Selection::BiasedApart(biases),
                Selection::TopK,
            ] {
                check_route(s, Route { normalise: false, ..route(logits, selection, 5) });
            }
        }),
        Case::new("route/all_tied", |s| {
            let logits = s.value_with(11, |rng, _, _| rng.below(2) as f32);
            let bias = s.constant(11, 0.0..0.0);
            check_route(s, route(logits, Selection::Biased(bias), 7));
        }),
        // Each row's logits lie within 4 of a centre that goes from -78 to 78, so that no weight hides behind another.
        Case::new("route/softplus_from_-80_to_80", |s| {
            let logits = s.value_with(9, |rng, row, _| row.position as f32 - 78.0 + rng.uniform(-2.0..2.0));
            let table = hash_table(s, 9, 4);
            check_route(s, route(logits, Selection::Hashed(table), 4));
        })
        .on(&[(Prefill, 0..157)]),
        Case::new("experts/two_bits", |s| {
            let op = two_bits(s);
            s.check(op, [CLOSE]);
        }),
        Case::new("experts/no_shared_expert", |s| {
            let routed = mlp(s, 5, [Format::Q8_0; 2], [96, 64], f32::MAX);
            let op = Experts::new(s.value(96, 8.0), s.ids(3, |_| 5), routed, None);
            s.check(op, [CLOSE]);
        }),
        Case::new("add/no_shared_expert", |s| {
            let op = Add {
                a: s.value(76, 1.0),
                b: s.value(3 * 76, 1.0),
                weights: Some(s.value(3, 1.0)),
                scale: 0.22,
                norm: s.norm(76),
            };
            s.check(op, [CLOSE; 2]);
        }),
        Case::new("unfold_streams/no_shared_expert", |s| {
            let op = UnfoldStreams { streams: s.value(4 * 76, 1.0), previous: routed_only(s, [4, 76]) };
            s.check(op, [CLOSE]);
        }),
        Case::new("fold_streams/no_shared_expert", |s| {
            let previous = Some(routed_only(s, [4, 64]));
            let op = FoldStreams { previous, ..streams::fold(s, [4, 64], Format::F32, None, None) };
            s.check_each(op, CLOSE);
        }),
        Case::new("fold_streams/with_router", |s| {
            fold_and_route(s, [4, 1056], Format::F16, 50, |s, experts| {
                Selection::Biased(s.constant(experts, -0.5..0.5))
            });
        })
        .on(&[(Prefill, 0..3), (Decode, 126..129), (Decode, 700..707)]),
        // With prefill rows, a fault in `matmul` would count against the kernels of the fold.
        Case::new("fold_streams/with_router_in_decode", |s| {
            fold_and_route(s, [4, 1056], Format::BF16, 50, |s, experts| {
                Selection::Biased(s.constant(experts, -0.5..0.5))
            });
        })
        .on(&[(Decode, 126..129)]),
        Case::new("fold_streams/with_router_in_small_windows", |s| {
            s.window_bytes = Some(4096);
            fold_and_route(s, [3, 36], Format::F32, 61, |s, experts| {
                Selection::Hashed(hash_table(s, experts, 6))
            });
        })
        .on(&[(Decode, 0..2)]),
        Case::new("experts/halves", |s| {
            let op = op(s, 3, [Format::MXFP4; 2], [Format::MXFP4; 2], [96, 64]);
            s.check(op, [HALVES]);
        })
        .at(Precision::Fast),
        Case::new("experts/many_and_ragged", |s| experts(s, 300, [Format::BF16; 2], [20, 36])),
        Case::new("experts/small_windows", |s| {
            s.window_bytes = Some(8192);
            experts(s, 9, [Format::FP4; 2], [96, 64]);
        })
        .on(&[(Prefill, 0..9), (Decode, 0..2)]),
    ];
    for format in Format::weights().filter(|_| every_format) {
        cases.push(Case::new(format!("experts/{format}"), move |s| experts(s, 3, [format; 2], [256, 512])));
    }
    // Safetensors promises no alignment, and MLX's files have none.
    let few = [Format::FP4, Format::Affine { bits: 3, group: 32, scale: Scale::BF16 }];
    let in_safetensors =
        Format::weights().filter(|format| format.scaling().is_some() || format.block_values() == 1);
    for format in in_safetensors.filter(|format| every_format || few.contains(format)) {
        cases.extend([7, 8].into_iter().filter(|&offset| every_format || offset == 7).map(|offset| {
            let build = move |s: &mut Setup| {
                s.file_offset = Some(offset);
                experts(s, 3, [format; 2], [128, 128]);
            };
            Case::new(format!("experts/{format}/at_byte_{offset}"), build)
                .on(&[(Prefill, 0..3), (Decode, 0..2)])
        }));
    }
    cases
}
