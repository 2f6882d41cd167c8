use minke_graph::ops::{FoldStreams, Sinkhorn, UnfoldStreams, Weighted};

use super::CLOSE;
use crate::Case;
use crate::setup::Setup;

/// `spread` is that of the logits, roughly.
pub(crate) fn fold(s: &mut Setup, n: usize, d: usize, rounds: Option<usize>, spread: f32) -> FoldStreams {
    let (mix, scale) = if rounds.is_some() { ((2 + n) * n, 3) } else { (n, 1) };
    FoldStreams {
        streams: s.value(n * d, 2.0),
        mix: s.value(mix, spread),
        base: s.constant(mix, -1.0..1.0),
        scale: s.constant(scale, 0.5..1.5),
        eps: 1e-3,
        sinkhorn: rounds.map(|rounds| Sinkhorn { rounds }),
        norm: s.norm(d),
    }
}

pub(super) fn cases() -> Vec<Case> {
    let folds = [
        ("real", 4, 4096, 20, 3.0),
        ("saturated", 4, 64, 20, 100.0),
        ("three_streams_one_round", 3, 20, 1, 3.0),
    ];
    let folds = folds.map(|(name, n, d, rounds, spread)| {
        Case::new(format!("fold_streams/{name}"), move |s| {
            let op = fold(s, n, d, Some(rounds), spread);
            s.check(op, [CLOSE; 2]);
        })
    });
    let head = Case::new("fold_streams/head", |s| {
        let op = fold(s, 4, 1028, None, 3.0);
        s.check(op, [CLOSE]);
    });
    let unfolds = [(4, 260, 0), (3, 20, 6)].map(|(n, d, k)| {
        Case::new(format!("unfold_streams/{k}_experts"), move |s| {
            let routed = (k > 0).then(|| Weighted { values: s.value(k * d, 1.0), weights: s.value(k, 1.0) });
            let op = UnfoldStreams {
                y: s.value(d, 1.0),
                routed,
                streams: s.value(n * d, 1.0),
                shares: s.value((1 + n) * n, 1.0),
            };
            s.check(op, [CLOSE]);
        })
    });
    folds.into_iter().chain([head]).chain(unfolds).collect()
}
