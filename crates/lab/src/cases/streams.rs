//! Cases for the ops on the residual streams: hyper-connections (mHC) and Engram. There are `n` streams of `d` values each.

use minke_formats::Format;
use minke_graph::Phase::{Decode, Prefill};
use minke_graph::ops::{Engram, FoldStreams, Join, Sinkhorn, Sublayer, SumStreams, UnfoldStreams, Weighing};

use super::CLOSE;
use crate::Case;
use crate::setup::Setup;

/// The output of a sublayer: `k` weighted parts, as from routed experts, and one unweighted part.
pub(crate) fn sublayer(s: &mut Setup, [n, d]: [usize; 2], k: usize) -> Sublayer {
    let weights = (k > 0).then(|| s.value(k, 1.0));
    Sublayer { parts: s.value((k + 1) * d, 1.0), weights, shares: s.value((1 + n) * n, 1.0) }
}

/// The mHC mix before a sublayer. `k` counts the previous sublayer's weighted parts, if there is such a sublayer, and `rounds`
/// the Sinkhorn iterations.
pub(crate) fn fold(
    s: &mut Setup,
    [n, d]: [usize; 2],
    format: Format,
    k: Option<usize>,
    rounds: Option<usize>,
) -> FoldStreams {
    let (mix, scale) = if rounds.is_some() { ((2 + n) * n, 3) } else { (n, 1) };
    FoldStreams {
        streams: s.value(n * d, 2.0),
        previous: k.map(|k| sublayer(s, [n, d], k)),
        weighing: Weighing::Computed,
        projection: s.matrix(format, mix, n * d),
        base: s.constant(mix, -1.0..1.0),
        scale: s.constant(scale, 0.5..1.5),
        eps: 1e-3,
        sinkhorn: rounds.map(|rounds| Sinkhorn { rounds }),
        norm: s.norm(d),
        normed: true,
    }
}

pub(super) fn cases() -> Vec<Case> {
    let folds = [
        ("real", [4, 4096], Format::F16, Some(6), Some(20)),
        ("three_streams_one_round", [3, 20], Format::F32, Some(0), Some(1)),
        ("eight_streams", [8, 32], Format::Q8_0, Some(1), Some(2)),
        ("head", [4, 1028], Format::BF16, None, None),
    ];
    let folds = folds.map(|(name, shape, format, k, rounds)| {
        Case::new(format!("fold_streams/{name}"), move |s| {
            let op = fold(s, shape, format, k, rounds);
            s.check_each(op, CLOSE);
        })
    });
    let saturated = Case::new("fold_streams/saturated", |s| {
        let op = FoldStreams {
            base: s.constant(24, -100.0..100.0),
            ..fold(s, [4, 64], Format::F32, None, Some(20))
        };
        s.check_each(op, CLOSE);
    });
    let scattered = Case::new("fold_streams/small_windows", |s| {
        s.window_bytes = Some(4096);
        let op = fold(s, [4, 64], Format::F16, Some(2), Some(2));
        s.check_each(op, CLOSE);
    });
    let unfolds = [([4, 260], 0), ([3, 20], 6)].map(|([n, d], k)| {
        Case::new(format!("unfold_streams/{k}_experts"), move |s| {
            let op = UnfoldStreams { streams: s.value(n * d, 1.0), previous: sublayer(s, [n, d], k) };
            s.check(op, [CLOSE]);
        })
    });
    let lagging = [("first_stream", 4, false), ("lagged", 5, true)].map(|(name, n, given)| {
        Case::new(format!("fold_streams/{name}"), move |s| {
            let weighing = if given { Weighing::Lagged(s.value(n, 1.0)) } else { Weighing::First };
            let op = FoldStreams { weighing, ..fold(s, [n, 64], Format::F32, None, Some(20)) };
            s.check_each(op, CLOSE);
        })
    });
    let unnormed = Case::new("fold_streams/unnormed", |s| {
        let op = FoldStreams { normed: false, ..fold(s, [4, 64], Format::F32, None, None) };
        s.check_each(op, CLOSE);
    });
    let sum = Case::new("sum_streams", |s| {
        let streams = s.value(3 * 1028, 1.0);
        let weights = s.value(3, 1.0);
        for norm in [Some(s.norm(1028)), None] {
            s.check(SumStreams { streams, weights, norm }, [CLOSE]);
        }
    });
    let join = Case::new("join", |s| {
        let parts = Vec::from([3, 1, 4].map(|streams| s.value(streams * 260, 1.0)));
        for addend in [Some(s.value(260, 1.0)), None] {
            s.check(Join { parts: parts.clone(), width: 260, addend }, [CLOSE]);
        }
    });
    // A nonzero mean keeps the dot product of stream and memory away from 0, where its square root is steep. Its sign depends on
    // the row, and every fifth row's memory is zero.
    let engram = Case::new("engram", |s| {
        let streams = s.value_with(3 * 1028, |rng, _, _| rng.uniform(-1.0..1.5));
        let memory = s.value_with(4 * 1028, |rng, row, _| {
            rng.uniform(-1.0..1.5) * [0.0, 1.0, -1.0, 0.1, -9.0][row.position % 5]
        });
        let op = Engram { streams, memory, gate: s.constant(3 * 1028, 0.0..1.5), eps: 1e-2 };
        s.check(op, [CLOSE]);
    });
    folds
        .into_iter()
        .chain(lagging)
        .chain([unnormed, sum, join, engram, saturated, scattered.on(&[(Prefill, 0..3), (Decode, 0..1)])])
        .chain(unfolds)
        .collect()
}
