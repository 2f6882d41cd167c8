//! Every variant through the compilers and validators of Vulkan and Direct3D.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use minke_gpu::Kernel;
use minke_graph::Precision;
use minke_lab::Language;
use minke_testing::kernels::{KERNELS, kernels_of, quick_cases};
use minke_testing::{Minke, fixture, program, root, scratch};
use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use spirv::{MemoryAccess, Op, Scope, StorageClass};

use crate::common::minke;
use crate::kernels::variants;
use crate::support::{Need, tools};
use crate::{Suite, tests};

/// Each variant on the quick cases, and each format in the kernel that is quickest to compile.
static SAMPLE: LazyLock<Vec<Arc<Kernel>>> = LazyLock::new(|| {
    let mut embeddings = minke_lab::cases(false);
    embeddings.retain(|case| case.name().starts_with("embed/"));
    [kernels_of(&quick_cases(), variants().into_keys()), kernels_of(&embeddings, ["baseline".to_owned()])]
        .concat()
});

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]): barriers_order_workgroup_memory_under_the_vulkan_memory_model);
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

/// Each file's name starts with its kernel and variant.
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

/// The loads and stores of workgroup memory in a module with the Vulkan memory model: all, and those that no barrier orders.
fn count_workgroup_accesses(module: &[u32]) -> [usize; 2] {
    let mut constants = HashMap::new();
    let mut workgroup_ids = HashSet::new();
    let mut counts = [0; 2];
    let mut rest = &module[5..];
    while let Some(first) = rest.first() {
        let op = Op::from_u32(first & 0xffff).unwrap();
        let operands = &rest.split_off(..(first >> 16) as usize).unwrap()[1..];
        let (pointer, memory_operands, needed) = match (op, operands) {
            (Op::Load, [_, _, pointer, rest @ ..])
            | (Op::CooperativeMatrixLoadKHR, [_, _, pointer, _, _, rest @ ..]) => {
                (pointer, rest, MemoryAccess::MAKE_POINTER_VISIBLE)
            }
            (Op::Store, [pointer, _, rest @ ..])
            | (Op::CooperativeMatrixStoreKHR, [pointer, _, _, _, rest @ ..]) => {
                (pointer, rest, MemoryAccess::MAKE_POINTER_AVAILABLE)
            }
            (Op::Constant, &[_, id, value]) => {
                constants.insert(id, value);
                continue;
            }
            // A pointer is followed from its variable, where the code under test goes by its type.
            (Op::Variable, &[_, id, class, ..]) if class == StorageClass::Workgroup as u32 => {
                workgroup_ids.insert(id);
                continue;
            }
            (Op::AccessChain, &[_, id, base, ..]) if workgroup_ids.contains(&base) => {
                workgroup_ids.insert(id);
                continue;
            }
            _ => continue,
        };
        if workgroup_ids.contains(pointer) {
            let flags = (needed | MemoryAccess::NON_PRIVATE_POINTER).bits();
            let is_ordered = matches!(memory_operands, &[found, scope] if found == flags && constants[&scope] == Scope::Workgroup as u32);
            counts[0] += 1;
            counts[1] += usize::from(!is_ordered);
        }
    }
    counts
}

fn barriers_order_workgroup_memory_under_the_vulkan_memory_model() {
    let with_matrices = Vec::from_iter(SAMPLE.iter().filter(|kernel| kernel.source().contains("coopLoad")));
    for kernel in &with_matrices {
        let [all, unordered] = count_workgroup_accesses(&minke_gpu::to_spirv(kernel, false).unwrap());
        assert!(all > 0 && unordered == 0, "{}={}: {unordered} of {all}", kernel.name(), kernel.variant());
    }
    assert_eq!(
        HashSet::<_>::from_iter(with_matrices.iter().map(|kernel| (kernel.name(), kernel.variant()))).len(),
        8
    );

    // naga's own translation orders none. Once it does, `gpu/src/spirv/coherence.rs` can go.
    let module = naga::front::wgsl::parse_str(with_matrices[0].source()).unwrap();
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).unwrap();
    let options = spv::Options { lang_version: (1, 6), ..Default::default() };
    let [all, unordered] = count_workgroup_accesses(&spv::write_vec(&module, &info, &options, None).unwrap());
    assert_eq!(all, unordered);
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
    // Without its last instruction, a function has no end.
    let bytes = std::fs::read(&files[0]).unwrap();
    std::fs::write(&files[0], &bytes[..bytes.len() - 4]).unwrap();
    assert!(!validate(&files[0]).status.success());
}

/// Direct3D has no cooperative matrices.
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

/// A real GPU's kernels, so with cooperative matrices where the adapter has them, in prefill and decode.
fn the_validation_layer_reports_nothing_of_a_model() {
    let folder = scratch();
    // The package's own manifest would need its whole folder on the library path.
    let layer = serde_json::json!({ "file_format_version": "1.2.0", "layer": {
        "name": "VK_LAYER_KHRONOS_validation", "type": "GLOBAL", "library_path": tools::validation_layer(),
        "api_version": "1.4.0", "implementation_version": "1", "description": "Khronos's validation layer",
    }});
    std::fs::write(folder.path().join("layer.json"), layer.to_string()).unwrap();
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
        let report = run(options)
            // minke links the system's C++ library, which may be too old for the layer.
            .env("LD_PRELOAD", tools::validation_layer().with_file_name("libstdc++.so.6"))
            .env("VK_LAYER_PATH", folder.path())
            .env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
            .env("VK_LAYER_VALIDATE_SYNC", "1")
            .env("VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "1")
            .env("VK_LAYER_REPORT_FLAGS", "error,warn,info")
            .stdout();
        // The layer says at its start what is on.
        assert!(report.contains("ENABLE_SYNCHRONIZATION_VALIDATION"), "{report}");
        assert!(!report.contains("Validation Error") && !report.contains("Validation Warning"), "{report}");
    }
}

fn on_swiftshader(words: &str) -> Minke {
    minke(words).env("VK_DRIVER_FILES", tools::swiftshader())
}

/// Its largest buffer is as large as the probe of bandwidth would like to be.
fn the_ceilings_are_measured_on_swiftshader() {
    let (_, log) = on_swiftshader("kernel bench gather -m synth:tiny:1").both();
    assert!(log.contains("SwiftShader") && log.contains("GB/s"), "{log}");
}
