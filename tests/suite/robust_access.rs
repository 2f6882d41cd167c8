//! The built-in kernels run without Vulkan's robust buffer access, so none may load or store outside its bindings. Khronos's
//! GPU-assisted validation checks every such access on a device that is not robust.

use std::path::Path;

use minke_testing::shaders::Shaders;
use minke_testing::{Minke, fixture, scratch, synth};
use minke_wgsl::Library;

use crate::common::minke;
use crate::compilers::validated;
use crate::support::Need;
use crate::{Suite, tests};

const NEEDS: [Need; 2] = [Need::Adapter, Need::ValidationLayer];

pub fn register(suite: &mut Suite) {
    tests!(suite.add(NEEDS): a_model_gets_it_only_with_edited_kernels, a_stray_load_is_harmless_only_in_a_trial);
    suite.add("robust_access::no_kernel_relies_on_it/v4", &NEEDS, || {
        assert_within_bindings(bench(&fixture("v4"), "--kernels hardware"));
    });
}

/// Adds every variant of every kernel on its cases, and more models.
pub fn register_matrix(suite: &mut Suite) {
    for kernel in Library::embedded().kernels() {
        let check = minke(&format!("kernel check {kernel} -m synth:tiny:1 --kernel-timeout 600"));
        suite.add(format!("matrix::within_bindings/kernel/{kernel}"), &NEEDS, || {
            assert_within_bindings(check)
        });
    }
    for kernels in ["auto", "hardware"] {
        for (name, synth_options, options) in [
            ("v4", "--recipe q2", ""),
            ("v4_streamed", "--recipe q2", "--experts disk --copy-weights --cache-type packed"),
            ("v41", "--preset v41-tiny --recipe official", ""),
        ] {
            suite.add(format!("matrix::within_bindings/model/{name}/{kernels}"), &NEEDS, move || {
                let folder = scratch();
                let model = synth(folder.path(), synth_options);
                assert_within_bindings(bench(&model, &format!("--kernels {kernels} {options}")));
            });
        }
        for name in ["v2", "decoders/qwen2", "decoders/granite-moe"] {
            suite.add(format!("matrix::within_bindings/model/{name}/{kernels}"), &NEEDS, move || {
                assert_within_bindings(bench(&fixture(name), &format!("--kernels {kernels}")));
            });
        }
    }
}

/// Prefills 133 rows, which end within a tile, and then decodes.
fn bench(model: &Path, options: &str) -> Minke {
    minke(&format!("bench --no-kernel-check --backend wgpu -p 133 -n 1 -r 1 {options}")).model(model)
}

/// What the validation layer logs with these of its settings on. The lab's child process logs to the same file.
fn log_of(command: Minke, settings: &[&str]) -> String {
    let folder = scratch();
    let log = folder.path().join("log");
    let command = validated(command, folder.path())
        .env("VK_LAYER_LOG_FILENAME", &log)
        .env("VK_LAYER_REPORT_FLAGS", "error,perf,info");
    settings.iter().fold(command, |command, name| command.env(&format!("VK_LAYER_{name}"), "1")).stdout();
    String::from_utf8_lossy(&std::fs::read(log).unwrap()).into_owned()
}

fn gpu_assisted_log(command: Minke) -> String {
    let log = log_of(command.env("VK_LAYER_VALIDATE_CORE", "0"), &["GPUAV_ENABLE"]);
    assert!(log.contains("ENABLE_GPU_ASSISTED"), "{log}");
    log
}

fn assert_within_bindings(command: Minke) {
    let log = gpu_assisted_log(command);
    assert!(!log.contains("Validation Error"), "{log}");
}

/// The layer's advice for Arm's GPUs names every device that is created with `robustBufferAccess`.
fn a_model_gets_it_only_with_edited_kernels() {
    let is_robust = |command| {
        let log = log_of(command, &["VALIDATE_BEST_PRACTICES", "VALIDATE_BEST_PRACTICES_ARM"]);
        assert!(!log.contains("Validation Error"), "{log}");
        log.contains("BestPractices-vkCreateDevice-RobustBufferAccess")
    };
    let shaders = Shaders::new();
    let run = || minke("run --no-kernel-check --backend wgpu --raw -n 1 a").model(&fixture("llama"));
    assert_eq!([run(), shaders.with(run())].map(is_robust), [false, true]);
}

/// The negative control. `tick` ends every submission, so the check of another kernel runs its edit too, but not as a trial.
fn a_stray_load_is_harmless_only_in_a_trial() {
    let shaders = Shaders::new();
    let stray_load = "select(step_serial(), 0u, block[arrayLength(&block)] == 12345u)";
    shaders.edit(("kernels/tick.wgsl", "step_serial()"), stray_load);
    let is_reported = |kernel: &str| {
        let command = minke(&format!("kernel check {kernel} --kernels baseline")).model(&fixture("llama"));
        gpu_assisted_log(shaders.with(command)).contains("access out of bounds")
    };
    assert_eq!(["tick", "scale"].map(is_reported), [false, true]);
}
