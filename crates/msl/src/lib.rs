//! Runs the MSL that wgpu would hand to Metal, on the CPU. It is for tests, and it is not Metal: clang compiles the code against
//! the stand-in library in `include/`, and `runner/` executes it with a fiber for each thread.
//!
//! Start at [`adapter`], a custom wgpu backend that looks like an Apple GPU. Everything above wgpu is the host code that a Mac
//! runs. Invariant: this crate knows no kernel, and changes no statement of naga's output.

mod backend;
mod clang;
mod cpp;
mod runner;

use std::sync::Arc;

use minke_gpu::Adapter;

pub use backend::BarrierCounter;
pub use clang::{Atomics, Clang};

/// What the adapter's simdgroup matrices are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrices {
    /// 8 by 8, of F16 or F32, as on Apple's GPUs.
    Apple,
    /// 16 by 16, of F16, as on NVIDIA's and AMD's. Metal has none of these.
    Sixteen,
    /// The same, on a device that says that its subgroups may have 64 lanes, as AMD's do. They still have 32.
    SixteenInBroadSubgroups,
}

/// An adapter whose kernels this compiler builds.
pub fn adapter(clang: Arc<Clang>, matrices: Matrices) -> Adapter {
    wgpu::Adapter::from_custom(backend::Adapter { clang, matrices, barriers: None }).into()
}

/// An [`adapter`], and a counter of the barriers that its kernels execute.
pub fn counting_adapter(clang: Arc<Clang>, matrices: Matrices) -> (Adapter, BarrierCounter) {
    let counter = BarrierCounter::default();
    let adapter = backend::Adapter { clang, matrices, barriers: Some(counter.clone()) };
    (wgpu::Adapter::from_custom(adapter).into(), counter)
}
