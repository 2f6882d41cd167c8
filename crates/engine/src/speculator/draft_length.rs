//! The draft-length policy: how many draft tokens are worth verifying. Times are in steps of one row, and all of them are measured.

use std::collections::VecDeque;
use std::time::Instant;

use minke_graph::PASS_ROWS;

use super::DraftToken;

/// Measurements that count. Their median ignores a step that compiled kernels or lost the processor.
const SAMPLES: usize = 15;
/// What a further row and a further pass are taken to cost until they are measured.
const ASSUMED: [f32; 2] = [0.15, 0.3];
/// After so many steps with one number of rows, one step gets another. Else a bad measurement would stand.
const PROBE_INTERVAL: usize = 64;

/// Guesses are judged among those of a like confidence, in so many classes.
const CONFIDENCE_BINS: usize = 8;
/// The outcomes that a drafter's own confidence counts for, and what is left of it, or of an outcome, after each later one.
const PRIOR_WEIGHT: f32 = 2.0;
const FADE: f32 = 0.95;

/// The share of its time that an answer may lose to drafts that fail.
const ALLOWANCE: f32 = 0.02;
/// The tokens that it may lose at first, and the most that earlier gains let it lose.
const FIRST_CREDIT: f32 = 2.0;
const MAX_CREDIT: f32 = 8.0;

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

/// What drafting costs on this device. A step's time rises with each further output row, and leaps with each further pass over the weights.
pub(super) struct DraftLengthPolicy {
    /// Without one, it costs nothing.
    clock: Option<fn() -> Instant>,
    row: Median,
    pass: Median,
    /// Of the drafter, for each sequence.
    drafting: Median,
    /// The rows and the seconds of the last step that had no prompt rows.
    last: Option<(usize, f32)>,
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

    /// The time of a step, given its rows.
    fn step(&self) -> impl Fn(usize) -> f32 + use<> {
        let (row, pass) = (self.row_cost(), self.pass.get().clamp(0.0, 1.0));
        move |rows| 1.0 + row * (rows - 1) as f32 + pass * ((rows - 1) / PASS_ROWS) as f32
    }

    /// Takes the time of a step of so many decode rows, and no others. Only neighbouring steps are compared, since steps get
    /// slower with depth and with the machine's load.
    pub fn note_step(&mut self, rows: usize, seconds: f32) {
        self.unmeasured_steps += 1;
        let own = (rows, seconds);
        let Some(last) = self.last.replace(own).filter(|last| last.0 != rows) else { return };
        let ((few, of_few), (many, of_many)) = if last.0 < rows { (last, own) } else { (own, last) };
        let rise = (of_many / of_few.max(f32::MIN_POSITIVE) - 1.0) * self.step()(few);
        match ((many - few) as f32, (many - 1) / PASS_ROWS - (few - 1) / PASS_ROWS) {
            (rows, 0) => self.row.push(rise / rows),
            (rows, passes) => self.pass.push((rise - self.row_cost() * rows) / passes as f32),
        }
        self.unmeasured_steps = 0;
    }

    pub fn note_drafting(&mut self, start: Option<Instant>, sequences: usize) {
        if let Some((seconds, (rows, of_step))) = self.since(start).zip(self.last) {
            let one_row = of_step.max(f32::MIN_POSITIVE) / self.step()(rows);
            self.drafting.push(seconds / one_row / sequences as f32);
        }
    }

    /// How many guesses of each draft to check, for the most tokens in a time. The step has `rows` already, and `room` for more.
    pub fn lengths(&self, probabilities: &[Vec<f32>], rows: usize, room: usize) -> Vec<usize> {
        let all = probabilities
            .iter()
            .enumerate()
            .flat_map(|(draft, own)| own.iter().map(move |&probability| (probability, draft)));
        let mut all = Vec::from_iter(all);
        // Within a draft, chances fall.
        all.sort_by(|a, b| b.0.total_cmp(&a.0));
        all.truncate(room);

        let (step, drafting) = (self.step(), self.drafting.get() * probabilities.len() as f32);
        let (mut tokens, mut best) = (rows as f32, (rows as f32 / (step(rows) + drafting), 0));
        for (count, (probability, _)) in (1..).zip(&all) {
            tokens += probability;
            let speed = tokens / (step(rows + count) + drafting);
            best = if speed >= best.0 { (speed, count) } else { best };
        }
        let repeats = self.last.is_some_and(|(last, _)| last == rows + best.1);
        let count = match (repeats && self.unmeasured_steps >= PROBE_INTERVAL, best.1) {
            (false, count) => count,
            // One row's cost would be lost in the noise.
            (true, 0) => 2,
            (true, _) => 0,
        };
        let mut lengths = vec![0; probabilities.len()];
        all.iter().take(count).for_each(|&(_, draft)| lengths[draft] += 1);
        lengths
    }

    /// The tokens that plain decoding of `rows` at a time would have made while one draft was made and checked.
    pub fn price(&self, verified: usize, rows: usize) -> f32 {
        let step = self.step();
        (self.drafting.get() + step(rows + verified) - step(rows)) * rows as f32 / step(rows)
    }
}

