//! The strings that a JSON schema admits, as a terminal's expression. DSML writes them bare, so `%json` cannot.

use llguidance::regex_to_lark;
use serde_json::Value;

use super::literal;
use super::schema::referent;

pub(super) const ANY: &str = "/(?s:.*)/";
/// Schemas that are looked at for one parameter. References may form a circle.
const MAX_VISITS: usize = 512;
const MAX_BYTES: usize = 4 << 20;

/// `None` if there are none, or if it must be `exact` and cannot.
pub(super) fn admitted(schema: &Value, exact: bool) -> Option<String> {
    Walk { root: schema, exact, visits: 0, bytes: 0 }.strings(schema)
}

/// Whether a regular expression starts with `^`, what is between its anchors, and whether it ends in `$`.
pub(super) fn unanchored(regex: &str) -> (bool, &str, bool) {
    let start = regex.strip_prefix('^');
    let rest = start.unwrap_or(regex);
    let end = rest
        .strip_suffix('$')
        .filter(|before| (before.len() - before.trim_end_matches('\\').len()).is_multiple_of(2));
    (start.is_some(), end.unwrap_or(rest), end.is_some())
}

struct Walk<'a> {
    root: &'a Value,
    exact: bool,
    visits: usize,
    bytes: usize,
}

impl Walk<'_> {
    fn strings(&mut self, schema: &Value) -> Option<String> {
        self.visits += 1;
        let typed = match &schema["type"] {
            Value::Array(types) => types.contains(&"string".into()),
            other => other.is_null() || other == "string",
        };
        let beyond = ["format", "not", "if", "oneOf"].iter().any(|keyword| schema.get(keyword).is_some());
        if !typed
            || *schema == false
            || schema["not"].as_object().is_some_and(|any| any.is_empty())
            || (self.exact && beyond)
            || self.visits > MAX_VISITS
            || self.bytes > MAX_BYTES
        {
            return None;
        }

        let (least, most) = (schema["minLength"].as_u64().unwrap_or(0), schema["maxLength"].as_u64());
        let mut all =
            vec![format!("/(?s:.{{{least},{}}})/", most.map_or(String::new(), |most| most.to_string()))];
        if let Some((start, pattern, end)) = schema["pattern"].as_str().map(unanchored) {
            let open = |anchored| if anchored { "" } else { "(?s:.*)" };
            all.push(format!("/{}(?:{}){}/", open(start), regex_to_lark(pattern, "dw"), open(end)));
        }
        let listed = schema["enum"].as_array().map(Vec::as_slice);
        for values in listed.into_iter().chain(schema.get("const").map(std::slice::from_ref)) {
            all.push(either(values.iter().filter_map(Value::as_str).map(literal))?);
        }
        self.bytes += all.iter().map(String::len).sum::<usize>();
        for options in ["anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array()) {
            all.push(either(options.iter().filter_map(|option| self.strings(option)))?);
        }
        for part in schema["allOf"].as_array().into_iter().flatten().chain(referent(schema, self.root)) {
            all.push(self.strings(part)?);
        }
        Some(format!("({})", all.join(" & ")))
    }
}

fn either(options: impl Iterator<Item = String>) -> Option<String> {
    Some(Vec::from_iter(options))
        .filter(|options| !options.is_empty())
        .map(|options| format!("({})", options.join(" | ")))
}
