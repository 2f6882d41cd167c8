//! A JSON object whose fields are consumed one by one, so that an error can name a field's path, and unread fields are
//! noticed.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::limits;

/// Where the three APIs have the arguments of an earlier call as an object. `*` is each item of an array.
const ARGUMENTS: [&[&str]; 3] = [
    &["messages", "*", "content", "*", "input"],
    &["messages", "*", "tool_calls", "*", "function", "arguments"],
    &["input", "*", "arguments"],
];

pub(crate) struct Fields {
    /// The object's path in the request, as in `messages[2].`.
    path: String,
    map: Map<String, Value>,
    /// The paths of fields that were unread when their object was dropped, as in `messages[].name`. All objects of a request
    /// share the set.
    unread: Rc<RefCell<BTreeSet<String>>>,
}

impl Drop for Fields {
    fn drop(&mut self) {
        let place = self.path.split(['[', ']']).step_by(2);
        let names = self.remaining().map(|key| format!("{}{key}", Vec::from_iter(place.clone()).join("[]")));
        self.unread.borrow_mut().extend(names);
    }
}

/// What a field can be read as.
pub(crate) trait Field: Sized {
    const WHAT: &str;

    fn read(value: Value) -> Option<Self>;
}

/// A count, or -1 for no limit.
pub(crate) struct Limit(pub Option<usize>);

macro_rules! fields {
    ($($type:ty, $what:literal, $read:expr;)*) => {$(
        impl Field for $type {
            const WHAT: &str = $what;

            fn read(value: Value) -> Option<Self> {
                $read(value)
            }
        }
    )*};
}

fields! {
    Value, "JSON", Some;
    bool, "true or false", |value: Value| value.as_bool();
    f32, "a number", |value: Value| value.as_f64().map(|number| number as f32);
    usize, "a whole number, 0 or more", |value| whole(&value).filter(|&number| number >= 0.0).map(|number| number as usize);
    Limit, "a whole number, or -1 for no limit", |value| {
        whole(&value).filter(|&number| number >= -1.0).map(|number| Limit((number >= 0.0).then_some(number as usize)))
    };
    String, "a string", |value| if let Value::String(text) = value { Some(text) } else { None };
    Vec<Value>, "an array", |value| if let Value::Array(items) = value { Some(items) } else { None };
}

fn whole(value: &Value) -> Option<f64> {
    value.as_f64().filter(|number| number.fract() == 0.0)
}

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self> {
        // UTF-16 without a byte order mark shows in the zero byte next to the opening brace.
        if matches!(body, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..]) {
            return Err(Error::bad(
                "the body is in UTF-16, as Windows PowerShell saves files; send it in UTF-8",
            ));
        }
        let text = str::from_utf8(body).map_err(|error| {
            Error::bad(format!("the body is not UTF-8 at byte {}; convert it to that", error.valid_up_to()))
        })?;
        let body = replace_lone_surrogates(text.strip_prefix('\u{feff}').unwrap_or(text).as_bytes());
        match serde_json::from_slice(&body) {
            Ok(mut request @ Value::Object(_)) => {
                for path in ARGUMENTS {
                    if has_object(&request, path) {
                        keep_as_text(&mut request, serde_json::from_slice(&body).expect("it is JSON"), path);
                    }
                }
                let Value::Object(map) = request else { unreachable!("it has been matched") };
                Ok(Self { path: String::new(), map, unread: Rc::default() })
            }
            Ok(_) => Err(Error::bad("the body is not a JSON object; send one")),
            Err(error) if error.to_string().starts_with("recursion limit") => Err(Error::bad(format!(
                "the body is nested more than {} levels deep; flatten it",
                limits::NESTING
            ))),
            Err(error) => Err(Error::bad(format!("the body is not JSON ({error}); send a JSON object"))),
        }
    }

    /// A 400 about a field. The message is the field's path followed by `complaint`.
    pub fn bad(&self, key: &str, complaint: impl AsRef<str>) -> Error {
        Error::field(self.path_of(key), complaint)
    }

    /// A field's name, from the top of the request.
    pub fn path_of(&self, key: &str) -> String {
        format!("{}{key}", self.path)
    }

    /// An error about a field that is none of its `known` values.
    pub fn unknown(&self, key: &str, found: &str, known: &str) -> Error {
        self.bad(
            key,
            format!("is \"{:.60}\", which is not supported; use {known}", found.escape_debug().to_string()),
        )
    }

    pub fn peek(&self, key: &str) -> &Value {
        self.map.get(key).unwrap_or(&Value::Null)
    }

    /// Removes a field and converts it. Null counts as absent.
    pub fn take<T: Field>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.map.remove(key).filter(|value| !value.is_null());
        let wrong = || self.bad(key, format!("has the wrong type or range; send {}", T::WHAT));
        value.map(|value| T::read(value).ok_or_else(wrong)).transpose()
    }

    /// Takes all of a field's aliases, and returns the first that is present.
    pub fn any<T: Field>(&mut self, keys: &[&str]) -> Result<Option<T>> {
        keys.iter().try_fold(None, |found, key| Ok(found.or(self.take(key)?)))
    }

    pub fn require<T: Field>(&mut self, key: &str) -> Result<T> {
        self.take(key)?.ok_or_else(|| self.bad(key, format!("is missing; send {}", T::WHAT)))
    }

    /// An object, which is empty if it is absent.
    pub fn object(&mut self, key: &str) -> Result<Self> {
        let value = self.take(key)?.unwrap_or(Map::new().into());
        self.inner(key, value)
    }

    /// An array of objects, which is empty if it is absent.
    pub fn objects(&mut self, key: &str) -> Result<Vec<Self>> {
        let items = self.take::<Vec<Value>>(key)?.unwrap_or_default();
        items
            .into_iter()
            .enumerate()
            .map(|(index, item)| self.inner(&format!("{key}[{index}]"), item))
            .collect()
    }

    /// Content: an array of typed parts, or a string, which stands for one part of text.
    pub fn parts(&mut self, key: &str) -> Result<Vec<(String, Self)>> {
        let part = |text: &mut Value| *text = serde_json::json!({ "text": text.take() });
        match self.map.get_mut(key) {
            Some(Value::Array(items)) => {
                for item in items.iter_mut().filter(|item| item.is_string()) {
                    part(item);
                }
            }
            Some(text) if text.is_string() => {
                part(text);
                *text = Value::Array(vec![text.take()]);
            }
            None | Some(Value::Null) => {}
            Some(_) => return Err(self.bad(key, "has the wrong type; send a string, or an array of parts")),
        }
        let typed = |mut part: Self| Ok((part.take("type")?.unwrap_or_else(|| "text".to_owned()), part));
        self.objects(key)?.into_iter().map(typed).collect()
    }

    /// Takes back the unread fields of an inner object, each under its full path.
    pub fn put_back(&mut self, mut inner: Self) {
        for (key, value) in std::mem::take(&mut inner.map) {
            self.map.insert(inner.path_of(&key), value);
        }
    }

    /// Moves the fields of an inner object up into this one, as for Ollama's `options`. Existing fields win.
    pub fn hoist(&mut self, key: &str) -> Result<()> {
        for (key, value) in std::mem::take(&mut self.object(key)?.map) {
            self.map.entry(key).or_insert(value);
        }
        Ok(())
    }

    /// Replaces the object's contents, and keeps its path.
    pub fn replace(&mut self, object: Value) {
        self.map = if let Value::Object(map) = object { map } else { Map::new() };
    }

    /// Drops the remaining fields without a warning, when they are known to be of no use to the model.
    pub fn discard(&mut self) {
        self.map.clear();
    }

    /// The fields that were left in the inner objects so far, each once.
    pub fn unread_within(&self) -> BTreeSet<String> {
        self.unread.take()
    }

    /// The names of the fields that have not been taken.
    pub fn remaining(&self) -> impl Iterator<Item = &str> {
        self.map.iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| key.as_str())
    }

    fn inner(&self, key: &str, value: Value) -> Result<Self> {
        let Value::Object(map) = value else {
            return Err(self.bad(key, "has the wrong type; send an object"));
        };
        Ok(Self { path: format!("{}{key}.", self.path), map, unread: self.unread.clone() })
    }
}

