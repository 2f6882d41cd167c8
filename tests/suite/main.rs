//! The tests that need something a machine may lack: a GPU adapter, SmolLM2, reference data or a tool.
//!
//! They have a harness of their own (libtest-mimic), so that one that lacks what it needs is reported as ignored, never as
//! passed. A test that needs nothing is an ordinary `#[test]`, in `tests/cli` or in `tests/` of the crate that it tests.

mod bad_input;
mod batching;
mod browser;
mod codebooks;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod compilers;
mod depth;
mod determinism;
mod dialects;
mod drafters;
mod drafting;
mod embeddings;
mod fallbacks;
mod faults;
mod first_run;
mod formats;
mod granite;
mod kernels;
mod lab;
mod large;
mod library;
mod listings;
mod memory;
mod msl;
mod prefixes;
mod references;
mod reload;
mod rewind;
mod robust_access;
mod sampling;
mod server;
mod steps;
mod support;
mod text;
mod tint;
mod traffic;
mod v41;
mod vision;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use libtest_mimic::{Arguments, Trial};
use minke_gpu::Kernels;
use minke_testing::Device;

use crate::support::Need;

#[derive(Default)]
struct Suite {
    trials: Vec<Trial>,
}

impl Suite {
    fn add(&mut self, name: impl Into<String>, needs: &[Need], test: impl FnOnce() + Send + 'static) {
        let missing: Vec<_> = needs.iter().filter(|need| !need.is_met()).map(|need| need.what()).collect();
        let name = if missing.is_empty() {
            name.into()
        } else {
            format!("{} (needs {})", name.into(), missing.join(" and "))
        };
        let trial = Trial::test(name, move || {
            test();
            Ok(())
        });
        self.trials.push(trial.with_ignored_flag(!missing.is_empty()));
    }

    /// Adds a test for the CPU backend, and for the adapter with the kernels that suit it.
    fn on_both(&mut self, name: &str, needs: &[Need], test: impl Fn(&Device) + Clone + Send + 'static) {
        self.on([Device::Cpu, Device::Wgpu(Kernels::Auto)], name, needs, test);
    }

    /// Adds a test as [`Self::on_both`] does, and also for the adapter with a real GPU's kernels and with the baseline
    /// kernels.
    fn on_all(&mut self, name: &str, needs: &[Need], test: impl Fn(&Device) + Clone + Send + 'static) {
        self.on_both(name, needs, test.clone());
        self.on(
            [Kernels::Hardware, Kernels::Named("baseline".to_owned())].map(Device::Wgpu),
            name,
            needs,
            test,
        );
    }

    fn on(
        &mut self,
        devices: [Device; 2],
        name: &str,
        needs: &[Need],
        test: impl Fn(&Device) + Clone + Send + 'static,
    ) {
        for device in devices {
            let test = test.clone();
            let adapter = matches!(device, Device::Wgpu(_)).then_some(Need::Adapter);
            self.add(format!("{name}/{}", device.name()), &[needs, adapter.as_slice()].concat(), move || {
                test(&device)
            });
        }
    }
}

/// Adds functions as tests named after their module and themselves. `$how` is a method of [`Suite`].
macro_rules! tests {
    ($suite:ident.$how:ident($needs:expr): $($test:ident),+ $(,)?) => {$(
        $suite.$how(concat!(module_path!(), "::", stringify!($test)).trim_start_matches("suite::"), &$needs, $test);
    )+};
}
use tests;

/// The filter `matrix@SEED` runs one of so many slices of the kernel matrix. CI passes the commit, so the slice rotates.
const MATRIX_SLICES: u64 = 48;

fn main() -> std::process::ExitCode {
    let mut arguments = Arguments::from_args();
    let mut suite = Suite::default();
    for register in [
        bad_input::register,
        batching::register,
        browser::register,
        codebooks::register,
        commands::register,
        compilers::register,
        depth::register,
        determinism::register,
        dialects::register,
        drafters::register,
        drafting::register,
        embeddings::register,
        fallbacks::register,
        faults::register,
        first_run::register,
        formats::register,
        lab::register,
        large::register,
        library::register,
        listings::register,
        memory::register,
        msl::register,
        prefixes::register,
        kernels::register,
        references::register,
        reload::register,
        rewind::register,
        robust_access::register,
        server::register,
        sampling::register,
        steps::register,
        text::register,
        tint::register,
        traffic::register,
        v41::register,
        vision::register,
    ] {
        register(&mut suite);
    }
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    if let Some(seed) = arguments.filter.as_ref().and_then(|filter| filter.strip_prefix("matrix@")) {
        suite = Suite::default();
        kernels::register_matrix(&mut suite);
        let slice = hasher.hash_one(seed) % MATRIX_SLICES;
        suite.trials.retain(|trial| hasher.hash_one(trial.name()) % MATRIX_SLICES == slice);
        arguments.filter = None;
    } else if arguments.filter.as_ref().is_some_and(|filter| filter.starts_with("matrix")) {
        browser::register_matrix(&mut suite);
        compilers::register_matrix(&mut suite);
        determinism::register_matrix(&mut suite);
        kernels::register_matrix(&mut suite);
    }
    if arguments.filter.as_ref().is_some_and(|filter| filter.starts_with("msl")) {
        msl::register_all(&mut suite);
    }
    if arguments.filter.as_ref().is_some_and(|filter| filter.starts_with("granite::")) {
        granite::register_all(&mut suite);
    }
    // Shuffles the tests. Neighbouring tests share kernels, and side by side both would miss the driver's cache and
    // compile each of them.
    if !arguments.list {
        suite.trials.sort_by_cached_key(|trial| hasher.hash_one(trial.name()));
    }
    libtest_mimic::run(&arguments, suite.trials).exit_code()
}
