//! The MSL that Metal would get, compiled by clang and run on the CPU by `minke-msl`.

mod aliasing;
mod barriers;
mod controls;
mod kernels;
mod models;

use minke_gpu::{Adapter, Options, Stress};
use minke_msl::Matrices;

use crate::Suite;
use crate::support::tools;

pub fn register(suite: &mut Suite) {
    aliasing::register(suite);
    barriers::register(suite);
    controls::register(suite);
    kernels::register(suite);
    models::register(suite);
}

/// Adds the remaining MSL tests. They are slow, so they exist only under a filter that starts with `msl`.
pub fn register_all(suite: &mut Suite) {
    aliasing::register_all(suite);
    kernels::register_all(suite);
    models::register_all(suite);
}

fn adapter(matrices: Matrices) -> Adapter {
    minke_msl::adapter(tools::clang().unwrap(), matrices)
}

/// The default options, with weights laid out as Apple Silicon imports them.
fn options() -> Options {
    Options { stress: Stress { import_page: Some(16 << 10), ..Stress::default() }, ..Options::default() }
}
