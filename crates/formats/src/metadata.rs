use serde_json::{Map, Value};

use crate::{Error, Result};

/// The keys of a GGUF header or of a JSON file, read with errors that name key and file.
#[derive(Clone, Debug, Default)]
pub struct Metadata {
    file: String,
    keys: Map<String, Value>,
}

impl Metadata {
    pub(crate) fn new(file: &str, keys: Map<String, Value>) -> Self {
        Self { file: file.to_owned(), keys }
    }

    /// Parses a JSON object. `file` names it in errors.
    pub fn from_json(file: &str, text: &str) -> Result<Self> {
        let keys =
            serde_json::from_str(text).map_err(|cause| Error::Json { file: file.to_owned(), cause })?;
        Ok(Self::new(file, keys))
    }

    /// The value under a key, or under a dotted path into nested objects. Null counts as absent.
    pub fn raw(&self, key: &str) -> Option<&Value> {
        let nested = || {
            let mut path = key.split('.');
            path.next().and_then(|first| path.try_fold(self.keys.get(first)?, |value, name| value.get(name)))
        };
        self.keys.get(key).or_else(nested).filter(|value| !value.is_null())
    }

    /// Every top-level key, with its value.
    pub fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.keys.iter()
    }

    /// A value that may be absent.
    pub fn optional<'a, T: FromMetadata<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        self.raw(key).map(|value| T::read(value).ok_or_else(|| self.bad(key, T::expected()))).transpose()
    }

    /// A value that must be there.
    pub fn get<'a, T: FromMetadata<'a>>(&'a self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| Error::MissingKey { file: self.file.clone(), key: key.to_owned() })
    }

    /// An error about a key's value: `expected` continues "must be …".
    pub fn bad(&self, key: &str, expected: impl Into<String>) -> Error {
        let mut found = self.raw(key).map_or("absent".to_owned(), Value::to_string);
        if let Some((cut, _)) = found.char_indices().nth(60) {
            found.replace_range(cut.., "…");
        }
        Error::BadKey { file: self.file.clone(), key: key.to_owned(), found, expected: expected.into() }
    }
}

/// A type that [`Metadata`] can be read as.
pub trait FromMetadata<'a>: Sized {
    /// `None` if the value is of another type.
    fn read(value: &'a Value) -> Option<Self>;
    /// Describes the type for an error message, continuing "must be …".
    fn expected() -> String;
}

macro_rules! from_metadata {
    ($($type:ty, $expected:literal, $read:expr;)*) => {$(
        impl<'a> FromMetadata<'a> for $type {
            fn read(value: &'a Value) -> Option<Self> {
                $read(value)
            }
            fn expected() -> String {
                $expected.to_owned()
            }
        }
    )*};
}

from_metadata! {
    bool, "true or false", Value::as_bool;
    &'a str, "a string", Value::as_str;
    f32, "a number", |value: &Value| value.as_f64().map(|n| n as f32).filter(|n| n.is_finite());
    // ds4 stores a length as a float.
    u64, "a whole number", |value: &Value| value.as_u64().or(value.as_f64().map(|n| n as u64).filter(|&n| *value == n as f64));
    u32, "a whole number below 2^32", |value| u64::read(value)?.try_into().ok();
    usize, "a whole number below 2^32", |value| u32::read(value).map(|n| n as usize);
}

/// A lone value reads as a list of one: files spell `eos_token_id` and per-layer keys both ways.
impl<'a, T: FromMetadata<'a>> FromMetadata<'a> for Vec<T> {
    fn read(value: &'a Value) -> Option<Self> {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(T::read).collect()
    }

    fn expected() -> String {
        format!("a list, each item {}", T::expected())
    }
}
