//! What a test may need of the machine (an adapter, SmolLM2, reference data, tools), and how to find it.

pub mod tools;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use minke_gpu::Adapter;
use minke_graph::DeviceKind;
use minke_testing::{Minke, program, root};

use crate::common::{minke, with_words};

/// The smallest trained model, which `scripts/test` downloads.
pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// A trained mixture of experts, and the default model. Only the longer checks use it.
pub const GRANITE: &str = "ibm-granite/granite-3.1-1b-a400m-instruct";

/// Something without which a test is reported as ignored.
#[derive(Clone, Copy)]
pub enum Need {
    Adapter,
    Feature(minke_wgsl::Need),
    Software,
    Import,
    Reference,
    SmolLm2,
    Granite,
    Chromium,
    Clients,
    Browser,
    Examples,
    Mpi,
    Clang,
    Dxc,
    SpirvVal,
    ValidationLayer,
    SwiftShader,
}

static ADAPTER: LazyLock<Option<Adapter>> = LazyLock::new(|| pollster::block_on(Adapter::find(None)).ok());
static HAS_SMOLLM2: LazyLock<bool> =
    LazyLock::new(|| minke(&format!("tokenize -m {SMOLLM2} --offline a")).output().status.success());
static HAS_GRANITE: LazyLock<bool> =
    LazyLock::new(|| minke(&format!("tokenize -m {GRANITE} --offline a")).output().status.success());

static CHROMIUM: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| on_path("chromium").or_else(|| on_path("google-chrome")));

fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name).with_extension(std::env::consts::EXE_EXTENSION))
        .find(|path| path.is_file())
}

impl Need {
    pub fn is_met(self) -> bool {
        match self {
            Self::Adapter => ADAPTER.is_some(),
            Self::Feature(need) => ADAPTER.as_ref().is_some_and(|adapter| adapter.features().contains(&need)),
            Self::Software => ADAPTER.as_ref().is_some_and(|adapter| adapter.kind() == DeviceKind::Software),
            Self::Import => ADAPTER.as_ref().is_some_and(can_import),
            Self::Reference => std::env::var_os("MINKE_REFERENCE_DIR").is_some(),
            Self::SmolLm2 => *HAS_SMOLLM2,
            Self::Granite => *HAS_GRANITE,
            Self::Chromium => CHROMIUM.is_some(),
            Self::Clients => root().join("target/clients/requirements.txt").exists(),
            Self::Browser => browser_page().join("index.html").exists(),
            Self::Examples => example("stream").exists(),
            Self::Mpi => cfg!(feature = "mpi") && on_path("mpirun").is_some(),
            Self::Clang => tools::clang().is_some(),
            Self::Dxc => tools::dxc().exists(),
            Self::SpirvVal => tools::spirv_val().exists(),
            Self::ValidationLayer => tools::validation_layer().exists(),
            Self::SwiftShader => tools::swiftshader().exists(),
        }
    }

    pub fn what(self) -> &'static str {
        match self {
            Self::Adapter => "an adapter",
            Self::Feature(minke_wgsl::Need::Matrices) => "cooperative matrices of 8 by 8",
            Self::Feature(minke_wgsl::Need::Matrices16) => "cooperative matrices of 16 by 16",
            Self::Feature(minke_wgsl::Need::F16) => "f16",
            Self::Feature(minke_wgsl::Need::Subgroups) => "subgroups",
            Self::Software => "a software adapter",
            Self::Import => "an adapter that imports memory",
            Self::Reference => "MINKE_REFERENCE_DIR",
            Self::SmolLm2 => "SmolLM2 in the cache",
            Self::Granite => "Granite in the cache",
            Self::Chromium => "chromium on PATH",
            Self::Clients => "the Python clients that scripts/test installs",
            Self::Browser => "scripts/test --browser",
            Self::Examples => "the examples, which scripts/test builds",
            Self::Mpi => "Open MPI and scripts/test --mpi",
            Self::Clang => "clang 17 or later with its sanitizers, on Linux for x86-64",
            Self::Dxc => "DXC, from scripts/test --compilers",
            Self::SpirvVal => "spirv-val, from scripts/test --compilers",
            Self::ValidationLayer => "Vulkan's validation layer, from scripts/test --compilers",
            Self::SwiftShader => "the SwiftShader of Debian's chromium",
        }
    }
}

fn can_import(adapter: &Adapter) -> bool {
    pollster::block_on(minke_gpu::Gpu::open(adapter, Default::default())).is_ok_and(|gpu| gpu.can_import())
}

/// Where a model lies in the Hugging Face cache.
pub fn cached_model(repo: &str) -> PathBuf {
    minke("pull --offline").arg(repo).stdout().trim_end().into()
}

pub fn chromium() -> &'static Path {
    CHROMIUM.as_ref().unwrap()
}

/// Where `scripts/test --browser` builds the example.
pub fn browser_page() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("browser")
}

pub fn example(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_BIN_EXE_minke")).with_file_name("examples");
    folder.join(name).with_extension(std::env::consts::EXE_EXTENSION)
}

/// Runs `minke` as two MPI ranks on this machine. They talk over loopback TCP, as two machines would over a network.
pub fn mpirun(words: &str) -> Minke {
    let mut command = Command::new("mpirun");
    let network = "--mca btl self,tcp --mca btl_tcp_if_include 127.0.0.0/8";
    let options = format!("-n 2 --allow-run-as-root --oversubscribe --bind-to none {network}");
    command.args(options.split(' ')).arg(env!("CARGO_BIN_EXE_minke"));
    with_words(command, words)
}

/// Runs a Python script of `tests/clients`, in the virtual environment that `scripts/test` makes.
pub fn client(script: &str) -> Minke {
    let python = if cfg!(windows) { "target/clients/Scripts/python" } else { "target/clients/bin/python" };
    let script = root().join("tests/clients").join(script);
    program(root().join(python)).arg(script).env("NO_PROXY", "127.0.0.1").env("PYTHONUTF8", "1")
}
