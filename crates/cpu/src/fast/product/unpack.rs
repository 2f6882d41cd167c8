//! The formats that are unpacked straight into registers for integer products. The decoders in `minke-formats` describe
//! their layouts.
//!
//! Where several codes share a byte, bytes are moved to their lanes first and split afterwards.
#![allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "ggml's names, as users know them")]

use bytemuck::{Pod, cast, cast_ref};
use minke_formats::{Codes, IQ2_XXS_GRID};

use super::integers::{Run, Unpack, Weights};
use crate::fast::simd::{CodeRange, Lanes, load};

/// Builds the vectors of one fragment from what each lane's run has.
#[derive(Clone, Copy)]
struct Gather<S> {
    simd: S,
    fragment: usize,
}

impl<S: Lanes> Gather<S> {
    /// Four vectors from 16 bytes for each run.
    #[inline(always)]
    fn columns<'a>(self, bytes: impl Fn(Run) -> &'a [u8; 16]) -> [S::u32s; 4] {
        self.simd.columns(
            #[inline(always)]
            |lane| bytes(Run::at::<S>(self.fragment, lane)),
        )
    }

    /// A vector from a word for each run.
    #[inline(always)]
    fn words(self, word: impl Fn(Run) -> u32) -> S::u32s {
        self.simd.words(
            #[inline(always)]
            |lane| word(Run::at::<S>(self.fragment, lane)),
        )
    }

    /// The F16 scale that starts each of eight quant blocks of `BYTES` bytes.
    #[inline(always)]
    fn block_scales<const BYTES: usize>(self, tile: &[u8]) -> S::f32s {
        self.simd.halves_twice(
            self.fragment,
            #[inline(always)]
            |first_block| {
                // Each block's scale is loaded at its place in the word.
                let mut scales = 0;
                for i in 0..4 {
                    scales |= read::<u64>(tile, BYTES * (first_block + i) - 2 * i) & (0xffff << (16 * i));
                }
                scales
            },
        )
    }

    /// The F16 value at a byte offset, in every lane.
    #[inline(always)]
    fn factor(self, tile: &[u8], at: usize) -> S::f32s {
        self.simd.splat_f32s(minke_formats::f16_to_f32(read(tile, at)))
    }

    /// `(words >> shifts) & mask`.
    #[inline(always)]
    fn field(self, words: S::u32s, shifts: S::u32s, mask: u32) -> S::u32s {
        self.simd.and_u32s(self.simd.wrapping_dyn_shr_u32s(words, shifts), self.simd.splat_u32s(mask))
    }

    /// Codes of `BITS` bits from 16 bytes for each run, in which they start at bit `shift(run)`.
    #[inline(always)]
    fn codes<'a, const BITS: u32>(
        self,
        bytes: impl Fn(Run) -> &'a [u8; 16],
        shift: impl Fn(Run) -> usize,
    ) -> [S::u32s; 4] {
        let shifts = self.words(
            #[inline(always)]
            |run| shift(run) as u32,
        );
        let mut codes = self.columns(bytes);
        for column in &mut codes {
            *column = self.field(*column, shifts, ((1 << BITS) - 1) * 0x0101_0101);
        }
        codes
    }

    /// The codes of eight quant blocks of `BYTES` bytes, each of which ends with 32 nibbles.
    #[inline(always)]
    fn nibbles<const BYTES: usize>(self, tile: &[u8]) -> [S::u32s; 4] {
        self.codes::<4>(
            #[inline(always)]
            |run| sixteen(tile, BYTES * (run.block + 1) - 16),
            |run| 4 * run.half,
        )
    }

    /// `factor` times small integers.
    #[inline(always)]
    fn scaled(self, integers: S::u32s, factor: S::f32s) -> S::f32s {
        self.simd.mul_f32s(self.simd.to_floats(integers), factor)
    }

    #[inline(always)]
    fn without_offsets(self, codes: [S::u32s; 4], scales: S::f32s) -> Weights<S> {
        Weights { codes, scales, offsets: self.simd.splat_f32s(0.0) }
    }
}

#[inline(always)]
fn read<T: Pod>(bytes: &[u8], at: usize) -> T {
    load(&bytes[at..])
}

#[inline(always)]
fn sixteen(bytes: &[u8], at: usize) -> &[u8; 16] {
    &bytes[at..].as_chunks().0[0]
}

pub(super) struct Q8_0;

impl Unpack for Q8_0 {
    type Tile = [u8; 8 * 34];
    const CODES: CodeRange = CodeRange::Signed;

    #[inline(always)]
    fn unpack<S: Lanes>(simd: S, tile: &Self::Tile, fragment: usize) -> Weights<S> {
        let gather = Gather { simd, fragment };
        let codes = gather.columns(
            #[inline(always)]
            |run| sixteen(tile, 34 * run.block + 2 + 16 * run.half),
        );
        gather.without_offsets(codes, gather.block_scales::<34>(tile))
    }
}

