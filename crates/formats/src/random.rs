//! Seeded values, the same on every platform: only exact arithmetic goes into them.

/// SplitMix64. Its state is a counter, so any draw can be reached directly: see [`Rng::at`].
#[derive(Clone, Debug)]
pub struct Rng(u64);

const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

impl Rng {
    /// A generator for a seed. Nearby seeds give unrelated sequences.
    pub fn new(seed: u64) -> Self {
        Self(Self(seed).at(0))
    }

    /// An independent generator for each name under one seed.
    pub fn named(seed: u64, name: &str) -> Self {
        name.bytes().fold(Self::new(seed), |rng, byte| Self(rng.at(byte.into())))
    }

    /// The draw that comes after `skip` others, without advancing.
    #[inline]
    pub fn at(&self, skip: u64) -> u64 {
        let z = self.0.wrapping_add(STEP.wrapping_mul(skip.wrapping_add(1)));
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// The next 64 bits.
    #[inline]
    pub fn bits(&mut self) -> u64 {
        let bits = self.at(0);
        self.0 = self.0.wrapping_add(STEP);
        bits
    }

    /// A number in `0..bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.bits()) * bound as u128) >> 64) as usize
    }

    /// A number drawn uniformly from `range`.
    #[inline]
    pub fn uniform(&mut self, range: std::ops::Range<f32>) -> f32 {
        range.start + (range.end - range.start) * ((self.bits() >> 40) as f32 / (1 << 24) as f32)
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for i in (1..items.len()).rev() {
            items.swap(i, self.below(i + 1));
        }
    }

    pub(crate) fn fill(&mut self, bytes: &mut [u8]) {
        let (words, rest) = bytes.as_chunks_mut();
        words.fill_with(|| self.bits().to_le_bytes());
        rest.fill_with(|| self.bits() as u8);
    }
}
