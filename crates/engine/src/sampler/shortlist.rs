//! Sampling from the shortlist that a device makes of a row's logits, so that 9 kB are read back for any vocabulary.
//!
//! The device decides nothing. It lists about a thousand tokens, and bounds the rest. The host samples among the listed ones with
//! the arithmetic of [`gumbel::sample`], and takes the token only if the bound shows that no other could have won. So a seed
//! gives the same tokens with a shortlist as without. Otherwise the row is *undecided*, and is computed again for its logits.

use minke_graph::ops::{Listed, Ranking};
use minke_models::Sampling;

use super::gumbel::{self, Candidate, Noise};
use crate::Generation;

/// Beyond this top-k, too often a slice of the vocabulary would have more of the `k` best tokens than it lists.
const MAX_TOP_K: usize = 256;
/// Below this temperature, common logits would be too large for the scores.
const MIN_TEMPERATURE: f32 = 0.02;
/// How far a device's probability masses may be from the host's. Its F32 sums and `exp2` account for a tenth of this.
const MASS_ERROR: f32 = 1e-4;

/// How the device must rank the tokens for a position. `None` if these settings need all logits.
pub(super) fn ranking(generation: &Generation, position: usize) -> Option<Ranking> {
    let Sampling { temperature, top_k, top_p, .. } = generation.sampling;
    if temperature == 0.0 {
        Some(Ranking::BY_LOGIT)
    } else if generation.xtc.probability > 0.0 || generation.temperature_last {
        None
    } else if top_k > 0 {
        (top_k <= MAX_TOP_K).then_some(Ranking::BY_LOGIT)
    } else {
        let ranking = Ranking::with_noise(temperature, Noise::seed(generation, position), top_p < 1.0);
        (temperature >= MIN_TEMPERATURE && top_p > MASS_ERROR).then_some(ranking)
    }
}

/// The token that [`gumbel::sample`] gives for the logits behind a shortlist, or `None` if the row is undecided.
pub(super) fn sample(listed: Listed, generation: &Generation, position: usize) -> Option<u32> {
    let ranking = ranking(generation, position)?;
    let bound = listed.bound(ranking)?;
    let sampling = &generation.sampling;
    let noise = Noise::new(generation, position);
    if sampling.temperature == 0.0 {
        argmax(listed, bound / ranking.scale)
    } else if sampling.top_k > 0 {
        sample_top_k(listed, bound / ranking.scale, sampling, &noise)
    } else {
        // A token's time in the race is at least 2 to the power of minus its score, in octaves above the peak's.
        let steps = f64::from(listed.peak()) * f64::from(ranking.scale) - f64::from(bound);
        sample_by_noise(listed, (steps / f64::from(Ranking::STEPS_PER_OCTAVE)).exp2(), sampling, &noise)
    }
}

/// Every token that is not listed has a logit below `unlisted_logit`.
fn argmax(listed: Listed, unlisted_logit: f32) -> Option<u32> {
    let peak = listed.peak();
    let largest = listed.tokens().filter(|&(_, logit)| logit == peak);
    largest.map(|(id, _)| id).min().filter(|_| peak >= unlisted_logit)
}

/// Every token that is not listed has a logit below `unlisted_logit`. If the top k are above that, the filters keep what they
/// would keep of all logits.
fn sample_top_k(listed: Listed, unlisted_logit: f32, sampling: &Sampling, noise: &Noise) -> Option<u32> {
    let peak = listed.peak();
    let weight = |logit| gumbel::weight(logit, peak, sampling.temperature);
    let candidates =
        Vec::from_iter(listed.tokens().map(|(id, logit)| Candidate { id, weight: weight(logit) }));
    let unlisted_weight = weight(unlisted_logit);
    let heavier = candidates.iter().filter(|candidate| candidate.weight > unlisted_weight).count();
    // A token without weight cannot win, and adds nothing to top-p's sum.
    if heavier < sampling.top_k && unlisted_weight > 0.0 {
        return None;
    }
    noise.race(gumbel::filter(candidates, sampling)).map(|(winner, _)| winner)
}

/// No token that is not listed has an earlier time than `unlisted_time`. The race is run among all tokens that the filters may
/// keep, and counts if they surely keep its winner.
fn sample_by_noise(listed: Listed, unlisted_time: f64, sampling: &Sampling, noise: &Noise) -> Option<u32> {
    let peak = listed.peak();
    let nucleus = Nucleus::of(listed, sampling.top_p);
    let candidates = listed
        .tokens()
        .filter(|&(_, logit)| logit > nucleus.dropped_up_to)
        .map(|(id, logit)| Candidate { id, weight: gumbel::weight(logit, peak, sampling.temperature) })
        .filter(|candidate| candidate.weight >= sampling.min_p);
    let (winner, time) = noise.race(candidates)?;
    let (_, logit) = listed.tokens().find(|&(id, _)| id == winner)?;
    (time < unlisted_time && logit >= nucleus.kept_from).then_some(winner)
}

/// What a shortlist's pivots show of the tokens that top-p keeps. Of a logit between the two limits, they show nothing.
struct Nucleus {
    kept_from: f32,
    dropped_up_to: f32,
}

impl Nucleus {
    fn of(listed: Listed, top_p: f32) -> Self {
        let mut nucleus = Self { kept_from: f32::INFINITY, dropped_up_to: f32::NEG_INFINITY };
        if top_p >= 1.0 {
            return Self { kept_from: f32::NEG_INFINITY, ..nucleus };
        }
        // A token is kept if those before it have less than `top_p` together.
        for (&pivot, &[least_before, most_before]) in listed.pivots.iter().zip(listed.masses) {
            if most_before < top_p - MASS_ERROR {
                nucleus.kept_from = nucleus.kept_from.min(pivot);
            } else if least_before > top_p + MASS_ERROR {
                nucleus.dropped_up_to = nucleus.dropped_up_to.max(pivot);
            }
        }
        nucleus
    }
}

