//! What needs both backends: holding kernels to their twins, timing them, and keeping what was found.
//!
//! Start at [`cases`], which are data, and [`Harness`], which runs a [`Task`] on one. Invariant: a case knows no kernel; it is
//! a graph, so it meets whatever a backend would really launch.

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
pub use record::{Record, Vetted};
pub use sources::Sources;
pub use task::{Finding, Subject, Task};
pub use timing::Speed;
pub use trace::{Parting, Traced, Tracer};
pub use workload::Workload;