pub(super) struct Q4_0;

impl Unpack for Q4_0 {
    type Tile = [u8; 8 * 18];
    const CODES: CodeRange = CodeRange::UpTo(15);
    const ZERO_POINT: u8 = 8;

    #[inline(always)]
    fn unpack<S: Lanes>(simd: S, tile: &Self::Tile, fragment: usize) -> Weights<S> {
        let gather = Gather { simd, fragment };
        gather.without_offsets(gather.nibbles::<18>(tile), gather.block_scales::<18>(tile))
    }
}

pub(super) struct MXFP4;

impl Unpack for MXFP4 {
    type Tile = [u8; 8 * 17];
    const CODES: CodeRange = CodeRange::UpTo(24);
    const ZERO_POINT: u8 = 12;

    #[inline(always)]
    fn unpack<S: Lanes>(simd: S, tile: &Self::Tile, fragment: usize) -> Weights<S> {
        /// Twice each E2M1 value, plus the zero point.
        const LEVELS: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];
        let gather = Gather { simd, fragment };
        let mut codes = gather.nibbles::<17>(tile);
        for column in &mut codes {
            *column = simd.lookup(LEVELS, *column);
        }
        let exponents = gather.words(
            #[inline(always)]
            |run| {
                // Each of four blocks' exponents is loaded at its place in the word.
                let mut exponents = 0;
                for i in 0..4 {
                    exponents |= read::<u32>(tile, 17 * (run.block / 4 * 4) + 16 * i) & (0xff << (8 * i));
                }
                exponents
            },
        );
        let exponents = gather.field(exponents, gather.words(|run| 8 * (run.block % 4) as u32), 0xff);
        // E8M0's exponent 0 is a subnormal float.
        let bits = simd.wrapping_dyn_shl_u32s(exponents, simd.splat_u32s(23));
        let scales = cast(simd.max_u32s(bits, simd.splat_u32s(1 << 22)));
        gather.without_offsets(codes, simd.mul_f32s(scales, simd.splat_f32s(0.5)))
    }
}

pub(super) struct Q2_K;

impl Unpack for Q2_K {
    type Tile = [u8; 84];
    const CODES: CodeRange = CodeRange::UpTo(3);
    const HAS_OFFSETS: bool = true;

    #[inline(always)]
    fn unpack<S: Lanes>(simd: S, tile: &Self::Tile, fragment: usize) -> Weights<S> {
        let gather = Gather { simd, fragment };
        let codes = gather.codes::<2>(
            #[inline(always)]
            |run| sixteen(tile, 16 + run.block / 4 * 32 + 16 * run.half),
            |run| 2 * (run.block % 4),
        );
        // Each run has a byte with a scale and a minimum.
        let words = gather.words(
            #[inline(always)]
            |run| read(tile, run.index() / 4 * 4),
        );
        let scales = gather.field(words, gather.words(|run| 8 * (run.index() % 4) as u32), 15);
        let minima = gather.field(words, gather.words(|run| 8 * (run.index() % 4) as u32 + 4), 15);
        Weights {
            codes,
            scales: gather.scaled(scales, gather.factor(tile, 80)),
            offsets: gather.scaled(minima, simd.neg_f32s(gather.factor(tile, 82))),
        }
    }
}

pub(super) struct Q4_K;

impl Unpack for Q4_K {
    type Tile = [u8; 144];
    const CODES: CodeRange = CodeRange::UpTo(15);
    const HAS_OFFSETS: bool = true;

    #[inline(always)]
    fn unpack<S: Lanes>(simd: S, tile: &Self::Tile, fragment: usize) -> Weights<S> {
        let gather = Gather { simd, fragment };
        let codes = gather.codes::<4>(
            #[inline(always)]
            |run| sixteen(tile, 16 + run.block / 2 * 32 + 16 * run.half),
            |run| 4 * (run.block % 2),
        );
        let scales = Self::six_bits(gather, read(tile, 4), read(tile, 12));
        let minima = Self::six_bits(gather, read(tile, 8), read::<u32>(tile, 12) >> 4);
        Weights {
            codes,
            scales: gather.scaled(scales, gather.factor(tile, 0)),
            offsets: gather.scaled(minima, simd.neg_f32s(gather.factor(tile, 2))),
        }
    }
}

impl Q4_K {
    /// Each block's scale or minimum. Those of the first four blocks are the low 6 bits of the bytes of `first`. The others
    /// have their low 4 bits in `nibbles`, and their high bits at the top of `first`'s bytes.
    #[inline(always)]
    fn six_bits<S: Lanes>(gather: Gather<S>, first: u32, nibbles: u32) -> S::u32s {
        let last = (nibbles & 0x0f0f_0f0f) | ((first >> 2) & 0x3030_3030);
        let words = gather.words(|run| if run.block < 4 { first } else { last });
        gather.field(words, gather.words(|run| 8 * (run.block % 4) as u32), 63)
    }
}

