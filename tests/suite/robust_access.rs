//! Only edited kernels run with Vulkan's robust buffer access. That the built-in ones stay within their bindings is shown by
//! the `msl` tests, which run them under AddressSanitizer.

use minke_testing::shaders::Shaders;
use minke_testing::{Minke, fixture, scratch};

use crate::common::minke;
use crate::compilers::validated;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter, Need::ValidationLayer]):
        a_model_gets_it_only_with_edited_kernels,
        a_check_gets_it_only_for_an_edited_kernel,
    );
}

/// Whether a command creates a device with `robustBufferAccess`, which the validation layer's advice for Arm's GPUs reports.
fn opens_a_robust_device(command: Minke) -> bool {
    let folder = scratch();
    // The lab's child process logs to this file too.
    let path = folder.path().join("log");
    validated(command, folder.path())
        .env("VK_LAYER_LOG_FILENAME", &path)
        .env("VK_LAYER_REPORT_FLAGS", "error,perf")
        .env("VK_LAYER_VALIDATE_BEST_PRACTICES", "1")
        .env("VK_LAYER_VALIDATE_BEST_PRACTICES_ARM", "1")
        .stdout();
    let log = std::fs::read_to_string(path).unwrap();
    assert!(!log.contains("Validation Error"), "{log}");
    log.contains("BestPractices-vkCreateDevice-RobustBufferAccess")
}

fn a_model_gets_it_only_with_edited_kernels() {
    let shaders = Shaders::new();
    let run = || minke("run --no-kernel-check --backend wgpu --raw -n 1 a").model(&fixture("llama"));
    assert_eq!([run(), shaders.with(run())].map(opens_a_robust_device), [false, true]);
}

fn a_check_gets_it_only_for_an_edited_kernel() {
    let shaders = Shaders::new();
    shaders.edit(("kernels/scale.wgsl", "p.factor *"), "vec4f(p.factor) *");
    let check = |kernel: &str| {
        shaders.with(minke(&format!("kernel check {kernel} --kernels baseline")).model(&fixture("llama")))
    };
    assert_eq!(["bias", "scale"].map(check).map(opens_a_robust_device), [false, true]);
}