#[cfg(test)]
mod tests {
    use minke_cpu::Cpu;
    use minke_formats::Rng;
    use minke_graph::ops::Shortlist;
    use minke_graph::{
        Bucket, Builder, CacheType, Capacity, Executor, PageTable, Phase, Resources, Results, Row, Step,
    };
    use minke_models::SHORTLIST;
    use pollster::block_on;

    use super::*;
    use crate::runner::ModelOutput;

    const VOCABULARY: usize = 4099;
    const POSITIONS: usize = 24;

    /// Samples `POSITIONS` rows from the reference implementation's shortlists, and asserts that each token equals the one from
    /// all logits. Returns the number of undecided rows.
    fn undecided(sampling: Sampling, mut logit: impl FnMut(&mut Rng, usize) -> f32) -> usize {
        let generation = Generation { seed: 7, ..Generation::new(sampling) };
        let resources = Resources::default();
        let mut g = Builder::new(Bucket { decode_rows: POSITIONS, ..Bucket::one_row(POSITIONS) });
        let logits = g.input(&[VOCABULARY])[0];
        for (name, value) in SHORTLIST.into_iter().zip(g.add_any(Shortlist { logits })) {
            g.result(name, value);
        }
        let graph = g.finish(&resources);

        let row = |position| Row {
            sequence: 0,
            position,
            token: 0,
            embedding: None,
            phase: Phase::Decode,
            visible: position + 1,
            has_output: false,
            ranking: ranking(&generation, position).unwrap(),
        };
        let sequences = vec![PageTable { slot: 0, pages: vec![0] }];
        let step = Step { rows: (0..POSITIONS).map(row).collect(), sequences, image_width: None };
        let mut rng = Rng::new(1);
        let mut inputs = Results::default();
        inputs.insert(
            logits,
            (0..POSITIONS * logits.stride).map(|at| logit(&mut rng, at % logits.stride)).collect(),
        );

        let capacity = Capacity {
            sequences: 1,
            pages: 1,
            page_tokens: POSITIONS,
            slack: POSITIONS,
            cache_type: CacheType::F32,
        };
        let mut executor =
            block_on(Executor::load(vec![Box::new(Cpu::reference())], resources, capacity, &|_| {})).unwrap();
        let program = executor.compile(graph).unwrap();
        let mut output = ModelOutput::default();
        output.set_results(program.graph(), block_on(executor.run(&program, &step, inputs.clone())).unwrap());

        let mut undecided = 0;
        for position in 0..POSITIONS {
            let expected = gumbel::sample(inputs.row(logits, position), &generation, position);
            match sample(output.row(position).shortlist().unwrap(), &generation, position) {
                Some(token) => assert_eq!(token, expected, "{sampling:?} at {position}"),
                None => undecided += 1,
            }
        }
        undecided
    }

    fn settings() -> [Sampling; 8] {
        let with = |temperature, top_k, top_p, min_p| {
            let mut sampling = Sampling::at(temperature);
            sampling.top_k = top_k;
            sampling.top_p = top_p;
            sampling.min_p = min_p;
            sampling
        };
        [
            Sampling::GREEDY,
            Sampling::at(1.0),
            Sampling::at(0.05),
            with(1.0, 0, 0.95, 0.0),
            with(2.0, 0, 0.6, 0.01),
            with(0.7, 0, 1.0, 0.1),
            with(0.8, 40, 0.9, 0.05),
            with(0.03, 200, 1.0, 0.0),
        ]
    }

    #[test]
    fn flat_and_peaked_rows_are_decided_as_from_all_logits() {
        for sampling in settings() {
            assert_eq!(undecided(sampling, |rng, _| rng.uniform(-2.0..2.0)), 0, "{sampling:?}");
            let peaked = |rng: &mut Rng, _| rng.uniform(0.0..1.0) + 14.0 * rng.uniform(0.0..1.0).powi(100);
            assert_eq!(undecided(sampling, peaked), 0, "{sampling:?}");
        }
    }

    /// Each kind of row defeats the shortlist under some settings: by ties at the filters' limits, by having all likely tokens
    /// in one slice, or by its size.
    #[test]
    fn hard_rows_are_undecided_and_never_wrong() {
        let rows: [fn(&mut Rng, usize) -> f32; 4] = [
            |rng, _| rng.below(3) as f32,
            |rng, id| rng.uniform(0.0..0.01) + if id / 4 % Shortlist::SLICES == 5 { 9.0 } else { 0.0 },
            |rng, _| rng.uniform(0.0..1e4),
            |rng, _| rng.uniform(-1e5..-9e4),
        ];
        for logit in rows {
            assert!(
                settings().into_iter().map(|sampling| undecided(sampling, logit)).sum::<usize>() >= POSITIONS
            );
        }
    }

    /// The nucleus has so few of the tokens that the winner is often no pivot, and sometimes not listed.
    #[test]
    fn a_small_nucleus_of_a_flat_row_is_undecided_at_times() {
        let mut sampling = Sampling::at(1.0);
        sampling.top_p = 0.03;
        assert!((1..POSITIONS).contains(&undecided(sampling, |rng, _| rng.uniform(0.0..1.0))));
        sampling.top_p = 1.0;
        sampling.min_p = 0.999;
        assert!((1..POSITIONS).contains(&undecided(sampling, |rng, _| rng.uniform(0.0..1.0))));
    }
}
