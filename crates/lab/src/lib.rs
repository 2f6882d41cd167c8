//! What needs both backends: the harness that holds every kernel variant to its op's twin.
//!
//! Start at [`cases`], which are data, and [`Case::check`], which runs one. Invariant: a case knows no kernel; it is a
//! graph, so it meets whatever a backend would really launch.

mod case;
mod cases;
mod compare;
mod setup;

pub use case::{Case, Mismatch};
pub use cases::cases;
