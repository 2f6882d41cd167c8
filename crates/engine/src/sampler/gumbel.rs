//! Gumbel-max sampling, with temperature, top-k, top-p, min-p and XTC.

use minke_formats::Rng;
use minke_models::Sampling;

use crate::{Generation, Xtc};

/// Draft sampling skips tokens whose logit is this far below the largest, at temperature 1. That is nearly all of them.
const NEGLIGIBLE_LOGIT_GAP: f32 = 12.0;

/// Samples the token for a position. Logits may be minus infinity.
///
/// This is the Gumbel-max trick in its exponential form: each candidate draws an exponential time from (seed, position, id) and
/// divides it by its weight, and the earliest wins. No draw depends on another, so batching and drafting cannot change the
/// token, and two similar distributions mostly give the same one.
pub(crate) fn sample(logits: &[f32], generation: &Generation, position: usize) -> u32 {
    gumbel_max(logits, generation, position, f32::INFINITY)
}

/// Nearly always gives the token of [`sample`], in far less time. It is for draft tokens.
pub(crate) fn sample_roughly(logits: &[f32], generation: &Generation, position: usize) -> u32 {
    gumbel_max(logits, generation, position, NEGLIGIBLE_LOGIT_GAP * generation.sampling.temperature)
}

/// A token's approximate probability at temperature 1.
pub(crate) fn probability(logits: &[f32], token: u32) -> f32 {
    let peak = logits[argmax(logits)];
    let total: f32 = logits
        .iter()
        .filter(|&logit| peak - logit < NEGLIGIBLE_LOGIT_GAP)
        .map(|logit| (logit - peak).exp())
        .sum();
    (logits[token as usize] - peak).exp() / total
}

/// Samples among the tokens whose logit is within `max_gap` of the largest.
fn gumbel_max(logits: &[f32], generation: &Generation, position: usize, max_gap: f32) -> u32 {
    let argmax = argmax(logits);
    if generation.sampling.temperature == 0.0 || !logits[argmax].is_finite() {
        return argmax as u32;
    }
    let noise = Noise::new(generation, position);
    let mut filters = generation.sampling;
    if generation.temperature_last {
        filters.temperature = 1.0;
    }
    let mut kept = filter(candidates(logits, logits[argmax], max_gap, filters.temperature), &filters);
    // XTC's random draw uses an index that is no token id, so it is independent of the tokens' draws.
    if noise.uniform(1 << 32) < generation.xtc.probability.into() {
        exclude_top(&mut kept, &generation.xtc);
    }
    if generation.temperature_last {
        let peak =
            kept.iter().map(|candidate| logits[candidate.id as usize]).fold(f32::NEG_INFINITY, f32::max);
        for candidate in &mut kept {
            candidate.weight = weight(logits[candidate.id as usize], peak, generation.sampling.temperature);
        }
    }
    noise.race(kept).map_or(argmax as u32, |(winner, _)| winner)
}

/// The random draws for one position.
pub(super) struct Noise(Rng);

impl Noise {
    pub fn seed(generation: &Generation, position: usize) -> u64 {
        Rng::new(generation.seed).at(position as u64)
    }

    pub fn new(generation: &Generation, position: usize) -> Self {
        Self(Rng::new(Self::seed(generation, position)))
    }

    fn uniform(&self, index: u64) -> f64 {
        ((self.0.at(index) >> 11) as f64 + 0.5) / (1u64 << 53) as f64
    }

    /// The id and the time of the candidate with the earliest time, in whatever order they come. `None` if none has a weight.
    pub fn race(&self, candidates: impl IntoIterator<Item = Candidate>) -> Option<(u32, f64)> {
        let mut winner = 0;
        let mut earliest = f64::INFINITY;
        for Candidate { id, weight } in candidates {
            let uniform = self.uniform(id.into());
            // The time is at least 1 - uniform. Half of that is safe from rounding, and spares nearly every logarithm.
            if 1.0 - uniform < 2.0 * earliest * f64::from(weight) {
                let time = -uniform.ln() / f64::from(weight);
                if (time, id) < (earliest, winner) {
                    winner = id;
                    earliest = time;
                }
            }
        }
        earliest.is_finite().then_some((winner, earliest))
    }
}

