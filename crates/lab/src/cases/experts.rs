use minke_formats::{Format, Scale, Tensor};
use minke_graph::Phase::{Decode, Prefill};
use minke_graph::ops::{Experts, Mlp, Route, Selection};
use minke_graph::{Constant, Precision, Value};

use super::{CLOSE, HALVES};
use crate::Case;
use crate::compare::Tolerance::{Exact, OfRow, OfValue};
use crate::setup::{Setup, VOCABULARY};

/// `exp` may be off by 3 + 2|x| ulps: 2e-5 at 80, and half of that in a root.
pub(crate) fn route(s: &mut Setup, logits: Value, selection: Selection, k: usize) {
    s.check(Route { logits, selection, k, scale: 1.5 }, [Exact, OfValue(2e-5)]);
}

/// For each token, `k` of so many experts.
pub(crate) fn hash_table(s: &mut Setup, experts: usize, k: usize) -> Constant {
    let ids = Vec::from_iter((0..VOCABULARY * k).flat_map(|_| (s.rng.below(experts) as i32).to_le_bytes()));
    let table =
        Tensor::new("table", Format::I32, &[VOCABULARY, k], [ids.into()]).expect("the ids fill the table");
    s.resources.constant(table)
}

fn mlp(s: &mut Setup, count: usize, [gated, down]: [Format; 2], [d, hidden]: [usize; 2], limit: f32) -> Mlp {
    let [gate, up] = [(); 2].map(|()| s.matrices(count, gated, hidden, d));
    Mlp { gate, up, down: s.matrices(count, down, d, hidden), limit }
}

/// Any expert may come twice in a row's choices. The shared one has another width and limit.
fn op(
    s: &mut Setup,
    count: usize,
    formats: [Format; 2],
    shared: [Format; 2],
    [d, hidden]: [usize; 2],
) -> Experts {
    let (routed, shared) =
        (mlp(s, count, formats, [d, hidden], 5.0), mlp(s, 1, shared, [d, 2 * hidden], 3.0));
    Experts::new(s.value(d, 8.0), s.ids(3, |_| count), routed, shared)
}

fn experts(s: &mut Setup, count: usize, formats: [Format; 2], shape: [usize; 2]) {
    let op = op(s, count, formats, formats, shape);
    s.check(op, [CLOSE]);
}

fn two_bits(s: &mut Setup) -> Experts {
    op(s, 5, [Format::IQ2_XXS, Format::Q2_K], [Format::Q8_0; 2], [256, 256])
}

/// Each of two products has inputs that are off by up to 1/254 of their run's largest.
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
            let (logits, bias) = (s.value(384, 4.0), s.constant(384, -0.5..0.5));
            route(s, logits, Selection::Biased(bias), 6);
        }),
        Case::new("route/images_apart", |s| {
            s.step.rows.iter_mut().step_by(3).for_each(|row| row.embedding = Some([0.0; 4].into()));
            let (logits, biases) = (s.value(40, 4.0), [(); 2].map(|()| s.constant(40, -0.5..0.5)));
            route(s, logits, Selection::BiasedApart(biases), 6);
        }),
        Case::new("route/softmax", |s| {
            let logits = s.value(64, 4.0);
            route(s, logits, Selection::Softmax, 6);
        }),
        Case::new("route/all_tied", |s| {
            let (logits, bias) =
                (s.value_with(11, |rng, _, _| rng.below(2) as f32), s.constant(11, 0.0..0.0));
            route(s, logits, Selection::Biased(bias), 7);
        }),
        // Each row's logits lie within 4 of a centre that goes from -78 to 78, so that no weight hides behind another.
        Case::new("route/softplus_from_-80_to_80", |s| {
            let logits = s.value_with(9, |rng, row, _| row.position as f32 - 78.0 + rng.uniform(-2.0..2.0));
            let table = hash_table(s, 9, 4);
            route(s, logits, Selection::Hashed(table), 4);
        })
        .on(&[(Prefill, 0..157)]),
        Case::new("experts/two_bits", |s| {
            let op = two_bits(s);
            s.check(op, [CLOSE]);
        }),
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
