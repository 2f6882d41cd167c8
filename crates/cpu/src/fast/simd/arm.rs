//! NEON with its dot product, which every Apple processor has. Intrinsics are safe to call here: see [`Lanes`].

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;
use pulp::aarch64::Neon;
use pulp::{f32x4, i32x4};

use super::{Lanes, Vectorised, load};

pub(super) fn neon() -> Option<Neon> {
    Neon::try_new().filter(|_| is_aarch64_feature_detected!("dotprod"))
}

#[target_feature(enable = "dotprod")]
pub(super) fn with_neon<W: Vectorised>(simd: Neon, work: W) -> W::Output {
    work.run(simd)
}

/// The SDOT instruction, in assembly because its intrinsic is not yet stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[allow(clippy::undocumented_unsafe_blocks, reason = "all have the same reason")]
impl Lanes for Neon {
    #[inline(always)]
    fn columns(self, runs: &[[i8; 16]]) -> [i32x4; 4] {
        let [a, b, c, d] = cast::<[_; 4], _>(runs.as_chunks().0[0]);
        unsafe {
            let ab02 = vuzp1q_s32(a, b);
            let ab13 = vuzp2q_s32(a, b);
            let cd02 = vuzp1q_s32(c, d);
            let cd13 = vuzp2q_s32(c, d);
            cast([
                vuzp1q_s32(ab02, cd02),
                vuzp1q_s32(ab13, cd13),
                vuzp2q_s32(ab02, cd02),
                vuzp2q_s32(ab13, cd13),
            ])
        }
    }

    #[inline(always)]
    fn dot(self, sums: i32x4, weights: i32x4, x: i32x4) -> i32x4 {
        cast(unsafe { sdot(cast(sums), cast(weights), cast(x)) })
    }

    #[inline(always)]
    fn to_floats(self, x: i32x4) -> f32x4 {
        cast(unsafe { vcvtq_f32_s32(cast(x)) })
    }

    #[inline(always)]
    fn widen(self, codes: &[i8]) -> f32x4 {
        cast(unsafe {
            vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(load(codes)))))))
        })
    }

    #[inline(always)]
    fn halves(self, bytes: &[u8]) -> f32x4 {
        let halves: uint16x4_t = load(bytes);
        let floats: float32x4_t;
        unsafe {
            asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack, preserves_flags))
        };
        cast(floats)
    }

    #[inline(always)]
    fn totals(self, all: [f32x4; 4]) -> [f32; 4] {
        let [a, b, c, d] = cast(all);
        cast(unsafe { vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)) })
    }
}