/// The index of the first of the largest logits.
pub(crate) fn argmax(logits: &[f32]) -> usize {
    let peak = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    logits.iter().position(|&logit| logit == peak).unwrap_or(0)
}

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub id: u32,
    /// The token's probability divided by the highest probability.
    pub weight: f32,
}

/// A token's [`Candidate::weight`]. `peak` is the largest logit.
pub(super) fn weight(logit: f32, peak: f32, temperature: f32) -> f32 {
    ((logit - peak) / temperature).exp()
}

/// The tokens whose logit is within `max_gap` of the largest, `peak`.
fn candidates(logits: &[f32], peak: f32, max_gap: f32, temperature: f32) -> Vec<Candidate> {
    let near = (0..).zip(logits).filter(|(_, logit)| peak - *logit <= max_gap);
    let mut all = Vec::with_capacity(logits.len());
    all.extend(near.map(|(id, &logit)| Candidate { id, weight: weight(logit, peak, temperature) }));
    all
}

/// The candidates that pass top-k, top-p and min-p, in that order.
pub(super) fn filter(mut kept: Vec<Candidate>, sampling: &Sampling) -> Vec<Candidate> {
    let best_first = |a: &Candidate, b: &Candidate| b.weight.total_cmp(&a.weight).then(a.id.cmp(&b.id));
    if (1..kept.len()).contains(&sampling.top_k) {
        kept.select_nth_unstable_by(sampling.top_k, best_first);
        kept.truncate(sampling.top_k);
        // Top-p's sum then has the same bits, whatever else was among the candidates.
        kept.sort_unstable_by(best_first);
    }
    if sampling.top_p < 1.0 {
        let total: f64 = kept.iter().map(|candidate| f64::from(candidate.weight)).sum();
        // Tokens below this cannot add up to what top-p leaves out, so they need no sorting.
        let negligible = (total * (1.0 - f64::from(sampling.top_p)) / kept.len() as f64).min(1.0);
        kept.retain(|candidate| f64::from(candidate.weight) >= negligible);
        kept.sort_unstable_by(best_first);
        let mut missing = total * f64::from(sampling.top_p);
        let last = kept.iter().position(|candidate| {
            missing -= f64::from(candidate.weight);
            missing <= 0.0
        });
        kept.truncate(last.map_or(kept.len(), |last| last + 1));
    }
    kept.retain(|candidate| candidate.weight >= sampling.min_p);
    kept
}

