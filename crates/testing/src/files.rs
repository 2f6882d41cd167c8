//! Fixtures, scratch folders, and readers for the files that tests compare.

use std::path::{Path, PathBuf};

use minke_formats::{Bytes, Checkpoint, Metadata};
use npyz::{NpyFile, Order};

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// A file or folder in `tests/fixtures`.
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

/// A file of the reference data in `MINKE_REFERENCE_DIR`.
pub fn reference(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("MINKE_REFERENCE_DIR").unwrap()).join(name)
}

/// A new temporary folder. Its name has a space and an accent, as users' folders do.
pub fn scratch() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("minke tést ").tempdir().unwrap()
}

pub fn read_json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Changes the header of a safetensors file, and pads it so that the data starts `skew` bytes past a multiple of 16.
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

/// The rows of a two-dimensional float32 array in a NumPy file.
pub fn read_npy(path: &Path) -> Vec<Vec<f32>> {
    let mut rest = &std::fs::read(path).unwrap()[..];
    let file = NpyFile::new(&mut rest).unwrap();
    let &[_, cols] = file.shape() else { panic!("{} has the shape {:?}", path.display(), file.shape()) };
    assert_eq!(file.order(), Order::C);
    let values: Vec<f32> = file.into_vec().unwrap();
    assert!(rest.is_empty(), "{} has bytes after its array", path.display());
    values.chunks(cols as usize).map(Vec::from).collect()
}
