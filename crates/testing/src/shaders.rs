//! A folder for `--shaders`.

use std::path::Path;

use minke_wgsl::Library;

use crate::{Minke, scratch};

/// Every weight of a mat-vec passes through this line of this file.
pub const DOT: (&str, &str) = ("lib/product_dots.wgsl", "return sums.x + sums.y + sums.z + sums.w;");
/// [`DOT`]'s sum in another order. Brackets alone would not do: drivers move them.
pub const REORDERED: &str = "return fma(a[0].x, b[0].x, dot(a[0].yzw, b[0].yzw) + dot(a[1], b[1]) + dot(a[2], b[2]) + dot(a[3], b[3]));";
/// [`DOT`]'s sum without one of its terms.
pub const WRONG: &str = "return (sums.x + sums.y) + sums.z;";

pub struct Shaders(tempfile::TempDir);

impl Default for Shaders {
    fn default() -> Self {
        Self::new()
    }
}

impl Shaders {
    pub fn new() -> Self {
        Self(scratch())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Saves a file as an editor on Windows would: under another name first, with a byte order mark and CRLF.
    pub fn save(&self, file: &str, text: &str) {
        let path = self.path().join(file);
        let draft = self.path().join(".draft.wgsl");
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&draft, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        std::fs::rename(draft, path).unwrap();
    }

    /// Saves a built-in file with one change.
    pub fn edit(&self, (file, old): (&str, &str), new: &str) {
        self.save(file, &edited(file, old, new));
    }

    pub fn with(&self, command: Minke) -> Minke {
        command.arg("--shaders").arg(self.path())
    }
}

/// The text of a built-in file, with `old` replaced by `new`.
pub fn edited(file: &str, old: &str, new: &str) -> String {
    let text = Library::embedded().file(file).unwrap().to_owned();
    assert!(text.contains(old), "{file} has no {old}");
    text.replace(old, new)
}

/// The built-in kernels with some changes, each a file, a text in it and what replaces that.
pub fn library_with(edits: &[(&str, &str, &str)]) -> Library {
    let mut library = Library::embedded();
    for (file, old, new) in edits {
        let text = library.file(file).unwrap();
        assert!(text.contains(old), "{file} has no {old}");
        library.insert(file, text.replace(old, new));
    }
    library
}
