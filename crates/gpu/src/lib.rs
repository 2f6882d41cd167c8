//! The wgpu backend: Metal on Apple Silicon, Vulkan elsewhere, WebGPU in a browser.
//!
//! Start at [`Gpu`]. A stage of the graph is first lowered to kernel launches, which are plain data (`lower`), then compiled
//! to pipelines and bind groups (`plan`), then replayed for each step (`replay`), much as a CUDA graph is.
//!
//! Device memory is of five kinds:
//!
//! | Name | Holds | Module |
//! |---|---|---|
//! | weight window | As many weights as fit one storage binding | `placement`, `weight_windows` |
//! | expert slot | One streamed expert at a time, within a weight window | `placement`, `replay` |
//! | bank | As many pages of one layer's KV cache as fit one storage binding | `banks` |
//! | scratch slot | Activations, in a buffer that values with disjoint lifetimes share | `plan` |
//! | parameter block | One step's tokens, positions, page tables and RoPE angles | `block` |
//!
//! Invariant: this is the only crate that knows wgpu, and replaying creates no GPU object.

mod abilities;
mod adapter;
mod backend;
mod banks;
mod barriers;
mod block;
mod buffer_pool;
mod ceilings;
mod device;
mod fallback;
mod gaps;
mod guards;
mod kernel;
mod launch;
mod lookahead;
mod lower;
mod native;
mod options;
mod placement;
mod plan;
mod replay;
mod residents;
mod shaders;
mod spirv;
mod timing;
mod weight_windows;

pub use abilities::Abilities;
pub use adapter::{Adapter, adapters};
pub use backend::Gpu;
pub use ceilings::Ceilings;
pub use gaps::GapProbe;
pub use guards::OVERRUN;
pub use kernel::{CompileError, Kernel};
pub use lower::shaders_of;
pub use options::{Edit, Edits, Kernels, Options, Pins, Stress};
pub use shaders::Shaders;
pub use spirv::to_spirv;
pub use timing::{Span, StepTimes};
