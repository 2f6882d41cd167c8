//! The wgpu backend: Metal on Apple Silicon, Vulkan elsewhere, WebGPU in a browser.
//!
//! Start at [`Gpu`]. A stage is first lowered to launches, which are plain data (`lower`), then compiled to pipelines
//! and bind groups (`plan`), then replayed for each step. Invariant: this is the only crate that knows wgpu, and
//! replaying creates nothing.

mod abilities;
mod adapter;
mod backend;
mod banks;
mod barriers;
mod block;
mod ceilings;
mod device;
mod fallback;
mod guards;
mod kernel;
mod launch;
mod lower;
mod native;
mod options;
mod placement;
mod plan;
mod pool;
mod replay;
mod residents;
mod shaders;
mod spirv;
mod timing;
mod windows;

pub use abilities::Abilities;
pub use adapter::{Adapter, adapters};
pub use backend::Gpu;
pub use ceilings::Ceilings;
pub use guards::OVERRUN;
pub use kernel::{CompileError, Kernel};
pub use lower::shaders_of;
pub use options::{Edit, Edits, Kernels, Options, Pins, Stress};
pub use shaders::Shaders;
pub use spirv::to_spirv;
pub use timing::{Span, StepTimes};
