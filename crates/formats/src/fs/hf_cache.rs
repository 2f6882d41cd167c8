//! The Hugging Face cache, where a repository's folder has `blobs/HASH`, `refs/main`, and links to the blobs under
//! `snapshots/COMMIT/`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::visible_entries;

/// The longest chain of symbolic links that is followed.
const MAX_LINKS: usize = 16;

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

/// Whether a folder is laid out as a repository of the cache. A folder called `snapshots` or `blobs` does not make it one.
fn is_repository(folder: &Path) -> bool {
    let has = |inner: &str| folder.join(inner).is_dir();
    let is_named =
        || folder.canonicalize().is_ok_and(|path| path.file_name().is_some_and(names_a_repository));
    has("snapshots") && (is_named() || (has("blobs") && has("refs")))
}

fn names_a_repository(name: &OsStr) -> bool {
    name.to_string_lossy().starts_with("models--")
}

/// Whether a canonical path is that of a file in the Hugging Face cache or in Ollama's store, which other names lead to.
pub fn is_downloaded_blob(file: &Path) -> bool {
    let store = folder_of(folder_of(file));
    folder_of(file).ends_with("blobs") && (is_repository(store) || store.join("manifests").is_dir())
}

/// The folder under `snapshots/` that a repository's folder stands for: that of `main`, or the only one.
pub(super) fn snapshot_of(repository: &Path) -> Option<PathBuf> {
    let snapshots =
        visible_entries(&repository.join("snapshots")).ok().filter(|_| is_repository(repository))?;
    let main = std::fs::read_to_string(repository.join("refs/main")).unwrap_or_default();
    snapshots
        .iter()
        .find(|snapshot| snapshots.len() == 1 || snapshot.file_name() == Some(main.trim().as_ref()))
        .cloned()
}

/// Every name of a file: its path, each path in its chain of symbolic links, and, if the chain ends at a blob of the
/// cache, the links to that blob under `snapshots/`.
pub(super) fn names_of(file: &Path) -> Vec<PathBuf> {
    let follow = |link: &PathBuf| Some(folder_of(link).join(link.read_link().ok()?));
    let mut names: Vec<_> = std::iter::successors(Some(file.to_owned()), follow).take(MAX_LINKS).collect();
    if let Ok(blob) = file.canonicalize()
        && is_downloaded_blob(&blob)
    {
        let inside = |folders: &[PathBuf]| {
            Vec::from_iter(folders.iter().flat_map(|folder| visible_entries(folder).unwrap_or_default()))
        };
        let top = inside(&inside(&[folder_of(&blob).with_file_name("snapshots")]));
        names.extend(
            [inside(&top), top]
                .concat()
                .into_iter()
                .filter(|link| link.canonicalize().is_ok_and(|target| target == blob)),
        );
    }
    names
}

/// A path's last name and that of any repository above it, however the path was typed.
pub(super) fn title_of(path: &Path) -> String {
    let whole =
        if path.is_dir() { path.canonicalize() } else { std::path::absolute(path) }.unwrap_or_default();
    let names =
        whole.iter().rev().enumerate().filter(|(depth, name)| *depth == 0 || names_a_repository(name));
    Vec::from_iter(names.map(|(_, name)| name.to_string_lossy())).join(" ")
}
