//! Embeds the kernels, and expands one into plain WGSL.
//!
//! Start at [`Library`]. Invariant: no device and no compiler; only text goes in and out. The directives are
//! described in `docs/kernels.md`.

mod expand;
mod expression;
mod variant;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

pub use expand::{SHMEM, Shader};
pub use variant::{Need, Pin, Target, Variant};

/// The preprocessor definitions that a kernel is specialised by.
pub type Defines = BTreeMap<String, Define>;

/// The value of a preprocessor definition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Define {
    /// A number, which also becomes a `const` in the shader.
    Number(u32),
    /// Text, which only `${NAME}` can insert.
    Text(String),
}

/// A place in the source files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The file's path within the library.
    pub file: String,
    /// The line number, counted from 1.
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

/// A set of source files. A kernel is `kernels/NAME.wgsl`, and any file may declare further variants of it.
#[derive(Clone, Debug)]
pub struct Library {
    files: BTreeMap<String, Cow<'static, str>>,
}

impl Default for Library {
    fn default() -> Self {
        Self::embedded()
    }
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

    /// The path of every file.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// A hash of all files, which changes whenever one of them does.
    pub fn digest(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.files)
    }

    /// The name of every kernel.
    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.paths().filter_map(|path| path.strip_prefix("kernels/")?.strip_suffix(".wgsl"))
    }

    /// The variants that a file declares.
    fn declared_in(&self, file: &str) -> Result<Vec<Variant>, Error> {
        let lines = self.file(file).unwrap_or_default().lines().zip(1..);
        let declared = lines.filter_map(|(text, line)| Some((text.trim().strip_prefix("#variant ")?, line)));
        let parse = |(text, line)| {
            Variant::parse(text, file).map_err(|what| Location { file: file.to_owned(), line }.error(what))
        };
        declared.map(parse).collect()
    }

    /// A kernel's variants, best first: those in other files, then its own.
    pub fn variants(&self, kernel: &str) -> Result<Vec<Variant>, Error> {
        let kernel_file = format!("kernels/{kernel}.wgsl");
        let mut variants = Vec::new();
        for file in self.paths().filter(|&path| path != kernel_file) {
            variants.extend(
                self.declared_in(file)?.into_iter().filter(|variant| variant.of.as_deref() == Some(kernel)),
            );
        }
        Ok([variants, self.declared_in(&kernel_file)?].concat())
    }

    /// A file and all that it may include, under any defines.
    pub fn reach<'a>(&'a self, file: &'a str) -> BTreeSet<&'a str> {
        let mut reached = BTreeSet::new();
        let mut pending = vec![file];
        while let Some(file) = pending.pop() {
            let lines = self.file(file).filter(|_| reached.insert(file)).unwrap_or_default().lines();
            for named in
                lines.filter_map(|line| Some(line.trim().strip_prefix("#include ")?.trim().trim_matches('"')))
            {
                let start = named.split("${").next().unwrap_or(named);
                pending.extend(self.paths().filter(|path| path.starts_with(start)));
            }
        }
        reached
    }

    /// Expands a variant. Its defines win over the caller's.
    pub fn expand(&self, variant: &Variant, defines: &Defines) -> Result<Shader, Error> {
        let defines =
            defines.iter().chain(&variant.defines).map(|(name, value)| (name.clone(), value.clone()));
        expand::expand(self, &variant.file, defines.collect())
    }
}
