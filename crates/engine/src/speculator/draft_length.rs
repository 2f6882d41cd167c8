//! The draft-length policy: how many draft tokens are worth verifying.
//!
//! Costs are measured on the running device, in units of the time of a decode step with one row.

use std::collections::VecDeque;
use std::time::Instant;

use minke_graph::PASS_ROWS;

use super::DraftToken;

/// How many recent measurements of each cost are kept. Their median ignores a step that compiled kernels or was
/// descheduled.
const SAMPLES: usize = 15;
/// The assumed costs of a further row and of a further pass over the weights, until they are measured.
const ASSUMED: [f32; 2] = [0.15, 0.3];
/// After this many steps with the same number of rows, one step gets another number. Otherwise a bad measurement would
/// stand.
const PROBE_INTERVAL: usize = 64;

/// Acceptance rates are kept apart for this many equal ranges of the drafter's confidence.
const CONFIDENCE_BINS: usize = 8;
/// How many observed outcomes the drafter's own confidence is worth, as a prior.
const PRIOR_WEIGHT: f32 = 2.0;
/// The exponential decay of the prior and of each outcome, with every later outcome in the same bin.
const DECAY: f32 = 0.95;

/// The fraction of its time that an answer may lose to rejected drafts: the credit, in tokens, that each step adds.
const ALLOWANCE: f32 = 0.02;
/// The tokens' worth of time that an answer may lose to rejected drafts at its start.
const FIRST_CREDIT: f32 = 2.0;
/// The most credit that accepted drafts can save up, in tokens.
const MAX_CREDIT: f32 = 8.0;

/// The running median of the last [`SAMPLES`] measurements.
struct Median(VecDeque<f32>);

impl Median {
    fn push(&mut self, sample: f32) {
        self.0.truncate(SAMPLES - 1);
        self.0.push_front(sample);
    }

    fn get(&self) -> f32 {
        let mut sorted = Vec::from(self.0.clone());
        sorted.sort_by(f32::total_cmp);
        sorted[sorted.len() / 2]
    }
}

/// The cost model of speculative decoding on this device. A step's time rises with each further decode row, and leaps
/// with each further pass over the weights, which takes [`PASS_ROWS`] rows.
pub(super) struct DraftLengthPolicy {
    /// Without a clock, drafting and verification are taken to be free.
    clock: Option<fn() -> Instant>,
    /// The cost of a further row.
    row: Median,
    /// The cost of a further pass over the weights.
    pass: Median,
    /// The cost of running the drafter for one sequence.
    drafting: Median,
    /// The rows and the seconds of the last step that had no prefill rows.
    last: Option<(usize, f32)>,
    /// Steps since the number of rows last changed, which is when a cost can be measured.
    unmeasured_steps: usize,
}

impl DraftLengthPolicy {
    pub fn new(clock: Option<fn() -> Instant>) -> Self {
        let [row, pass] = clock.map_or([0.0; 2], |_| ASSUMED);
        let [row, pass, drafting] = [row, pass, 0.0].map(|assumed| Median([assumed; 3].into()));
        Self { clock, row, pass, drafting, last: None, unmeasured_steps: 0 }
    }

    pub fn now(&self) -> Option<Instant> {
        self.clock.map(|now| now())
    }

    fn since(&self, start: Option<Instant>) -> Option<f32> {
        Some((self.now()? - start?).as_secs_f32())
    }

    pub fn row_cost(&self) -> f32 {
        self.clock.map_or(0.0, |_| self.row.get().clamp(0.01, 1.0))
    }

    /// The cost of a step, as a function of its rows.
    fn step(&self) -> impl Fn(usize) -> f32 + use<> {
        let row = self.row_cost();
        let pass = self.pass.get().clamp(0.0, 1.0);
        move |rows| 1.0 + row * (rows - 1) as f32 + pass * ((rows - 1) / PASS_ROWS) as f32
    }

    /// Records the time of a step that had only decode rows. Only consecutive steps are compared, since steps get
    /// slower with the context's length and with the machine's load.
    pub fn note_step(&mut self, rows: usize, seconds: f32) {
        self.unmeasured_steps += 1;
        let current = (rows, seconds);
        let Some(last) = self.last.replace(current).filter(|last| last.0 != rows) else { return };
        let (few, few_seconds) = if last.0 < rows { last } else { current };
        let (many, many_seconds) = if last.0 < rows { current } else { last };
        let rise = (many_seconds / few_seconds.max(f32::MIN_POSITIVE) - 1.0) * self.step()(few);
        let extra_rows = (many - few) as f32;
        match (many - 1) / PASS_ROWS - (few - 1) / PASS_ROWS {
            0 => self.row.push(rise / extra_rows),
            extra_passes => self.pass.push((rise - self.row_cost() * extra_rows) / extra_passes as f32),
        }
        self.unmeasured_steps = 0;
    }

