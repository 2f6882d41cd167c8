//! AVX2, and AVX-512 with VNNI. Intrinsics are safe to call here: see [`Lanes`].
#![allow(clippy::undocumented_unsafe_blocks, reason = "all have the same reason")]

use std::arch::x86_64::*;

use bytemuck::cast;
use pulp::x86::{V3, V4};
use pulp::{f32x8, f32x16, i32x8, i32x16};

use super::{Lanes, Vectorised, load};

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

impl Lanes for V3 {
    #[inline(always)]
    fn columns(self, runs: &[[i8; 16]]) -> [i32x8; 4] {
        let [a, b, c, d]: [__m256i; 4] =
            cast([[runs[0], runs[4]], [runs[1], runs[5]], [runs[2], runs[6]], [runs[3], runs[7]]]);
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

    /// `maddubs` needs one unsigned operand, so the weights' signs move to `x`. A pair of products then fits 16 bits.
    #[inline(always)]
    fn dot(self, sums: i32x8, weights: i32x8, x: i32x8) -> i32x8 {
        let [sums, weights, x] = cast([sums, weights, x]);
        unsafe {
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(x, weights));
            cast(_mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
        }
    }

    #[inline(always)]
    fn to_floats(self, x: i32x8) -> f32x8 {
        cast(unsafe { _mm256_cvtepi32_ps(cast(x)) })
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
    const BIAS: u8 = 128;

    #[inline(always)]
    fn columns(self, runs: &[[i8; 16]]) -> [i32x16; 4] {
        let [a, b, c, d]: [__m512i; 4] = cast::<[_; 16], _>(runs.as_chunks().0[0]);
        unsafe {
            // Words 0 and 1, or 2 and 3, of eight runs.
            let first = cast([0, 4, 8, 12, 16, 20, 24, 28, 1, 5, 9, 13, 17, 21, 25, 29]);
            let last = _mm512_add_epi32(first, _mm512_set1_epi32(2));
            let ab01 = _mm512_permutex2var_epi32(a, first, b);
            let ab23 = _mm512_permutex2var_epi32(a, last, b);
            let cd01 = _mm512_permutex2var_epi32(c, first, d);
            let cd23 = _mm512_permutex2var_epi32(c, last, d);
            cast([
                _mm512_shuffle_i32x4::<0x44>(ab01, cd01),
                _mm512_shuffle_i32x4::<0xee>(ab01, cd01),
                _mm512_shuffle_i32x4::<0x44>(ab23, cd23),
                _mm512_shuffle_i32x4::<0xee>(ab23, cd23),
            ])
        }
    }

    #[inline(always)]
    fn dot(self, sums: i32x16, weights: i32x16, x: i32x16) -> i32x16 {
        let [sums, weights, x] = cast([sums, weights, x]);
        cast(unsafe { _mm512_dpbusd_epi32(sums, weights, x) })
    }

    #[inline(always)]
    fn to_floats(self, x: i32x16) -> f32x16 {
        cast(unsafe { _mm512_cvtepi32_ps(cast(x)) })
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
