//! The files that publishers put beside a model: towers, drafters and importance matrices. Only their names tell.

use std::path::{Path, PathBuf};

use super::{display, links, visible};
use crate::{Checkpoint, Container};

impl Checkpoint {
    /// The vision towers that publishers put beside a GGUF, or beside the folders of its quants.
    pub fn vision_encoders_nearby(&self) -> Vec<PathBuf> {
        self.nearby()
            .flat_map(|folder| visible(&folder).unwrap_or_default())
            .filter(|file| is_tower(file))
            .collect()
    }

    /// The drafters there.
    pub fn drafters_nearby(&self) -> Vec<PathBuf> {
        self.nearby().flat_map(|folder| drafters_in(&folder)).collect()
    }

    fn nearby(&self) -> impl Iterator<Item = PathBuf> {
        let own = self
            .files()
            .first()
            .filter(|_| self.container() == Container::Gguf)
            .map(|file| links::folder_of(file));
        own.into_iter().flat_map(|own| [own.to_owned(), own.join("..")])
    }
}

pub(super) fn is_tower(file: &Path) -> bool {
    file.file_name().map(display).is_some_and(|name| name.contains("mmproj") && name.ends_with(".gguf"))
}

/// Whether a path is an importance matrix's. A model that was made with one may end in the word.
pub fn names_an_imatrix(path: &str) -> bool {
    Path::new(path).file_name().is_some_and(|name| display(name).starts_with("imatrix"))
}

/// Whether a name has a word that publishers mark drafters with.
pub fn names_a_drafter(name: &str) -> bool {
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    words.any(|word| ["dspark", "mtp"].iter().any(|kind| word.eq_ignore_ascii_case(kind)))
}

/// A folder's GGUFs that are named as drafters are, and those in a folder of such a name inside it.
pub fn drafters_in(folder: &Path) -> Vec<PathBuf> {
    let named = visible(folder).unwrap_or_default().into_iter().filter(|path| is_drafter(path));
    let files = named.flat_map(|path| visible(&path).unwrap_or_else(|_| vec![path]));
    files.filter(|file| file.extension().is_some_and(|extension| extension == "gguf")).collect()
}

pub(super) fn is_drafter(path: &Path) -> bool {
    path.file_name().is_some_and(|name| names_a_drafter(&display(name)))
}