/// How an answer's drafts have fared.
pub(super) struct AcceptanceStats {
    /// For each class, the guesses that were right and all of them.
    outcomes: [[f32; 2]; CONFIDENCE_BINS],
    /// Tokens that drafts may yet lose.
    credit: f32,
}

/// A confidence that is no number counts as none.
fn confidence_bin(drafted: &DraftToken) -> (usize, f32) {
    let confidence = if drafted.confidence > 0.0 { drafted.confidence.min(1.0) } else { 0.0 };
    (((confidence * CONFIDENCE_BINS as f32) as usize).min(CONFIDENCE_BINS - 1), confidence)
}

impl AcceptanceStats {
    pub fn new() -> Self {
        Self { outcomes: [[0.0; 2]; CONFIDENCE_BINS], credit: FIRST_CREDIT }
    }

    /// Asked once for each step.
    pub fn may_draft(&mut self) -> bool {
        self.credit = MAX_CREDIT.min(self.credit + ALLOWANCE);
        self.credit > 0.0
    }

    /// For each guess, how likely it and all before it are right.
    pub fn acceptance_probabilities(&self, draft: &[DraftToken]) -> impl Iterator<Item = f32> {
        draft.iter().map(confidence_bin).scan(1.0, |probability, (bin, confidence)| {
            let [right, all] = self.outcomes[bin];
            let prior = PRIOR_WEIGHT * (1.0 - all * (1.0 - FADE)).max(0.0);
            *probability *= (right + prior * confidence) / (all + prior);
            Some(*probability)
        })
    }

    /// `sampled` are the step's tokens. The last of them also judges a guess that was not checked, at no cost.
    pub fn learn(&mut self, draft: &[DraftToken], sampled: &[u32], price: f32) {
        for (drafted, &token) in draft.iter().zip(sampled) {
            let [right, all] = &mut self.outcomes[confidence_bin(drafted).0];
            (*right, *all) = (*right * FADE + f32::from(drafted.token == token), *all * FADE + 1.0);
        }
        self.credit += sampled.len().saturating_sub(1) as f32 - price;
    }
}

#[cfg(test)]
mod tests {
    use minke_formats::Rng;

    use super::*;

    /// The speed over plain decoding's in each phase, on a noisy device. A drafter is always 90% sure of five guesses, and a
    /// phase says how often it is right.
    fn speeds<const N: usize>(batch: usize, [row, pass, drafting]: [f32; 3], phases: [f32; N]) -> [f32; N] {
        let (mut policy, mut rng) = (DraftLengthPolicy::new(Some(Instant::now)), Rng::new(1));
        let mut all_stats = Vec::from_iter((0..batch).map(|_| AcceptanceStats::new()));
        let draft = vec![DraftToken { token: 1, confidence: 0.9, logits: Vec::new() }; 5];
        let step = |rows: usize| 1.0 + row * (rows - 1) as f32 + pass * (rows.div_ceil(8) - 1) as f32;
        phases.map(|right| {
            let (mut tokens, mut time) = (0, 0.0);
            while tokens < 1000 * batch {
                let due =
                    Vec::from_iter(all_stats.iter_mut().filter_map(|own| own.may_draft().then_some(own)));
                let probabilities =
                    Vec::from_iter(due.iter().map(|own| own.acceptance_probabilities(&draft).collect()));
                let lengths = policy.lengths(&probabilities, batch, 7 * batch);
                let seconds = step(batch + lengths.iter().sum::<usize>());
                policy.note_step(batch + lengths.iter().sum::<usize>(), seconds * rng.uniform(0.9..1.1));
                (tokens, time) = (tokens + batch, time + seconds + drafting * due.len() as f32);
                for (stats, verified) in due.into_iter().zip(lengths) {
                    let mut sampled = Vec::new();
                    while sampled.len() <= verified && sampled.last() != Some(&0) {
                        sampled.push(u32::from(rng.uniform(0.0..1.0) < right));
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
    fn rows_that_cost_a_whole_step_are_hardly_checked() {
        assert!(speeds(1, [1.0, 0.0, 0.0], [0.7])[0] > 0.96);
    }

    /// At best, four answers gain 1.36 times by filling one pass, and eight 1.74 times in six passes.
    #[test]
    fn a_batch_pays_for_a_further_pass_only_when_it_gains() {
        let ([filling], [beyond]) = (speeds(4, [0.02, 0.9, 0.0], [0.46]), speeds(8, [0.02, 0.4, 0.0], [1.0]));
        assert!(filling > 1.28 && beyond > 1.6, "{filling} {beyond}");
    }

    #[test]
    fn the_likeliest_guesses_of_a_batch_get_its_room() {
        let (policy, probabilities) =
            (DraftLengthPolicy::new(Some(Instant::now)), [vec![0.9, 0.8, 0.1], vec![0.85], vec![0.2]]);
        assert_eq!(
            [policy.lengths(&probabilities, 3, 8), policy.lengths(&probabilities, 3, 2)],
            [[2, 1, 0], [1, 1, 0]]
        );
    }
}
