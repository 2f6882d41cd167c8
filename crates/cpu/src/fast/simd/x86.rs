//! AVX2, and AVX-512 with VNNI. Intrinsics are safe to call here: see [`Lanes`].
#![allow(clippy::undocumented_unsafe_blocks, reason = "all have the same reason")]

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;
use pulp::x86::{V3, V4};
use pulp::{f32x8, f32x16, u32x8, u32x16};

use super::{CodeRange, Lanes, Vectorised, load};

pub(super) fn avx2() -> Option<V3> {
    V3::try_new().filter(|_| is_x86_feature_detected!("f16c"))
}

pub(super) fn avx512() -> Option<V4> {
    V4::try_new().filter(|_| is_x86_feature_detected!("avx512vnni"))
}

#[target_feature(enable = "avx2,bmi1,bmi2,f16c,fma")]
pub(super) fn with_avx2<W: Vectorised>(simd: V3, work: W) -> W::Output {
    work.run(simd)
}

#[target_feature(enable = "avx512bw,avx512cd,avx512dq,avx512vl,avx512vnni,bmi1,bmi2")]
pub(super) fn with_avx512<W: Vectorised>(simd: V4, work: W) -> W::Output {
    work.run(simd)
}

/// The largest code with which four pairs of products fit 16 bits: 4 × 63 × 128 is below 2¹⁵.
const SMALL_CODE: u8 = 63;

/// Returns `vector`, with no instruction, but hides from the compiler how it was made.
#[inline]
#[target_feature(enable = "avx")]
fn opaque(mut vector: __m256i) -> __m256i {
    unsafe { asm!("/* {} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

/// The 16 bytes of lanes `first` and `first + 4`.
#[inline(always)]
fn two_lanes<'a>(first: usize, bytes: &impl Fn(usize) -> &'a [u8; 16]) -> __m256i {
    let both = unsafe { _mm256_set_m128i(load(bytes(first + 4)), load(bytes(first))) };
    // A load can broadcast for free. The compiler would move the broadcast past the transpose, where it costs a shuffle.
    if std::ptr::eq(bytes(first), bytes(first + 4)) { unsafe { opaque(both) } } else { both }
}

#[inline(always)]
fn join(low: __m256i, high: __m256i) -> __m512i {
    unsafe { _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high) }
}

impl Lanes for V3 {
    const SIGNED_BIAS: u8 = 128;
    const SUMS_PAIRS: bool = true;

    #[inline(always)]
    fn words(self, word: impl Fn(usize) -> u32) -> u32x8 {
        let [a, b, c, d, e, f, g, h] =
            cast([word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7)]);
        cast(unsafe { _mm256_setr_epi32(a, b, c, d, e, f, g, h) })
    }

    #[inline(always)]
    fn columns<'a>(self, bytes: impl Fn(usize) -> &'a [u8; 16]) -> [u32x8; 4] {
        let [a, b, c, d] =
            [two_lanes(0, &bytes), two_lanes(1, &bytes), two_lanes(2, &bytes), two_lanes(3, &bytes)];
        unsafe {
            let ab01 = _mm256_unpacklo_epi32(a, b);
            let ab23 = _mm256_unpackhi_epi32(a, b);
            let cd01 = _mm256_unpacklo_epi32(c, d);
            let cd23 = _mm256_unpackhi_epi32(c, d);
            cast([
                _mm256_unpacklo_epi64(ab01, cd01),
                _mm256_unpackhi_epi64(ab01, cd01),
                _mm256_unpacklo_epi64(ab23, cd23),
                _mm256_unpackhi_epi64(ab23, cd23),
            ])
        }
    }

    #[inline(always)]
    fn halves_twice(self, index: usize, halves: impl Fn(usize) -> u64) -> f32x8 {
        cast(unsafe { _mm256_cvtph_ps(_mm_set1_epi64x(halves(4 * index) as i64)) })
    }

    #[inline(always)]
    fn lookup(self, table: [u8; 16], indices: u32x8) -> u32x8 {
        cast(unsafe { _mm256_shuffle_epi8(cast([table; 2]), cast(indices)) })
    }

    /// `maddubs` sums pairs of products in 16 bits, where those of small codes stay until [`dots`](Self::dots).
    #[inline(always)]
    fn add_products(self, sums: u32x8, weights: u32x8, x: u32x8, range: CodeRange) -> u32x8 {
        unsafe {
            let pairs = _mm256_maddubs_epi16(cast(weights), cast(x));
            // The compiler would regroup a micro-kernel's additions, and then spill.
            cast(opaque(match range {
                CodeRange::UpTo(..=SMALL_CODE) => _mm256_add_epi16(cast(sums), pairs),
                _ => _mm256_add_epi32(cast(sums), _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))),
            }))
        }
    }

    #[inline(always)]
    fn dots(self, sums: u32x8, range: CodeRange) -> u32x8 {
        match range {
            CodeRange::UpTo(..=SMALL_CODE) => {
                cast(unsafe { _mm256_madd_epi16(cast(sums), _mm256_set1_epi16(1)) })
            }
            _ => sums,
        }
    }

    #[inline(always)]
    fn to_floats(self, integers: u32x8) -> f32x8 {
        cast(unsafe { _mm256_cvtepi32_ps(cast(integers)) })
    }

    #[inline(always)]
    fn widen(self, codes: &[i8]) -> f32x8 {
        cast(unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load(codes)))) })
    }

    #[inline(always)]
    fn halves(self, bytes: &[u8]) -> f32x8 {
        cast(unsafe { _mm256_cvtph_ps(load(bytes)) })
    }

    #[inline(always)]
    fn bfloats(self, bytes: &[u8]) -> f32x8 {
        cast(unsafe { _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(load(bytes))) })
    }

    #[inline(always)]
    fn totals(self, all: [f32x8; 4]) -> [f32; 4] {
        let [a, b, c, d] = cast(all);
        unsafe {
            let [low, high] = cast(_mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d)));
            cast(_mm_add_ps(low, high))
        }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}