    /// Records a step that had prefill rows, or that overlapped with another. The next has nothing to be compared with.
    pub fn note_untimed_step(&mut self) {
        self.last = None;
    }

    /// Records the time since `start` that the drafter took for this many sequences.
    pub fn note_drafting(&mut self, start: Option<Instant>, sequences: usize) {
        if let Some((seconds, (rows, step_seconds))) = self.since(start).zip(self.last) {
            let one_row = step_seconds.max(f32::MIN_POSITIVE) / self.step()(rows);
            self.drafting.push(seconds / one_row / sequences as f32);
        }
    }

    /// How many tokens of each draft to verify, for the most expected tokens per unit of time.
    ///
    /// `probabilities` has each draft's [acceptance probabilities](AcceptanceStats::acceptance_probabilities). The step
    /// has `rows` rows already, and `room` for so many more.
    pub fn lengths(&self, probabilities: &[Vec<f32>], rows: usize, room: usize) -> Vec<usize> {
        let mut ranked = Vec::new();
        for (draft, probabilities) in probabilities.iter().enumerate() {
            ranked.extend(probabilities.iter().map(|&probability| (probability, draft)));
        }
        // Probabilities fall within a draft, so the best tokens overall are a prefix of each draft.
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.truncate(room);

        let step = self.step();
        let drafting = self.drafting.get() * probabilities.len() as f32;
        let mut expected_tokens = rows as f32;
        let mut best_speed = expected_tokens / (step(rows) + drafting);
        let mut best_count = 0;
        for (count, (probability, _)) in (1..).zip(&ranked) {
            expected_tokens += probability;
            let speed = expected_tokens / (step(rows + count) + drafting);
            if speed >= best_speed {
                best_speed = speed;
                best_count = count;
            }
        }
        let repeats_rows = self.last.is_some_and(|(last_rows, _)| last_rows == rows + best_count);
        if repeats_rows && self.unmeasured_steps >= PROBE_INTERVAL {
            // A probe adds two rows, since the cost of one would be lost in the noise.
            best_count = if best_count == 0 { 2 } else { 0 };
        }
        let mut lengths = vec![0; probabilities.len()];
        for &(_, draft) in ranked.iter().take(best_count) {
            lengths[draft] += 1;
        }
        lengths
    }

    /// A draft's cost in tokens: what plain decoding of `rows` rows a step would have generated in the time that it
    /// took to make the draft and verify `verified` of its tokens.
    pub fn price(&self, verified: usize, rows: usize) -> f32 {
        let step = self.step();
        (self.drafting.get() + step(rows + verified) - step(rows)) * rows as f32 / step(rows)
    }
}

/// One sequence's acceptance statistics. They calibrate the drafter's confidence, and pause drafting while it loses
/// time.
pub(super) struct AcceptanceStats {
    /// For each confidence bin, decayed counts of the accepted draft tokens and of all draft tokens.
    outcomes: [[f32; 2]; CONFIDENCE_BINS],
    /// The time, in tokens, that rejected drafts may still lose. Drafting pauses unless this is positive.
    credit: f32,
}

/// A draft token's confidence bin, and its confidence clamped to the range from 0 to 1. NaN counts as 0.
fn confidence_bin(draft_token: &DraftToken) -> (usize, f32) {
    let confidence = if draft_token.confidence > 0.0 { draft_token.confidence.min(1.0) } else { 0.0 };
    (((confidence * CONFIDENCE_BINS as f32) as usize).min(CONFIDENCE_BINS - 1), confidence)
}

impl AcceptanceStats {
    pub fn new() -> Self {
        Self { outcomes: [[0.0; 2]; CONFIDENCE_BINS], credit: FIRST_CREDIT }
    }

    /// Whether the sequence drafts in this step. Call it once a step, since it also adds the step's credit.
    pub fn may_draft(&mut self) -> bool {
        self.credit = MAX_CREDIT.min(self.credit + ALLOWANCE);
        self.credit > 0.0
    }

    /// For each draft token, the probability that it and all before it are accepted.
    pub fn acceptance_probabilities(&self, draft: &[DraftToken]) -> impl Iterator<Item = f32> {
        draft.iter().map(confidence_bin).scan(1.0, |probability, (bin, confidence)| {
            let [accepted, total] = self.outcomes[bin];
            let prior = PRIOR_WEIGHT * (1.0 - total * (1.0 - DECAY)).max(0.0);
            *probability *= (accepted + prior * confidence) / (total + prior);
            Some(*probability)
        })
    }