pub(super) struct IQ2_XXS;

impl IQ2_XXS {
    /// The magnitudes that the codebook has.
    const MAGNITUDES: [u8; 3] = [8, 25, 43];

    /// The code for twice the index of a magnitude, plus 1 if the value is negative.
    const LEVELS: [u8; 16] = {
        let mut levels = [0; 16];
        let mut i = 0;
        while i < Self::MAGNITUDES.len() {
            levels[2 * i] = Self::ZERO_POINT + Self::MAGNITUDES[i];
            levels[2 * i + 1] = Self::ZERO_POINT - Self::MAGNITUDES[i];
            i += 1;
        }
        levels
    };

    /// For each run, one of its two codebook points with its signs, laid out as in [`IQ2_XXS_POINTS`]. `signs` has four sets
    /// of seven signs, and an eighth sign makes the number of minuses even.
    #[inline(always)]
    fn point<S: Lanes>(gather: Gather<S>, tile: &[u8; 66], signs: S::u32s, which: usize) -> S::u32s {
        let simd = gather.simd;
        let magnitudes = gather.words(
            #[inline(always)]
            |run| IQ2_XXS_POINTS[usize::from(tile[2 + 8 * run.block + 2 * run.half + which])],
        );
        let seven = gather.field(signs, gather.words(|run| 7 * (2 * run.half + which) as u32), 0x7f);
        // Copies that are 7 bits apart bring each sign to the lowest bit of its nibble.
        let copies = simd.mul_u32s(seven, simd.splat_u32s(0x0020_4081));
        let minuses = simd.and_u32s(copies, simd.splat_u32s(0x1111_1111));
        // The last nibble of this product counts the minuses.
        let counts = simd.mul_u32s(minuses, simd.splat_u32s(0x1111_1111));
        let eighth = simd.and_u32s(counts, simd.splat_u32s(1 << 28));
        simd.or_u32s(magnitudes, simd.or_u32s(minuses, eighth))
    }
}

/// IQ2_XXS's codebook, with each coordinate replaced by its index in [`IQ2_XXS::LEVELS`]. The first four coordinates are in
/// the low nibbles of a word's bytes, and the others in the high nibbles.
static IQ2_XXS_POINTS: [u32; 256] = {
    let mut points = [0; 256];
    let mut i = 0;
    while i < 256 * 8 {
        let mut magnitude = 0;
        while IQ2_XXS::MAGNITUDES[magnitude] != IQ2_XXS_GRID[i / 8][i % 8] as u8 {
            magnitude += 1;
        }
        points[i / 8] |= (2 * magnitude as u32) << (i % 4 * 8 + i % 8 / 4 * 4);
        i += 1;
    }
    points
};

impl Unpack for IQ2_XXS {
    type Tile = [u8; 66];
    const CODES: CodeRange = CodeRange::UpTo(2 * 43);
    const ZERO_POINT: u8 = 43;

    #[inline(always)]
    fn unpack<S: Lanes>(simd: S, tile: &Self::Tile, fragment: usize) -> Weights<S> {
        let gather = Gather { simd, fragment };
        let words = gather.words(
            #[inline(always)]
            |run| read(tile, 6 + 8 * run.block),
        );
        let first = Self::point(gather, tile, words, 0);
        let second = Self::point(gather, tile, words, 1);
        let mut codes = [first, first, second, second];
        for (j, column) in codes.iter_mut().enumerate() {
            let indices = gather.field(*column, simd.splat_u32s(4 * (j as u32 % 2)), 0x0f0f_0f0f);
            *column = simd.lookup(Self::LEVELS, indices);
        }
        // A block's scale is an eighth of the factor, times twice its 4 bits plus 1.
        let odd = simd.or_u32s(simd.wrapping_dyn_shr_u32s(words, simd.splat_u32s(27)), simd.splat_u32s(1));
        let factor = simd.mul_f32s(gather.factor(tile, 0), simd.splat_f32s(0.125));
        gather.without_offsets(codes, gather.scaled(odd, factor))
    }
}

/// Any format that has integer codes, through its decoder.
pub(super) struct AnyCodes;

impl Unpack for AnyCodes {
    type Tile = Codes;
    const CODES: CodeRange = CodeRange::Signed;
    const HAS_OFFSETS: bool = true;

    #[inline(always)]
    fn unpack<S: Lanes>(simd: S, tile: &Codes, fragment: usize) -> Weights<S> {
        let gather = Gather { simd, fragment };
        Weights {
            codes: gather.columns(|run| cast_ref(&tile.codes[run.index()])),
            scales: cast(gather.words(|run| tile.scales[run.index()].to_bits())),
            offsets: cast(gather.words(|run| tile.offsets[run.index()].to_bits())),
        }
    }
}