impl Lanes for V4 {
    const SIGNED_BIAS: u8 = 128;

    #[inline(always)]
    fn words(self, word: impl Fn(usize) -> u32) -> u32x16 {
        let high = V3::words(
            *self,
            #[inline(always)]
            |lane| word(8 + lane),
        );
        cast(join(cast(V3::words(*self, word)), cast(high)))
    }

    #[inline(always)]
    fn columns<'a>(self, bytes: impl Fn(usize) -> &'a [u8; 16]) -> [u32x16; 4] {
        let a = join(two_lanes(0, &bytes), two_lanes(8, &bytes));
        let b = join(two_lanes(1, &bytes), two_lanes(9, &bytes));
        let c = join(two_lanes(2, &bytes), two_lanes(10, &bytes));
        let d = join(two_lanes(3, &bytes), two_lanes(11, &bytes));
        unsafe {
            let ab01 = _mm512_unpacklo_epi32(a, b);
            let ab23 = _mm512_unpackhi_epi32(a, b);
            let cd01 = _mm512_unpacklo_epi32(c, d);
            let cd23 = _mm512_unpackhi_epi32(c, d);
            cast([
                _mm512_unpacklo_epi64(ab01, cd01),
                _mm512_unpackhi_epi64(ab01, cd01),
                _mm512_unpacklo_epi64(ab23, cd23),
                _mm512_unpackhi_epi64(ab23, cd23),
            ])
        }
    }

    #[inline(always)]
    fn halves_twice(self, _: usize, halves: impl Fn(usize) -> u64) -> f32x16 {
        let low = halves(0) as i64;
        let high = halves(4) as i64;
        cast(unsafe { _mm512_cvtph_ps(_mm256_setr_epi64x(low, low, high, high)) })
    }

    #[inline(always)]
    fn lookup(self, table: [u8; 16], indices: u32x16) -> u32x16 {
        cast(unsafe { _mm512_shuffle_epi8(cast([table; 4]), cast(indices)) })
    }

    #[inline(always)]
    fn add_products(self, sums: u32x16, weights: u32x16, x: u32x16, _: CodeRange) -> u32x16 {
        cast(unsafe { _mm512_dpbusd_epi32(cast(sums), cast(weights), cast(x)) })
    }

    #[inline(always)]
    fn to_floats(self, integers: u32x16) -> f32x16 {
        cast(unsafe { _mm512_cvtepi32_ps(cast(integers)) })
    }

    #[inline(always)]
    fn widen(self, codes: &[i8]) -> f32x16 {
        cast(unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(load(codes))) })
    }

    #[inline(always)]
    fn halves(self, bytes: &[u8]) -> f32x16 {
        cast(unsafe { _mm512_cvtph_ps(load(bytes)) })
    }

    #[inline(always)]
    fn bfloats(self, bytes: &[u8]) -> f32x16 {
        cast(unsafe { _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(load(bytes))) })
    }

    #[inline(always)]
    fn totals(self, all: [f32x16; 4]) -> [f32; 4] {
        let [a0, a1, b0, b1, c0, c1, d0, d1] = cast(all);
        let narrow: V3 = *self;
        narrow.totals(cast(unsafe {
            [_mm256_add_ps(a0, a1), _mm256_add_ps(b0, b1), _mm256_add_ps(c0, c1), _mm256_add_ps(d0, d1)]
        }))
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        V3::prefetch(*self, address);
    }
}
