//! Embeds the kernels, and expands one into plain WGSL.
//!
//! Start at [`Library`]. Invariant: no device and no compiler; only text goes in and out. The directives are
//! described in `docs/architecture.md`.

mod expand;
mod expression;
mod variant;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

pub use expand::Shader;
pub use variant::{Target, Variant};

/// The names that a kernel is specialised by.
pub type Defines = BTreeMap<String, Define>;

/// The value of a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Define {
    /// Also a `const` in the shader.
    Number(u32),
    /// Only for `${NAME}`.
    Text(String),
}

/// A place in the source files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// Relative to the library.
    pub file: String,
    /// Counted from 1.
    pub line: usize,
}

/// A directive that cannot be followed.
#[derive(Debug, thiserror::Error)]
#[error("{at}: {what}")]
pub struct Error {
    at: Location,
    what: String,
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl Location {
    fn error(&self, what: impl Into<String>) -> Error {
        Error { at: self.clone(), what: what.into() }
    }
}

/// A set of source files. A kernel is `kernels/NAME.wgsl`.
#[derive(Clone, Debug)]
pub struct Library {
    files: BTreeMap<String, Cow<'static, str>>,
}

impl Library {
    /// The files that are built in.
    pub fn embedded() -> Self {
        let files: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/files.rs"));
        Self { files: files.iter().map(|&(path, text)| (path.to_owned(), text.into())).collect() }
    }

    /// Adds or replaces a file.
    pub fn insert(&mut self, path: &str, text: String) {
        self.files.insert(path.to_owned(), text.into());
    }

    /// A file's text.
    pub fn file(&self, path: &str) -> Option<&str> {
        self.files.get(path).map(|text| text.trim_start_matches('\u{feff}'))
    }

    /// Changes whenever a file does.
    pub fn digest(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.files)
    }

    /// The name of every kernel.
    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.files.keys().filter_map(|path| path.strip_prefix("kernels/")?.strip_suffix(".wgsl"))
    }

    /// The variants that a kernel declares, best first.
    pub fn variants(&self, kernel: &str) -> Result<Vec<Variant>, Error> {
        let file = kernel_path(kernel);
        let at = |line| Location { file: file.clone(), line };
        let lines = self.file(&file).ok_or_else(|| at(1).error("no such kernel"))?.lines().zip(1..);
        let declared = lines.filter_map(|(text, line)| Some((text.trim().strip_prefix("#variant ")?, line)));
        declared.map(|(text, line)| Variant::parse(text).map_err(|what| at(line).error(what))).collect()
    }

    /// Expands a variant of a kernel. The variant's defines win over the caller's.
    pub fn expand(&self, kernel: &str, variant: &Variant, defines: &Defines) -> Result<Shader, Error> {
        let defines =
            defines.iter().chain(&variant.defines).map(|(name, value)| (name.clone(), value.clone()));
        expand::expand(self, &kernel_path(kernel), defines.collect())
    }
}

fn kernel_path(kernel: &str) -> String {
    format!("kernels/{kernel}.wgsl")
}
