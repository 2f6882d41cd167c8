//! SIMD with runtime dispatch: pulp's vectors, and the few instructions that it lacks.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;

use pulp::{Scalar, Simd};

/// SIMD vectors of 32-bit lanes. Having a value of such a type proves that the CPU has its instructions, since only
/// [`Vectors::run`] hands one out.
pub(super) trait Lanes: Simd {
    /// What is added to each weight: 128 where [`dot`](Self::dot) takes its weights unsigned, and otherwise 0.
    const BIAS: u8 = 0;

    /// Takes a run of 16 bytes for each lane. Vector j gets the jth four bytes of each.
    fn columns(self, runs: &[[i8; 16]]) -> [Self::i32s; 4];

    /// Adds the four products `weights * x` of each lane's bytes. No `x` is -128.
    fn dot(self, sums: Self::i32s, weights: Self::i32s, x: Self::i32s) -> Self::i32s;

    fn to_floats(self, x: Self::i32s) -> Self::f32s;

    /// Converts the first bytes of `codes` to floats, one for each lane.
    fn widen(self, codes: &[i8]) -> Self::f32s;

    /// Converts the first F16 values in `bytes` to floats, one for each lane.
    fn halves(self, bytes: &[u8]) -> Self::f32s;

    /// The horizontal sum of each of four vectors.
    #[inline(always)]
    fn totals(self, [a, b, c, d]: [Self::f32s; 4]) -> [f32; 4] {
        [self.reduce_sum_f32s(a), self.reduce_sum_f32s(b), self.reduce_sum_f32s(c), self.reduce_sum_f32s(d)]
    }

    /// Starts to load a cache line. Any address will do.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
}

/// What the start of a slice holds, at any alignment.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn load<T: bytemuck::Pod>(items: &[impl bytemuck::Pod]) -> T {
    bytemuck::pod_read_unaligned(&bytemuck::cast_slice(items)[..size_of::<T>()])
}

/// Work that is compiled once for each instruction set. Everything that it calls must be inlined, or it is compiled
/// without those instructions.
pub(super) trait Vectorised {
    type Output;

    fn run<S: Lanes>(self, simd: S) -> Self::Output;
}

/// A SIMD instruction set that this CPU has. It decides the order of sums.
#[derive(Clone, Copy, Debug)]
pub struct Vectors(Kind);

#[derive(Clone, Copy, Debug)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Scalar,
}

impl Vectors {
    /// Every instruction set that this CPU has, widest first.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Vectors>> = LazyLock::new(|| {
            let kinds = cfg_select! {
                target_arch = "x86_64" => [x86::avx512().map(Kind::Avx512), x86::avx2().map(Kind::Avx2)],
                target_arch = "aarch64" => [arm::neon().map(Kind::Neon)],
                _ => [None],
            };
            kinds.into_iter().flatten().chain([Kind::Scalar]).map(Vectors).collect()
        });
        &ALL
    }

    /// The name that users see.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(_) => "AVX2",
            #[cfg(target_arch = "aarch64")]
            Kind::Neon(_) => "NEON",
            Kind::Scalar => "scalar",
        }
    }

    pub(super) fn run<W: Vectorised>(self, work: W) -> W::Output {
        match self.0 {
            // SAFETY: `all` has found the features that this function enables.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(simd) => unsafe { x86::with_avx512(simd, work) },
            // SAFETY: `all` has found the features that this function enables.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(simd) => unsafe { x86::with_avx2(simd, work) },
            // SAFETY: `all` has found the features that this function enables.
            #[cfg(target_arch = "aarch64")]
            Kind::Neon(simd) => unsafe { arm::with_neon(simd, work) },
            Kind::Scalar => work.run(Scalar::new()),
        }
    }

    /// Runs plain loops with this instruction set enabled, so that the compiler can vectorise them.
    pub(super) fn plain<T>(self, work: impl FnMut() -> T) -> T {
        struct Plain<F>(F);
        impl<T, F: FnMut() -> T> Vectorised for Plain<F> {
            type Output = T;

            #[inline(always)]
            fn run<S: Lanes>(mut self, _: S) -> T {
                self.0()
            }
        }
        self.run(Plain(work))
    }
}

impl Lanes for Scalar {
    #[inline(always)]
    fn columns(self, runs: &[[i8; 16]]) -> [i32; 4] {
        bytemuck::cast(runs[0])
    }

    #[inline]
    fn dot(self, sums: i32, weights: i32, x: i32) -> i32 {
        let [weights, x]: [[i8; 4]; 2] = bytemuck::cast([weights, x]);
        sums + (0..4).map(|i| i32::from(weights[i]) * i32::from(x[i])).sum::<i32>()
    }

    #[inline(always)]
    fn to_floats(self, x: i32) -> f32 {
        x as f32
    }

    #[inline(always)]
    fn widen(self, codes: &[i8]) -> f32 {
        codes[0].into()
    }

    #[inline(always)]
    fn halves(self, bytes: &[u8]) -> f32 {
        half::f16::from_le_bytes([bytes[0], bytes[1]]).to_f32_const()
    }
}
