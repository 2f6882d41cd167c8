//! The device's part of sampling: it cuts a row of logits down to the few tokens that can be drawn.

use std::f32::consts::LOG2_E;

use minke_formats::Rng;
use serde::{Deserialize, Serialize};

use super::{Operand, Signature, operands};
use crate::Value;

/// Lists the tokens of each row that score highest under the row's [`Ranking`].
///
/// The vocabulary is dealt out among [`SLICES`](Self::SLICES) slices, four ids at a time, since frequent tokens have neighbouring
/// ids. Each slice lists its [`LENGTH`](Self::LENGTH) best, so the last of them bounds the scores of the rest. The results are
/// the fields of [`Listed`], in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shortlist {
    /// `[vocabulary]`.
    pub logits: Value,
}

impl Shortlist {
    /// The vocabulary sizes that it takes. A smaller row of logits is hardly longer than its shortlist.
    pub const VOCABULARIES: std::ops::RangeInclusive<usize> = 4096..=Self::SLICES << Self::INDEX_BITS;
    /// Slices of the vocabulary.
    pub const SLICES: usize = 64;
    /// Tokens that each slice lists.
    pub const LENGTH: usize = 16;
    /// The tokens whose [`masses`](Listed::masses) are summed.
    pub const PIVOTS: usize = 16;
    /// The pivots are the best of the first so many tokens of each slice.
    pub const PIVOT_DEPTH: usize = 4;
    /// The low bits of a key, which hold the complement of the token's index in its slice. Its score is above them. So the keys
    /// of a slice all differ, and ties go to the lower id.
    pub const INDEX_BITS: usize = 13;
    /// Two tokens whose probabilities differ by less than this, in log2, may be sorted either way by the host's rounding.
    pub const TIE: f32 = 1e-4;

    const INDEX_MASK: u32 = (1 << Self::INDEX_BITS) - 1;

    /// The id of the token with this index in a slice.
    pub fn token(slice: usize, index: usize) -> usize {
        (index / 4 * Self::SLICES + slice) * 4 + index % 4
    }

    /// The key of the token with this score, and this index in its slice.
    pub fn key(score: u32, index: usize) -> u32 {
        (score << Self::INDEX_BITS) | (Self::INDEX_MASK - index as u32)
    }
}

impl Signature for Shortlist {
    fn widths(&self) -> Vec<usize> {
        assert!(Self::VOCABULARIES.contains(&self.logits.width));
        let listed = Self::SLICES * Self::LENGTH;
        vec![listed, listed, Self::SLICES, Self::PIVOTS, 2 * Self::PIVOTS]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.logits];)
    }
}

/// How a [`Shortlist`] scores the tokens of one row: `scale * logit`, plus any Gumbel noise.
///
/// Scores are coarse integers, from one product and operations on bits. So every device gives the same, whatever its `log`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ranking {
    /// Steps of the score for each unit of the logit.
    pub scale: f32,
    /// The seed of the row's noise. Token `id` draws `Rng::new(seed).at(id)`.
    pub seed: Option<u64>,
    /// Whether the pivots and their masses are computed, which takes a second pass over the logits.
    pub needs_masses: bool,
}

impl Ranking {
    /// By logit alone, for top-k. It is also the ranking of a row that no [`Shortlist`] reads.
    pub const BY_LOGIT: Self = Self { scale: 128.0, seed: None, needs_masses: false };
    /// With noise, the steps of the score for each doubling of a token's probability.
    pub const STEPS_PER_OCTAVE: u32 = 8;
    /// `scale * logit` is clamped to this magnitude, and then offset by it. That leaves room for the noise in 17 bits.
    pub const LIMIT: u32 = 64_000;

    /// For Gumbel-max sampling at a temperature.
    pub fn with_noise(temperature: f32, seed: u64, needs_masses: bool) -> Self {
        Self { scale: Self::STEPS_PER_OCTAVE as f32 * LOG2_E / temperature, seed: Some(seed), needs_masses }
    }

    /// A token's score. Its logit must be finite.
    ///
    /// With `u` as the token's draw in `0..1`, the noise is `-log2(1 - u)` octaves, rounded up. That is never less than the
    /// Gumbel noise `-log2(-ln(u))`, and close to it where it is large.
    pub fn score(self, id: usize, logit: f32) -> u32 {
        let limit = Self::LIMIT as f32;
        let scaled = (logit * self.scale).clamp(-limit, limit) as i32;
        let noise = self.seed.map_or(0, |seed| {
            let complement = (!Rng::new(seed).at(id as u64) >> 40) as f32; // in 0..2^24
            // A float's exponent and first three bits of mantissa are its log2 in eighths, or a little less.
            Self::STEPS_PER_OCTAVE * (127 + 24) - (complement.to_bits() >> 20)
        });
        Self::LIMIT.wrapping_add_signed(scaled) + noise
    }
}

/// One row of the results of a [`Shortlist`].
#[derive(Clone, Copy, Debug)]
pub struct Listed<'a> {
    /// `[slices, length]`, best first: see [`Shortlist::INDEX_BITS`].
    pub keys: &'a [u32],
    /// `[slices, length]`: the logits of those tokens.
    pub logits: &'a [f32],
    /// `[slices]`: each slice's largest logit. If it has a NaN or an infinity, this is infinite, and the rest means nothing.
    pub peaks: &'a [f32],
    /// `[pivots]`: the logits of the listed tokens with the largest keys. Written only if the ranking needs masses.
    pub pivots: &'a [f32],
    /// `[pivots, 2]`: the probability mass of the tokens that top-p sorts before each pivot, first without and then with those
    /// that [tie](Shortlist::TIE) with it. Written only if the ranking needs masses.
    pub masses: &'a [[f32; 2]],
}

impl Listed<'_> {
    /// Each listed token's id and logit.
    pub fn tokens(self) -> impl Iterator<Item = (u32, f32)> {
        self.keys.iter().zip(self.logits).enumerate().map(|(place, (key, &logit))| {
            let index = !key & Shortlist::INDEX_MASK;
            (Shortlist::token(place / Shortlist::LENGTH, index as usize) as u32, logit)
        })
    }

    /// The row's largest logit; infinite unless all are finite.
    pub fn peak(self) -> f32 {
        self.peaks.iter().copied().fold(f32::NEG_INFINITY, f32::max)
    }

    /// A number that exceeds `scale * logit + noise` of every token that is not listed, by most of a step or more. `None` if
    /// the logits are too large for the scores.
    pub fn bound(self, ranking: Ranking) -> Option<f32> {
        let last_keys = self.keys.chunks(Shortlist::LENGTH).map(|slice| slice[Shortlist::LENGTH - 1]);
        let score = last_keys.max()? >> Shortlist::INDEX_BITS;
        let limit = Ranking::LIMIT as f32;
        // Truncating to a score loses up to one step.
        (self.peak() * ranking.scale < limit).then_some(score as f32 - limit + 2.0)
    }
}
