//! The kernels that the cases launch, as far as they can be checked without a GPU.

mod coverage;
mod first_run;
mod memory_model;
mod shaders;
