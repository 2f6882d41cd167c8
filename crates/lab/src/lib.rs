//! The kernel test harness: checks GPU kernels against the CPU's reference implementations, times them, and stores the results
//! for each device. It is a crate of its own because it needs both backends.
//!
//! Start at [`cases`], the test cases, and [`Harness`], which runs one [`Task`]: a kernel variant on a case. Invariant: a case
//! names no kernel. It is a small graph, so it exercises whatever a backend would really launch.

mod case;
mod cases;
mod compare;
mod emit;
mod harness;
mod invariance;
mod model_op;
mod prepared;
mod record;
mod setup;
mod sources;
mod task;
mod timing;
mod trace;
mod workload;

pub use case::{Case, Mismatch};
pub use cases::{Coverage, cases, cases_of, integer_cases};
pub use emit::{Language, emit, to_msl};
pub use harness::Harness;
pub use model_op::ModelOp;
pub use record::{DeviceRecord, VariantSelection};
pub use sources::Sources;
pub use task::{Finding, Subject, Task};
pub use timing::Speed;
pub use trace::{Divergence, TracedTensor, Tracer};
pub use workload::Workload;
