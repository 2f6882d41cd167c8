//! Where the outside compilers and validators are, if they are installed.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use minke_msl::Clang;

pub fn clang() -> Option<Arc<Clang>> {
    static CLANG: LazyLock<Option<Arc<Clang>>> =
        LazyLock::new(|| Clang::find(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("msl")).map(Arc::new));
    CLANG.clone()
}

/// A file that `scripts/gpu-tools` installs.
fn installed(path: &str) -> PathBuf {
    let default = || std::env::home_dir().unwrap_or_default().join(".cache");
    std::env::var_os("XDG_CACHE_HOME").map_or_else(default, PathBuf::from).join("minke").join(path)
}

pub fn dxc() -> PathBuf {
    installed("dxc/libdxcompiler.so")
}

pub fn spirv_val() -> PathBuf {
    installed("vulkan-tools/bin/spirv-val")
}

pub fn validation_layer() -> PathBuf {
    installed("vulkan-tools/lib/libVkLayer_khronos_validation.so")
}

/// SwiftShader's Vulkan driver manifest.
pub fn swiftshader() -> PathBuf {
    "/usr/lib/chromium/vk_swiftshader_icd.json".into()
}
