//! Every variant through the compilers and validators of Vulkan and Direct3D.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use minke_gpu::Kernel;
use minke_graph::Precision;
use minke_lab::Language;
use minke_testing::kernels::{KERNELS, fused_kernels, kernels_of, quick_cases};
use minke_testing::{Minke, fixture, program, root, scratch};

use crate::common::minke;
use crate::kernels::variants;
use crate::support::{Need, tools};
use crate::{Suite, tests};

/// Each variant as the quick cases launch it, each weight format in the embedding kernel, which is the quickest to compile, and
/// the fused kernels.
static SAMPLE: LazyLock<Vec<Arc<Kernel>>> = LazyLock::new(|| {
    let mut embeddings = minke_lab::cases(false);
    embeddings.retain(|case| case.name().starts_with("embed/"));
    [
        kernels_of(&quick_cases(), variants().into_keys()),
        kernels_of(&embeddings, ["baseline".to_owned()]),
        fused_kernels(),
    ]
    .concat()
});

pub fn register(suite: &mut Suite) {
    suite.add("compilers::spirv_val_accepts_every_variant", &[Need::SpirvVal], || {
        assert_spirv_is_valid(&SAMPLE)
    });
    suite.add("compilers::dxc_compiles_every_variant", &[Need::Dxc], || assert_dxc_compiles(&SAMPLE));
    tests!(suite.add([Need::Adapter, Need::ValidationLayer]): the_validation_layer_reports_nothing_of_a_model);
    tests!(suite.add([Need::Adapter, Need::SwiftShader]): the_ceilings_are_measured_on_swiftshader);
}

pub fn register_matrix(suite: &mut Suite) {
    suite.add("matrix::spirv_val_accepts_every_kernel", &[Need::SpirvVal], || {
        let rounded = Vec::from_iter(minke_lab::cases(true).into_iter().map(|case| case.at(Precision::Fast)));
        assert_spirv_is_valid(&KERNELS);
        assert_spirv_is_valid(&kernels_of(&rounded, ["matrices", "matrices16"].map(str::to_owned)));
    });
    suite.add("matrix::dxc_compiles_every_kernel", &[Need::Dxc], || assert_dxc_compiles(&KERNELS));
    suite.add("matrix::doctor_passes_on_swiftshader", &[Need::Adapter, Need::SwiftShader], || {
        assert_eq!(on_swiftshader("doctor").json()["ok"], true);
    });
}

/// Translates each kernel into a file in `folder`, whose name starts with the kernel and its variant.
fn write_all<'k>(
    folder: &Path,
    kernels: impl Iterator<Item = &'k Arc<Kernel>>,
    language: Language,
) -> Vec<PathBuf> {
    let write = |(index, kernel): (usize, &Arc<Kernel>)| {
        let path = folder.join(format!("{}={}-{index}", kernel.name(), kernel.variant()));
        std::fs::write(&path, minke_lab::emit(kernel, language).unwrap()).unwrap();
        path
    };
    kernels.enumerate().map(write).collect()
}

fn assert_spirv_is_valid(kernels: &[Arc<Kernel>]) {
    let folder = scratch();
    let validate =
        |path: &Path| program(tools::spirv_val()).arg("--target-env").arg("vulkan1.3").arg(path).output();
    let files = write_all(folder.path(), kernels.iter(), Language::Spirv);
    for file in &files {
        let output = validate(file);
        assert!(output.status.success(), "{}: {}", file.display(), String::from_utf8_lossy(&output.stderr));
    }
    // Negative control: a module without its last instruction, which ends a function, must be rejected.
    let bytes = std::fs::read(&files[0]).unwrap();
    std::fs::write(&files[0], &bytes[..bytes.len() - 4]).unwrap();
    assert!(!validate(&files[0]).status.success());
}

/// Skips the variants with cooperative matrices, which Direct3D lacks. A broken file, `control`, shows that errors are reported.
fn assert_dxc_compiles(kernels: &[Arc<Kernel>]) {
    let folder = scratch();
    let kernels = kernels.iter().filter(|kernel| !kernel.variant().starts_with("matrices"));
    let mut files = write_all(folder.path(), kernels, Language::Hlsl);
    std::fs::write(
        files.push_mut(folder.path().join("control")),
        "[numthreads(1, 1, 1)] void main() { undeclared(); }",
    )
    .unwrap();
    let dxc = program("python3").arg(root().join("tests/clients/dxc.py")).arg(tools::dxc());
    let rejected: BTreeMap<String, String> =
        serde_json::from_str(&files.iter().fold(dxc, Minke::arg).stdout()).unwrap();
    assert_eq!(Vec::from_iter(rejected.keys()), ["control"], "{rejected:#?}");
}

/// Runs a command under Khronos's validation layer, which reports on standard output. Its manifest goes into `folder`.
pub fn validated(command: Minke, folder: &Path) -> Minke {
    // The package's own manifest would need its whole folder on the library path.
    let layer = serde_json::json!({ "file_format_version": "1.2.0", "layer": {
        "name": "VK_LAYER_KHRONOS_validation", "type": "GLOBAL", "library_path": tools::validation_layer(),
        "api_version": "1.4.0", "implementation_version": "1", "description": "Khronos's validation layer",
    }});
    std::fs::write(folder.join("layer.json"), layer.to_string()).unwrap();
    command
        // minke links the system's C++ library, which may be too old for the layer.
        .env("LD_PRELOAD", tools::validation_layer().with_file_name("libstdc++.so.6"))
        .env("VK_LAYER_PATH", folder)
        .env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
}

/// Runs prefill and decode with the variants that a hardware GPU gets, so with cooperative matrices if the adapter has them.
fn the_validation_layer_reports_nothing_of_a_model() {
    let folder = scratch();
    let tokens = folder.path().join("tokens.json");
    std::fs::write(&tokens, serde_json::json!(Vec::from_iter(1..=160)).to_string()).unwrap();
    let run = |options: &str| {
        let command = minke(&format!(
            "logits --no-kernel-check --backend wgpu --kernels hardware --prefill 157 {options} --tokens"
        ))
        .arg(&tokens);
        command.arg("--out").arg(folder.path().join("logits.npy")).model(&fixture("v4"))
    };
    for options in ["", "--experts disk --copy-weights"] {
        let report = validated(run(options), folder.path())
            .env("VK_LAYER_VALIDATE_SYNC", "1")
            .env("VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "1")
            .env("VK_LAYER_REPORT_FLAGS", "error,warn,info")
            .stdout();
        // The layer lists its enabled checks when it starts, which shows that it was loaded.
        assert!(report.contains("ENABLE_SYNCHRONIZATION_VALIDATION"), "{report}");
        assert!(!report.contains("Validation Error") && !report.contains("Validation Warning"), "{report}");
    }
}

fn on_swiftshader(words: &str) -> Minke {
    minke(words).env("VK_DRIVER_FILES", tools::swiftshader())
}

/// An edge case: SwiftShader's limit on a buffer's size equals the size that the memory bandwidth probe asks for.
fn the_ceilings_are_measured_on_swiftshader() {
    let (_, log) = on_swiftshader("kernel bench gather -m synth:tiny:1").both();
    assert!(log.contains("SwiftShader") && log.contains("GB/s"), "{log}");
}
