//! The `tojson` filter of `transformers`, which is Python's `json.dumps`.

use std::fmt::Write;

use minijinja::value::{Kwargs, Rest, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::sentinels::{LITERAL, is_sentinel};

/// Above the 127 levels that a request's JSON may have.
const MAX_DEPTH: usize = 200;
const MAX_INDENT: usize = 64;
/// MiniJinja charges this much output as one instruction.
const BYTES_PER_FUEL: usize = 64;

struct Writer<'a> {
    state: &'a State<'a, 'a>,
    json: String,
    ensure_ascii: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
}

pub(super) fn tojson(
    state: &State,
    value: &Value,
    positional: Rest<Value>,
    keywords: Kwargs,
) -> Result<String, Error> {
    let argument = |name, position: usize| {
        let given = keywords.get::<Option<Value>>(name)?.or(positional.get(position).cloned());
        Ok::<_, Error>(given.filter(|value| !value.is_none()))
    };
    let indent = argument("indent", 1)?.map(|indent| match indent.as_str() {
        Some(text) => text.to_owned(),
        None => " ".repeat(indent.as_usize().unwrap_or(0).min(MAX_INDENT)),
    });
    let (item_separator, key_separator) = match argument("separators", 2)? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let mut writer = Writer {
        state,
        json: String::new(),
        ensure_ascii: argument("ensure_ascii", 0)?.is_some_and(|flag| flag.is_true()),
        indent,
        item_separator,
        key_separator,
        sort_keys: argument("sort_keys", 3)?.is_some_and(|flag| flag.is_true()),
    };
    keywords.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.json)
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let invalid = |cause: String| Err(Error::new(ErrorKind::InvalidOperation, cause));
        if depth > MAX_DEPTH {
            return invalid(format!("tojson takes at most {MAX_DEPTH} levels"));
        }
        let text_bytes = value.as_str().map_or(0, str::len);
        self.state.consume_fuel((1 + text_bytes / BYTES_PER_FUEL) as u64)?;
        match value.kind() {
            ValueKind::None => self.json += "null",
            ValueKind::Bool => self.json += if value.is_true() { "true" } else { "false" },
            ValueKind::Number => self.json += &python_text(value),
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.container(value, depth)?,
            kind => return invalid(format!("tojson cannot write a value that is {kind}")),
        }
        Ok(())
    }

    fn container(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let is_object = value.kind() == ValueKind::Map;
        let mut items = Vec::from_iter(value.try_iter()?);
        if is_object && self.sort_keys {
            items.sort();
        }
        self.json.push(if is_object { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.json += &self.item_separator;
            }
            self.new_line(depth + 1)?;
            if is_object {
                self.string(&item.to_string());
                self.json += &self.key_separator;
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth)?;
        }
        self.json.push(if is_object { '}' } else { ']' });
        Ok(())
    }

    /// Starts a line if there is an indent, and charges for the white space and separators around an item.
    fn new_line(&mut self, depth: usize) -> Result<(), Error> {
        let indent_bytes = self.indent.as_ref().map_or(0, |indent| indent.len() * depth);
        let bytes = indent_bytes + self.item_separator.len() + self.key_separator.len();
        self.state.consume_fuel((bytes / BYTES_PER_FUEL) as u64)?;
        if let Some(indent) = &self.indent {
            self.json.push('\n');
            self.json += &indent.repeat(depth);
        }
        Ok(())
    }

    fn string(&mut self, text: &str) {
        let quoted = serde_json::Value::from(text).to_string();
        let mut chars = quoted.chars().peekable();
        while let Some(c) = chars.next() {
            // A sentinel stays as it is, unless it is part of a user's text.
            let is_escaped =
                self.ensure_ascii && c > '~' && (!is_sentinel(c) || chars.next_if_eq(&LITERAL).is_some());
            if !is_escaped {
                self.json.push(c);
                continue;
            }
            for unit in c.encode_utf16(&mut [0; 2]) {
                write!(self.json, "\\u{unit:04x}").expect("a string takes any text");
            }
        }
    }
}

/// A value as Python's `str` writes it. That differs from MiniJinja only in the exponents of large and small floats.
pub(super) fn python_text(value: &Value) -> String {
    let float = f64::try_from(value.clone()).ok().filter(|_| value.is_number() && !value.is_integer());
    // Rust's `Debug` and Python switch to an exponent at the same sizes.
    let shortest = float.map(|float| format!("{float:?}"));
    let parts = shortest.as_deref().and_then(|shortest| shortest.split_once('e'));
    match parts.and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        Some((mantissa, exponent)) => format!("{mantissa}e{exponent:+03}"),
        None => value.to_string(),
    }
}
