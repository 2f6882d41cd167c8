//! A user's folder of WGSL files, as an overlay on the built-in ones.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use minke_wgsl::Library;
use serde::{Deserialize, Serialize};

/// Path components that are read: the folder's files, and those of its direct subfolders.
const MAX_DEPTH: usize = 2;

/// The files that differ from the built-in ones, by their paths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sources(BTreeMap<String, String>);

impl Sources {
    /// Reads a folder. Editors' hidden and backup files are skipped, and CRLF counts as LF.
    pub fn read(folder: &Path) -> Result<Self, String> {
        let built_in = Library::embedded();
        let mut files = BTreeMap::new();
        let mut pending = vec![String::new()];
        while let Some(inner) = pending.pop() {
            let place = folder.join(&inner);
            let entries =
                place.read_dir().map_err(|cause| format!("cannot read {}: {cause}", place.display()))?;
            for name in entries
                .flatten()
                .filter_map(|entry| entry.file_name().into_string().ok())
                .filter(|name| !name.starts_with(['.', '#']))
            {
                let path = format!("{inner}{name}");
                let file = place.join(&name);
                if file.is_dir() && path.split('/').count() < MAX_DEPTH {
                    pending.push(path + "/");
                } else if name.ends_with(".wgsl") && file.is_file() {
                    let text = minke_formats::read_text(&file)
                        .map_err(|error| error.to_string())?
                        .replace("\r\n", "\n");
                    if built_in.file(&path) != Some(&text) {
                        files.insert(path, text);
                    }
                }
            }
        }
        Ok(Self(files))
    }

    /// Whether no file differs from the built-in ones.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The built-in library, with these files added or replacing those of the same path.
    pub fn library(&self) -> Library {
        let mut library = Library::embedded();
        for (path, text) in &self.0 {
            library.insert(path, text.clone());
        }
        library
    }

    /// Fails if a file could have no effect, as when it is misnamed, or if its header is wrong.
    pub fn check(&self) -> Result<(), String> {
        let library = self.library();
        let built_in = Library::embedded();
        let mut reached = BTreeSet::new();
        for kernel in built_in.kernels() {
            let variants = library.variants(kernel).map_err(|error| error.to_string())?;
            for (place, variant) in variants.iter().enumerate() {
                if variants[place + 1..].iter().any(|other| other.name == variant.name) {
                    return Err(format!(
                        "{}: {kernel} already has a variant named {}",
                        variant.file, variant.name
                    ));
                }
                reached.extend(library.reach(&variant.file).into_iter().map(str::to_owned));
            }
        }
        let stray = self.0.keys().find(|path| !reached.contains(*path) && built_in.file(path).is_none());
        match stray {
            Some(path) => Err(format!(
                "{path}: nothing includes it, and it has no line `#variant NAME of=KERNEL` with a known kernel"
            )),
            None => Ok(()),
        }
    }

    /// Whether `file`, or any file that it may include, differs between `self` and `other`.
    pub fn differ_under(&self, other: &Self, file: &str) -> bool {
        self.library().reach(file).into_iter().any(|path| self.0.get(path) != other.0.get(path))
    }
}
