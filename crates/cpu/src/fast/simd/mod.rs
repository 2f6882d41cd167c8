//! SIMD with runtime dispatch: pulp's vectors, and the few instructions that it lacks.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;

use bytemuck::{Pod, cast, cast_slice};
use minke_formats::f16_to_f32;
use pulp::{Scalar, Simd};

/// Bytes in a cache line.
pub(super) const CACHE_LINE: usize = 64;

/// The values that weights' codes take, which decides how long their products fit 16 bits.
#[derive(Clone, Copy)]
pub(super) enum CodeRange {
    /// From 0 to this, which is at most 127.
    UpTo(
        #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only AVX2 sums in 16 bits"))] u8,
    ),
    /// Any `i8`, plus [`Lanes::SIGNED_BIAS`].
    Signed,
}

/// SIMD vectors of 32-bit lanes. Having a value of such a type proves that the CPU has its instructions, since only
/// [`Vectors::run`] hands one out.
///
/// Some methods build vectors from a closure, which is called for each lane. Once that is inlined, the compiler merges the
/// loads of neighbouring lanes, and turns constants into one.
pub(super) trait Lanes: Simd {
    /// What is added to signed weights: 128 where [`add_products`](Self::add_products) takes its weights unsigned, as on x86.
    const SIGNED_BIAS: u8 = 0;

    /// Whether two neighbouring products are first summed in 16 bits. The sum of two neighbouring inputs must then be from
    /// -128 to 128, since a weight is up to 255.
    const SUMS_PAIRS: bool = false;

    /// Takes a word for each lane.
    fn words(self, word: impl Fn(usize) -> u32) -> Self::u32s;

    /// Takes 16 bytes for each lane. Vector j gets the jth four bytes of each.
    fn columns<'a>(self, bytes: impl Fn(usize) -> &'a [u8; 16]) -> [Self::u32s; 4];

    /// The `index`th vector of a list of 16 floats: four values twice, then four more twice. `halves` gets 0 or 4, and gives
    /// the four values from there on as F16.
    fn halves_twice(self, index: usize, halves: impl Fn(usize) -> u64) -> Self::f32s;

    /// Replaces each byte, which is below 16, by that element of `table`.
    fn lookup(self, table: [u8; 16], indices: Self::u32s) -> Self::u32s;

    /// Adds the products of each lane's codes of `weights` and of `x` to `sums`, which start as zeros and take 16 products at
    /// most. `x` is from -127 to 127.
    fn add_products(
        self,
        sums: Self::u32s,
        weights: Self::u32s,
        x: Self::u32s,
        range: CodeRange,
    ) -> Self::u32s;

    /// Each lane's dot product as an `i32`, from the sums of [`add_products`](Self::add_products).
    #[inline(always)]
    fn dots(self, sums: Self::u32s, _: CodeRange) -> Self::u32s {
        sums
    }

    /// Converts each lane from `i32`.
    fn to_floats(self, integers: Self::u32s) -> Self::f32s;

    /// Converts the first bytes of `codes` to floats, one for each lane.
    fn widen(self, codes: &[i8]) -> Self::f32s;

    /// Converts the first F16 values in `bytes` to floats, one for each lane.
    fn halves(self, bytes: &[u8]) -> Self::f32s;

    /// Converts the first BF16 values in `bytes` to floats, one for each lane.
    fn bfloats(self, bytes: &[u8]) -> Self::f32s;

    /// The horizontal sum of each of four vectors.
    #[inline(always)]
    fn totals(self, [a, b, c, d]: [Self::f32s; 4]) -> [f32; 4] {
        [self.reduce_sum_f32s(a), self.reduce_sum_f32s(b), self.reduce_sum_f32s(c), self.reduce_sum_f32s(d)]
    }

    /// Starts to load a cache line. Any address will do.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
}

/// What the start of a slice holds, at any alignment. Unlike `bytemuck::pod_read_unaligned`, which passes a vector through
/// a `Result` and so byte by byte, this is one load.
#[inline(always)]
pub(super) fn load<T: Pod>(items: &[impl Pod]) -> T {
    let bytes: &[u8] = &cast_slice(items)[..size_of::<T>()];
    // SAFETY: there are enough bytes, and any bits are a valid `T`.
    unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }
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

    /// The widest instruction set that this CPU has, leaving out AVX-512 unless it is allowed.
    pub fn widest(allows_avx512: bool) -> Self {
        let is_allowed = |vectors: &&Self| allows_avx512 || vectors.name() != "AVX-512";
        *Self::all().iter().find(is_allowed).expect("scalar code runs anywhere")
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
    fn words(self, word: impl Fn(usize) -> u32) -> u32 {
        word(0)
    }

    #[inline(always)]
    fn columns<'a>(self, bytes: impl Fn(usize) -> &'a [u8; 16]) -> [u32; 4] {
        load(bytes(0))
    }

    #[inline(always)]
    fn halves_twice(self, index: usize, halves: impl Fn(usize) -> u64) -> f32 {
        f16_to_f32((halves(index / 8 * 4) >> (index % 4 * 16)) as u16)
    }

    #[inline]
    fn lookup(self, table: [u8; 16], indices: u32) -> u32 {
        cast(indices.to_ne_bytes().map(|index| table[usize::from(index & 15)]))
    }

    #[inline]
    fn add_products(self, sums: u32, weights: u32, x: u32, _: CodeRange) -> u32 {
        let [weights, x]: [[i8; 4]; 2] = cast([weights, x]);
        sums.wrapping_add_signed((0..4).map(|i| i32::from(weights[i]) * i32::from(x[i])).sum())
    }

    #[inline(always)]
    fn to_floats(self, integers: u32) -> f32 {
        integers as i32 as f32
    }

    #[inline(always)]
    fn widen(self, codes: &[i8]) -> f32 {
        codes[0].into()
    }

    #[inline(always)]
    fn halves(self, bytes: &[u8]) -> f32 {
        f16_to_f32(load(bytes))
    }

    #[inline(always)]
    fn bfloats(self, bytes: &[u8]) -> f32 {
        f32::from_bits(u32::from(load::<u16>(bytes)) << 16)
    }
}