    /// Updates the statistics from the tokens that the step sampled and the draft's `price`. The last sampled token may
    /// also be compared with a draft token that was not verified, which is an outcome for free.
    pub fn learn(&mut self, draft: &[DraftToken], sampled: &[u32], price: f32) {
        for (draft_token, &token) in draft.iter().zip(sampled) {
            let [accepted, total] = &mut self.outcomes[confidence_bin(draft_token).0];
            *accepted = *accepted * DECAY + f32::from(draft_token.token == token);
            *total = *total * DECAY + 1.0;
        }
        self.credit += sampled.len().saturating_sub(1) as f32 - price;
    }
}

#[cfg(test)]
mod tests {
    use minke_formats::Rng;

    use super::*;

    /// Simulates a noisy device, and returns the speedup over plain decoding in each phase. The drafter always proposes
    /// five tokens with confidence 0.9, and each of `phases` is a true acceptance rate.
    fn speeds<const N: usize>(batch: usize, [row, pass, drafting]: [f32; 3], phases: [f32; N]) -> [f32; N] {
        let mut policy = DraftLengthPolicy::new(Some(Instant::now));
        let mut rng = Rng::new(1);
        let mut all_stats = Vec::from_iter((0..batch).map(|_| AcceptanceStats::new()));
        let draft = vec![DraftToken { token: 1, confidence: 0.9, logits: Vec::new() }; 5];
        let step = |rows: usize| 1.0 + row * (rows - 1) as f32 + pass * (rows.div_ceil(8) - 1) as f32;
        phases.map(|rate| {
            let mut tokens = 0;
            let mut time = 0.0;
            while tokens < 1000 * batch {
                let due = Vec::from_iter(
                    all_stats.iter_mut().filter_map(|stats| stats.may_draft().then_some(stats)),
                );
                let probabilities =
                    Vec::from_iter(due.iter().map(|stats| stats.acceptance_probabilities(&draft).collect()));
                let lengths = policy.lengths(&probabilities, batch, 7 * batch);
                let seconds = step(batch + lengths.iter().sum::<usize>());
                policy.note_step(batch + lengths.iter().sum::<usize>(), seconds * rng.uniform(0.9..1.1));
                tokens += batch;
                time = time + seconds + drafting * due.len() as f32;
                for (stats, verified) in due.into_iter().zip(lengths) {
                    let mut sampled = Vec::new();
                    while sampled.len() <= verified && sampled.last() != Some(&0) {
                        sampled.push(u32::from(rng.uniform(0.0..1.0) < rate));
                    }
                    policy.drafting.push(drafting);
                    stats.learn(&draft, &sampled, policy.price(verified, batch));
                    tokens += sampled.len() - 1;
                }
            }
            tokens as f32 / time * step(batch) / batch as f32
        })
    }

    #[test]
    fn failing_drafts_cost_little_and_good_ones_are_taken_up_again() {
        for (row, drafting) in [(0.05, 0.0), (0.2, 0.0), (0.1, 0.3)] {
            let [wrong, right, wrong_again, mostly] = speeds(1, [row, 0.0, drafting], [0.0, 1.0, 0.0, 0.7]);
            let expected = |verified: i32| (0..=verified).map(|i| 0.7f32.powi(i)).sum::<f32>();
            let best = (0..=5).map(|verified| expected(verified) / (1.0 + drafting + row * verified as f32));
            assert!(wrong > 0.97 && wrong_again > 0.96, "{wrong} {wrong_again}");
            assert!(right > 0.75 * 6.0 / (1.0 + drafting + 5.0 * row), "{right}");
            assert!(mostly > 0.88 * best.fold(0.0, f32::max), "{mostly}");
        }
    }

    #[test]
    fn rows_that_cost_a_whole_step_are_hardly_verified() {
        assert!(speeds(1, [1.0, 0.0, 0.0], [0.7])[0] > 0.96);
    }

    /// The best possible speedups are 1.36 for four sequences, by filling one pass over the weights, and 1.74 for
    /// eight, in six passes.
    #[test]
    fn a_batch_pays_for_a_further_pass_only_when_it_gains() {
        let [filling] = speeds(4, [0.02, 0.9, 0.0], [0.46]);
        let [beyond] = speeds(8, [0.02, 0.4, 0.0], [1.0]);
        assert!(filling > 1.28 && beyond > 1.6, "{filling} {beyond}");
    }

    #[test]
    fn spare_rows_go_to_the_most_probable_draft_tokens() {
        let policy = DraftLengthPolicy::new(Some(Instant::now));
        let probabilities = [vec![0.9, 0.8, 0.1], vec![0.85], vec![0.2]];
        assert_eq!(
            [policy.lengths(&probabilities, 3, 8), policy.lengths(&probabilities, 3, 2)],
            [[2, 1, 0], [1, 1, 0]]
        );
    }
}
