use minke_formats::Rng;
use minke_models::Sampling;

use crate::Result;
use crate::error::within;

/// Checks sampling settings as the engine will.
pub fn check_sampling(sampling: &Sampling) -> Result<()> {
    within("--temp", sampling.temperature.into(), 0.0, 100.0)?;
    within("--top-p", sampling.top_p.into(), 0.0, 1.0)?;
    within("--min-p", sampling.min_p.into(), 0.0, 1.0)
}

/// Picks the token for a position; `None` if a logit is not finite.
///
/// The candidates race: each draws an exponential time from (seed, position, id), divides it by its weight, and the
/// earliest wins. No draw depends on any other token, so the pick depends on nothing that came before it, and two
/// similar distributions mostly agree.
pub(crate) fn sample(logits: &[f32], sampling: &Sampling, seed: u64, position: usize) -> Option<u32> {
    if !logits.iter().all(|logit| logit.is_finite()) {
        return None;
    }
    let likeliest = (0..logits.len()).reduce(|best, id| if logits[id] > logits[best] { id } else { best })?;
    if sampling.temperature == 0.0 {
        return Some(likeliest as u32);
    }
    let noise = Rng::new(Rng::new(seed).at(position as u64));
    let (mut winner, mut earliest) = (likeliest as u32, f64::INFINITY);
    for Candidate { id, weight } in candidates(logits, logits[likeliest], sampling) {
        let uniform = ((noise.at(id.into()) >> 11) as f64 + 0.5) / (1u64 << 53) as f64;
        // The time is at least 1 - uniform, which spares nearly every logarithm.
        if 1.0 - uniform < earliest * f64::from(weight) {
            let time = -uniform.ln() / f64::from(weight);
            if time < earliest {
                (winner, earliest) = (id, time);
            }
        }
    }
    Some(winner)
}

#[derive(Clone, Copy)]
struct Candidate {
    id: u32,
    /// Its probability over the likeliest token's.
    weight: f32,
}

fn candidates(logits: &[f32], peak: f32, sampling: &Sampling) -> Vec<Candidate> {
    let weights = logits.iter().map(|logit| ((logit - peak) / sampling.temperature).exp());
    let mut kept: Vec<_> = (0..).zip(weights).map(|(id, weight)| Candidate { id, weight }).collect();
    let best_first = |a: &Candidate, b: &Candidate| b.weight.total_cmp(&a.weight).then(a.id.cmp(&b.id));
    if (1..kept.len()).contains(&sampling.top_k) {
        kept.select_nth_unstable_by(sampling.top_k, best_first);
        kept.truncate(sampling.top_k);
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

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 5] = [0.1, 0.4, 0.05, 0.3, 0.15];

    /// 20,000 draws put each frequency within 0.014 of its probability at four deviations.
    fn assert_draws(adjust: impl FnOnce(&mut Sampling), weights: [f32; 5]) {
        let mut sampling = Sampling::at(1.0);
        adjust(&mut sampling);
        let mut counts = [0.0; 5];
        for position in 0..20_000 {
            counts[sample(&PROBABILITIES.map(f32::ln), &sampling, 7, position).unwrap() as usize] += 1.0;
        }
        for (count, weight) in counts.into_iter().zip(weights) {
            let error = count / 20_000.0 - weight / weights.iter().sum::<f32>();
            assert!(error.abs() < 0.014 && (count == 0.0) == (weight == 0.0), "{sampling:?}: {counts:?}");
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
        assert_draws(|s| (s.top_k, s.top_p) = (3, 0.8), [0.0, 0.4, 0.0, 0.3, 0.0]);
    }

    #[test]
    fn a_seed_repeats_and_seeds_differ() {
        let draws = |seed| {
            (0..32)
                .map(|position| sample(&[0.0; 100], &Sampling::at(1.0), seed, position))
                .collect::<Vec<_>>()
        };
        assert_eq!(draws(1), draws(1));
        assert_ne!(draws(1), draws(2));
    }

    #[test]
    fn greedy_ties_go_to_the_lower_id_and_nan_is_refused() {
        assert_eq!(sample(&[0.0, 2.0, 2.0], &Sampling::GREEDY, 0, 0), Some(1));
        assert_eq!(sample(&[0.0, f32::NAN], &Sampling::GREEDY, 0, 0), None);
    }
}
