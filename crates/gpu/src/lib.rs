//! The wgpu backend: Metal on Apple Silicon, Vulkan elsewhere, WebGPU in a browser.
//!
//! Start at [`Gpu`]. A stage is first lowered to launches, which are plain data (`lower`), then compiled to pipelines
//! and bind groups (`plan`), then replayed for each step. Invariant: this is the only crate that knows wgpu, and
//! replaying creates nothing.

mod adapter;
mod backend;
mod banks;
mod block;
mod device;
mod guards;
mod launch;
mod lower;
mod native;
mod options;
mod placement;
mod plan;
mod pool;
mod residents;
mod shaders;
mod windows;

pub use adapter::{Adapter, adapters};
pub use backend::Gpu;
pub use lower::shaders_of;
pub use options::{Kernels, Options, Stress};
pub use shaders::Kernel;
