//! The files that publishers put beside a model: vision encoders (mmproj), drafters and importance matrices. They are
//! recognised by name alone.

use std::path::{Path, PathBuf};

use super::{display, hf_cache, visible_entries};
use crate::{Checkpoint, Container};

impl Checkpoint {
    /// The vision encoders that publishers put beside a GGUF, or beside the folders of its quants.
    pub fn vision_encoders_nearby(&self) -> Vec<PathBuf> {
        self.nearby_folders()
            .flat_map(|folder| visible_entries(&folder).unwrap_or_default())
            .filter(|file| is_vision_encoder(file))
            .collect()
    }

    /// The drafters that publishers put beside a GGUF, or beside the folders of its quants.
    pub fn drafters_nearby(&self) -> Vec<PathBuf> {
        self.nearby_folders().flat_map(|folder| drafters_in(&folder)).collect()
    }

    /// A GGUF's folder and the parent of that. A safetensors checkpoint has none.
    fn nearby_folders(&self) -> impl Iterator<Item = PathBuf> {
        let folder = self
            .files()
            .first()
            .filter(|_| self.container() == Container::Gguf)
            .map(|file| hf_cache::folder_of(file));
        folder.into_iter().flat_map(|folder| [folder.to_owned(), folder.join("..")])
    }
}

pub(super) fn is_vision_encoder(file: &Path) -> bool {
    file.file_name().map(display).is_some_and(|name| name.contains("mmproj") && name.ends_with(".gguf"))
}

/// Whether a file's name starts with `imatrix`. A model that was quantized with an importance matrix may have the word
/// at its end.
pub fn names_an_imatrix(path: &str) -> bool {
    Path::new(path).file_name().is_some_and(|name| display(name).starts_with("imatrix"))
}

/// Whether a name has a word that publishers mark drafters with.
pub fn names_a_drafter(name: &str) -> bool {
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    words.any(|word| ["dspark", "mtp"].iter().any(|kind| word.eq_ignore_ascii_case(kind)))
}

/// The GGUFs in `folder` that have a drafter's name, and all GGUFs in its subfolders that have one.
pub fn drafters_in(folder: &Path) -> Vec<PathBuf> {
    let named = visible_entries(folder).unwrap_or_default().into_iter().filter(|path| is_drafter(path));
    let files = named.flat_map(|path| visible_entries(&path).unwrap_or_else(|_| vec![path]));
    files.filter(|file| file.extension().is_some_and(|extension| extension == "gguf")).collect()
}

pub(super) fn is_drafter(path: &Path) -> bool {
    path.file_name().is_some_and(|name| names_a_drafter(&display(name)))
}