/// XTC ("exclude top choices"): of the tokens whose probability reaches the threshold, only the least probable stays.
fn exclude_top(kept: &mut Vec<Candidate>, xtc: &Xtc) {
    let bar =
        kept.iter().map(|candidate| f64::from(candidate.weight)).sum::<f64>() * f64::from(xtc.threshold);
    let is_top = |candidate: &Candidate| candidate.weight > 0.0 && f64::from(candidate.weight) >= bar;
    let least = kept
        .iter()
        .copied()
        .filter(is_top)
        .min_by(|a, b| a.weight.total_cmp(&b.weight).then(b.id.cmp(&a.id)));
    kept.retain(|candidate| !is_top(candidate) || least.is_some_and(|least| least.id == candidate.id));
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 5] = [0.1, 0.4, 0.05, 0.3, 0.15];

    /// 20,000 draws put each frequency within 0.014 of its probability, at four standard deviations.
    fn assert_generates(adjust: impl FnOnce(&mut Generation), weights: [f32; 5]) {
        let mut generation = Generation::new(Sampling::at(1.0));
        adjust(&mut generation);
        let mut counts = [0.0; 5];
        for position in 0..20_000 {
            counts[sample(&PROBABILITIES.map(f32::ln), &generation, position) as usize] += 1.0;
        }
        for (count, weight) in counts.into_iter().zip(weights) {
            let error = count / 20_000.0 - weight / weights.iter().sum::<f32>();
            assert!(error.abs() < 0.014 && (count == 0.0) == (weight == 0.0), "{generation:?}: {counts:?}");
        }
    }

    #[test]
    fn each_setting_gives_its_distribution() {
        assert_draws(|_| {}, PROBABILITIES);
        assert_draws(|s| s.temperature = 0.5, PROBABILITIES.map(|p| p * p));
        assert_draws(|s| s.temperature = 0.0, [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_draws(|s| s.temperature = 1e-40, [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_draws(|s| s.top_k = 2, [0.0, 0.4, 0.0, 0.3, 0.0]);
        assert_draws(|s| s.top_p = 0.8, [0.0, 0.4, 0.0, 0.3, 0.15]);
        assert_draws(|s| s.top_p = 0.0, [0.0, 1.0, 0.0, 0.0, 0.0]);
        assert_draws(|s| s.min_p = 0.2, [0.1, 0.4, 0.0, 0.3, 0.15]);
        let top_k_then_top_p = |s: &mut Sampling| {
            s.top_k = 3;
            s.top_p = 0.8;
        };
        assert_draws(top_k_then_top_p, [0.0, 0.4, 0.0, 0.3, 0.0]);
    }

    fn assert_draws(adjust: impl FnOnce(&mut Sampling), weights: [f32; 5]) {
        assert_generates(|generation| adjust(&mut generation.sampling), weights);
    }

    #[test]
    fn xtc_keeps_the_least_of_the_top_as_often_as_asked() {
        let xtc = |probability, threshold| {
            move |generation: &mut Generation| generation.xtc = Xtc { probability, threshold }
        };
        assert_generates(xtc(1.0, 0.12), [0.1, 0.0, 0.05, 0.0, 0.15]);
        assert_generates(xtc(1.0, 0.35), PROBABILITIES);
        let without_best = [0.1, 0.0, 0.05, 0.3, 0.15].map(|p| p / 0.6);
        assert_generates(
            xtc(0.25, 0.2),
            std::array::from_fn(|id| 0.25 * without_best[id] + 0.75 * PROBABILITIES[id]),
        );
    }

    #[test]
    fn a_seed_repeats_and_seeds_differ() {
        let draws = |seed| {
            let generation = Generation { seed, ..Generation::new(Sampling::at(1.0)) };
            Vec::from_iter((0..32).map(|position| sample(&[0.0; 100], &generation, position)))
        };
        assert_eq!(draws(1), draws(1));
        assert_ne!(draws(1), draws(2));
    }

    /// With independent noise, the two would agree at 27% of positions. Drafting the argmax would be right at 40%.
    #[test]
    fn a_draft_token_from_similar_logits_mostly_agrees() {
        let generation = Generation::new(Sampling::at(1.0));
        let similar = [0.13, 0.35, 0.05, 0.32, 0.15f32];
        let agrees = |&at: &usize| {
            sample_roughly(&similar.map(f32::ln), &generation, at)
                == sample(&PROBABILITIES.map(f32::ln), &generation, at)
        };
        assert!((0..1000).filter(agrees).count() > 900);
    }

    #[test]
    fn greedy_ties_go_to_the_lower_id_and_banned_tokens_never_come() {
        assert_eq!(sample(&[0.0, 2.0, 2.0], &Generation::new(Sampling::GREEDY), 0), 1);
        let generation = Generation {
            xtc: Xtc { probability: 1.0, threshold: 0.0 },
            ..Generation::new(Sampling::at(100.0))
        };
        assert!((0..100).all(|position| sample(&[f32::NEG_INFINITY, -9.0], &generation, position) == 1));
    }
}
