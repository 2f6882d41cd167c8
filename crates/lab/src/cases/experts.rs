use minke_formats::{Format, Scale, Tensor};
use minke_graph::Class::{Output, Prompt};
use minke_graph::Value;
use minke_graph::ops::{Experts, Route, Selection};

use super::CLOSE;
use crate::Case;
use crate::compare::Tolerance::{Exact, OfValue};
use crate::setup::{Setup, VOCABULARY};

/// `exp` may be off by 3 + 2|x| ulps: 2e-5 at 80, and half of that in a root.
pub(crate) fn route(s: &mut Setup, logits: Value, selection: Selection, k: usize) {
    s.check(Route { logits, selection, k, scale: 1.5 }, [Exact, OfValue(2e-5)]);
}

/// Any expert may come twice in a row's choices.
fn experts(s: &mut Setup, count: usize, [gated, down]: [Format; 2], [d, hidden]: [usize; 2]) {
    let op = Experts {
        x: s.value(d, 8.0),
        choices: s.ids(3, |_| count),
        gate: s.matrices(count, gated, hidden, d),
        up: s.matrices(count, gated, hidden, d),
        down: s.matrices(count, down, d, hidden),
        limit: 5.0,
    };
    s.check(op, [CLOSE]);
}

pub(super) fn cases(every_format: bool) -> Vec<Case> {
    let mut cases = vec![
        Case::new("route/learned", |s| {
            let (logits, bias) = (s.value(384, 4.0), s.constant(384, -0.5..0.5));
            route(s, logits, Selection::Biased(bias), 6);
        }),
        Case::new("route/all_tied", |s| {
            let (logits, bias) =
                (s.value_with(11, |rng, _, _| rng.below(2) as f32), s.constant(11, 0.0..0.0));
            route(s, logits, Selection::Biased(bias), 7);
        }),
        // Each row's logits lie within 4 of a centre that goes from -78 to 78, so that no weight hides behind another.
        Case::new("route/softplus_from_-80_to_80", |s| {
            let logits = s.value_with(9, |rng, row, _| row.position as f32 - 78.0 + rng.uniform(-2.0..2.0));
            let ids: Vec<u8> =
                (0..VOCABULARY * 4).flat_map(|_| (s.rng.below(9) as i32).to_le_bytes()).collect();
            let table = Tensor::new("table", Format::I32, &[VOCABULARY, 4], [ids.into()])
                .expect("the ids fill the table");
            let table = s.resources.constant(table);
            route(s, logits, Selection::Hashed(table), 4);
        })
        .on(&[(Prompt, 0..157)]),
        Case::new("experts/two_bits", |s| experts(s, 5, [Format::IQ2_XXS, Format::Q2_K], [256, 256])),
        Case::new("experts/many_and_ragged", |s| experts(s, 300, [Format::BF16; 2], [20, 36])),
        Case::new("experts/small_windows", |s| {
            s.window_bytes = Some(8192);
            experts(s, 9, [Format::FP4; 2], [96, 64]);
        })
        .on(&[(Prompt, 0..9), (Output, 0..2)]),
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
                .on(&[(Prompt, 0..3), (Output, 0..2)])
        }));
    }
    cases
}