fn has_object(value: &Value, path: &[&str]) -> bool {
    match path.split_first() {
        None => value.is_object(),
        Some((&"*", rest)) => {
            value.as_array().is_some_and(|items| items.iter().any(|item| has_object(item, rest)))
        }
        Some((key, rest)) => has_object(&value[key], rest),
    }
}

/// Replaces each object at a path by its text in `raw`, since a `Value` has rounded its long numbers.
fn keep_as_text(value: &mut Value, raw: &RawValue, path: &[&str]) {
    match (path.split_first(), value) {
        (None, object @ Value::Object(_)) => *object = raw.get().into(),
        (Some((&"*", rest)), Value::Array(items)) => {
            for (item, raw) in
                items.iter_mut().zip(serde_json::from_str::<Vec<_>>(raw.get()).unwrap_or_default())
            {
                keep_as_text(item, raw, rest);
            }
        }
        (Some((key, rest)), Value::Object(map)) => {
            let raws: HashMap<String, &RawValue> = serde_json::from_str(raw.get()).unwrap_or_default();
            if let Some((inner, raw)) = map.get_mut(*key).zip(raws.get(*key)) {
                keep_as_text(inner, raw, rest);
            }
        }
        _ => {}
    }
}

/// Replaces each unpaired surrogate escape by U+FFFD. A JavaScript client that shortens a string can cut a surrogate pair in
/// two, and would then send the half with every later request.
fn replace_lone_surrogates(body: &[u8]) -> Cow<'_, [u8]> {
    let unit = |at: usize| {
        let digits = body.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut repaired = Cow::Borrowed(body);
    let mut at = 0;
    while let Some(found) = body.get(at..).and_then(|rest| rest.iter().position(|&byte| byte == b'\\')) {
        at += found;
        match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 6,
            (Some(0xd800..0xe000), _) => repaired.to_mut()[at..at + 6].copy_from_slice(b"\\ufffd"),
            _ => {}
        }
        at += 2;
    }
    repaired
}

#[cfg(test)]
mod tests {
    #[test]
    fn half_a_surrogate_pair_is_replaced() {
        let body = br#"{"a": "\ud83d\udc0b \ud83d \\ud83d \udc0b\ud83d"}"#;
        assert_eq!(super::Fields::parse(body).unwrap().peek("a"), "🐋 \u{fffd} \\ud83d \u{fffd}\u{fffd}");
    }
}
