//! The Hugging Face cache, where a repository's folder has `blobs/HASH`, `refs/main`, and links to the blobs under
//! `snapshots/COMMIT/`.

use std::path::{Path, PathBuf};

use super::visible;

/// More links in a row than anyone makes.
const MAX_LINKS: usize = 16;

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

/// The snapshot that a repository's folder stands for: that of `main`, or the only one.
pub(super) fn snapshot_of(repository: &Path) -> Option<PathBuf> {
    let snapshots = visible(&repository.join("snapshots")).ok()?;
    let main = std::fs::read_to_string(repository.join("refs/main")).unwrap_or_default();
    snapshots
        .iter()
        .find(|snapshot| snapshots.len() == 1 || snapshot.file_name() == Some(main.trim().as_ref()))
        .cloned()
}

/// A file's path, each path that its links lead through, and if they end at a blob, the snapshots' links to that.
pub(super) fn names_of(file: &Path) -> Vec<PathBuf> {
    let follow = |link: &PathBuf| Some(folder_of(link).join(link.read_link().ok()?));
    let mut names: Vec<_> = std::iter::successors(Some(file.to_owned()), follow).take(MAX_LINKS).collect();
    if let Ok(blob) = file.canonicalize()
        && folder_of(&blob).ends_with("blobs")
    {
        let inside = |folders: &[PathBuf]| {
            Vec::from_iter(folders.iter().flat_map(|folder| visible(folder).unwrap_or_default()))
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
    let names = whole.iter().rev().map(|name| name.to_string_lossy()).enumerate();
    Vec::from_iter(
        names.filter(|(depth, name)| *depth == 0 || name.starts_with("models--")).map(|(_, name)| name),
    )
    .join(" ")
}
