//! NEON with its dot product, which every Apple processor has. Intrinsics are safe to call here: see [`Lanes`].

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;
use pulp::aarch64::Neon;
use pulp::{f32x4, u32x4};

use super::{CodeRange, Lanes, Vectorised, load};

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
    fn words(self, word: impl Fn(usize) -> u32) -> u32x4 {
        u32x4(word(0), word(1), word(2), word(3))
    }

    #[inline(always)]
    fn columns<'a>(self, bytes: impl Fn(usize) -> &'a [u8; 16]) -> [u32x4; 4] {
        let [a, b, c, d] = [load(bytes(0)), load(bytes(1)), load(bytes(2)), load(bytes(3))];
        unsafe {
            let ab02 = vuzp1q_u32(a, b);
            let ab13 = vuzp2q_u32(a, b);
            let cd02 = vuzp1q_u32(c, d);
            let cd13 = vuzp2q_u32(c, d);
            cast([
                vuzp1q_u32(ab02, cd02),
                vuzp1q_u32(ab13, cd13),
                vuzp2q_u32(ab02, cd02),
                vuzp2q_u32(ab13, cd13),
            ])
        }
    }

    #[inline(always)]
    fn halves_twice(self, index: usize, halves: impl Fn(usize) -> u64) -> f32x4 {
        self.halves(&halves(index / 2 * 4).to_ne_bytes())
    }

    #[inline(always)]
    fn lookup(self, table: [u8; 16], indices: u32x4) -> u32x4 {
        cast(unsafe { vqtbl1q_u8(cast(table), cast(indices)) })
    }

    #[inline(always)]
    fn add_products(self, sums: u32x4, weights: u32x4, x: u32x4, _: CodeRange) -> u32x4 {
        cast(unsafe { sdot(cast(sums), cast(weights), cast(x)) })
    }

    #[inline(always)]
    fn to_floats(self, integers: u32x4) -> f32x4 {
        cast(unsafe { vcvtq_f32_s32(cast(integers)) })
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
    fn bfloats(self, bytes: &[u8]) -> f32x4 {
        cast(unsafe { vshll_n_u16::<16>(load(bytes)) })
    }

    #[inline(always)]
    fn totals(self, all: [f32x4; 4]) -> [f32; 4] {
        let [a, b, c, d] = cast(all);
        cast(unsafe { vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)) })
    }
}
