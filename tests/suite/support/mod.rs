//! What the tests share.

mod disk;
mod engine;
pub mod hub;
mod program;
pub mod server;
pub mod shaders;
pub mod tools;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use minke_formats::{Bytes, Checkpoint, Metadata};
use minke_gpu::Adapter;
use minke_graph::DeviceKind;

pub use self::disk::{Disk, on_disk};
pub use self::engine::{
    Device, Driver, Outcome, bits, drafting, engine, greedy, random_tokens, scoring, seeing, settings,
};
pub use self::program::{Minke, client, minke, mpirun, program};

#[derive(Clone, Copy)]
pub enum Need {
    Adapter,
    Feature(minke_wgsl::Need),
    Software,
    Import,
    Reference,
    SmolLm2,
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
    LazyLock::new(|| minke("tokenize --offline a").output().status.success());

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

/// One for each thread, since lavapipe compiles one kernel at a time for all devices of an adapter.
pub fn adapter() -> &'static Adapter {
    thread_local!(static OWN: &'static Adapter = Box::leak(pollster::block_on(Adapter::find(None)).unwrap().into()));
    OWN.with(|own| *own)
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

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn fixture(name: &str) -> PathBuf {
    root().join("tests/fixtures").join(name)
}

pub fn copy_fixture(name: &str, folder: &Path) {
    for file in files_under(&fixture(name)) {
        let copy = folder.join(file.strip_prefix(fixture(name)).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// A file of the outside reference data.
pub fn reference(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("MINKE_REFERENCE_DIR").unwrap()).join(name)
}

/// A folder of its own, whose name has a space and an accent, as users' do.
pub fn scratch() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("minke tést ").tempdir().unwrap()
}

/// Writes the tiny synthetic model into a folder. For a recipe of safetensors, the path is a folder too.
pub fn synth(folder: &Path, options: &str) -> PathBuf {
    let path = folder.join("model.gguf");
    minke(&format!("synth {options} --out")).arg(&path).stdout();
    path
}

pub fn read_json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Changes the header of a safetensors file, and pads it so that the data starts so many bytes past a multiple of 16.
pub fn rewrite_header(
    path: &Path,
    skew: usize,
    change: impl FnOnce(&mut serde_json::Map<String, serde_json::Value>),
) {
    let bytes = std::fs::read(path).unwrap();
    let (header, data) = bytes[8..].split_at(u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize);
    let mut header = serde_json::from_slice(header).unwrap();
    change(&mut header);
    let mut header = serde_json::to_vec(&header).unwrap();
    header.resize(header.len().next_multiple_of(16) + 8 + skew, b' ');
    std::fs::write(path, [&(header.len() as u64).to_le_bytes()[..], &header, data].concat()).unwrap();
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn read_safetensors(path: &Path) -> Checkpoint {
    let shard = (String::new(), Bytes::from(std::fs::read(path).unwrap()));
    Checkpoint::from_safetensors("expected", Metadata::default(), &[shard]).unwrap()
}

/// The rows of a two-dimensional float32 array.
pub fn read_npy(path: &Path) -> Vec<Vec<f32>> {
    let bytes = std::fs::read(path).unwrap();
    assert!(bytes.starts_with(b"\x93NUMPY\x01\x00"));
    let (header, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
    let shape = std::str::from_utf8(header)
        .unwrap()
        .strip_prefix("{'descr': '<f4', 'fortran_order': False, 'shape': (");
    let (rows, cols) = shape.unwrap().split_once(')').unwrap().0.split_once(", ").unwrap();
    let (rows, cols): (usize, usize) = (rows.parse().unwrap(), cols.parse().unwrap());
    assert_eq!(data.len(), 4 * rows * cols);
    data.chunks(4 * cols).map(bytemuck::pod_collect_to_vec).collect()
}

/// The largest difference, and infinity for a NaN.
pub fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter()
        .zip(b)
        .map(|(a, b)| if (a - b).is_nan() { f32::INFINITY } else { (a - b).abs() })
        .fold(0.0, f32::max)
}
