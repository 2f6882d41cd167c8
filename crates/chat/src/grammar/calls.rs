//! A block of DSML in which each call fits its tool's schema.

use serde_json::{Map, Value, json};

use super::{json_rule, strings};
use crate::dsml::{CLOSER, OPENER, VALUE_END};
use crate::{Error, Result, Tool};

/// The bits in a rule's parameter. A tool with more parameters takes them in the order of its schema.
const MAX_UNORDERED: usize = 64;

/// Compiles a source, or says why not.
type Check<'a> = &'a dyn Fn(&str) -> Result<(), String>;

/// The rule `calls` and those under it. A parameter that fails `check` may have any value, unless its tool is strict.
pub(super) fn rules(tools: &[&Tool], single: bool, check: Check) -> Result<String> {
    if tools.is_empty() {
        return Ok(String::new());
    }
    let (start, end) = (literal(format!("{OPENER}tool_calls>\n")), literal(format!("{CLOSER}tool_calls>")));
    let names = Vec::from_iter((0..tools.len()).map(|index| format!("t{index}"))).join(" | ");
    let mut rules =
        format!("calls: /\\n\\n?/? {start} call{} {end}\ncall: {names}\n", if single { "" } else { "+" });
    for (index, tool) in tools.iter().enumerate() {
        rules += &tool_rules(&format!("t{index}"), tool, check)?;
    }
    Ok(rules)
}

fn tool_rules(id: &str, tool: &Tool, check: Check) -> Result<String> {
    let (root, any, none) = (&tool.parameters, json!({}), Map::new());
    let refused =
        |cause: String| Error::Grammar { what: format!("the schema of the tool {:?}", tool.name), cause };
    let schema = strings::referent(root, root).unwrap_or(root);
    let combined =
        ["anyOf", "oneOf", "allOf", "not", "if", "patternProperties", "minProperties", "maxProperties"];
    let combined = combined.into_iter().find(|&keyword| schema.get(keyword).is_some());
    if let Some(keyword) = combined.filter(|_| tool.strict) {
        return Err(refused(format!("it is strict, and has {keyword} at its top")));
    }

    // Required parameters come first, so that they are the low bits.
    let declared = schema["properties"].as_object().unwrap_or(&none);
    let mut keys: Vec<&str> =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    keys.sort_by_cached_key(|&key| (declared.keys().position(|own| own == key), key));
    keys.dedup();
    let required = keys.len();
    keys.extend(Vec::from_iter(declared.keys().map(String::as_str).filter(|key| !keys.contains(key))));
    if let Some(key) = keys.iter().find(|key| key.contains(['"', '\n'])) {
        return Err(refused(format!("DSML cannot spell the name {key:?}")));
    }

    let parameter = |own: &str, name: &str, schema: &Value| {
        let rules = parameter_rules(own, name, schema, tool);
        match check(&format!("start: {own}\n{rules}")) {
            Ok(()) => Ok(rules),
            Err(cause) if tool.strict => Err(refused(cause)),
            Err(_) => Ok(parameter_rules(own, name, &json!({ "type": plain_type(schema) }), tool)),
        }
    };
    let mut rules = String::new();
    for (bit, &key) in keys.iter().enumerate() {
        rules += &parameter(&format!("{id}p{bit}"), &literal(key), declared.get(key).unwrap_or(&any))?;
    }
    // Other names are allowed only where the schema asks for them, or names none.
    let others = match schema.get("additionalProperties") {
        Some(Value::Bool(false)) => None,
        None => (combined.is_some() || schema.get("properties").is_none()).then_some(&any),
        stated => stated,
    };
    if let Some(others) = others {
        let taken: String = keys.iter().map(|&key| format!(" & ~{}", literal(key))).collect();
        rules += &parameter(&format!("{id}x"), &format!("(/[^\"\\n]{{1,256}}/{taken})"), others)?;
    }

    let (start, end) =
        (literal(format!("{OPENER}invoke name=\"{}\">\n", tool.name)), literal(format!("{CLOSER}invoke>\n")));
    // Some templates write a blank line in a call without arguments.
    let blank = if required == 0 { " | \"\\n\"" } else { "" };
    let others = if others.is_some() { format!(" {id}x*") } else { String::new() };
    let order = if keys.is_empty() || keys.len() > MAX_UNORDERED {
        let each = (0..keys.len()).map(|bit| format!(" {id}p{bit}{}", if bit < required { "" } else { "?" }));
        format!("\"\"{}", each.collect::<String>())
    } else {
        let done = if required == 0 { String::new() } else { format!(" %if is_ones([0:{required}])") };
        let each =
            (0..keys.len()).map(|bit| format!("\n  | {id}p{bit} {id}a::set_bit({bit}) %if bit_clear({bit})"));
        rules += &format!("{id}a::_: \"\"{done}{}\n", each.collect::<String>());
        format!("{id}a::0x0")
    };
    Ok(format!("{id}: {start} ({order}{others}{blank}) {end}\n{rules}"))
}

/// A string is written as it is, and any other value as JSON. `name` is a terminal's expression.
fn parameter_rules(id: &str, name: &str, schema: &Value, tool: &Tool) -> String {
    let (upper, end) = (id.to_uppercase(), literal(VALUE_END));
    let tag = |string: bool| {
        format!(
            "{} {name} {}",
            literal(format!("{OPENER}parameter name=\"")),
            literal(format!("\" string=\"{string}\">"))
        )
    };
    let (mut forms, mut rules) = (Vec::new(), String::new());
    let text = strings::admitted(schema, &tool.parameters, tool.strict);
    if let Some(text) = &text {
        forms.push(format!("{upper}S {upper}V"));
        let without_end = format!("~({all} {end} {all})", all = strings::ANY);
        rules += &format!("{upper}S: {}\n{upper}V: ({text} & {without_end}) {end}\n", tag(true));
    }
    if text.is_none() || schema["type"] != "string" {
        forms.push(format!("{upper}J {id}j {end}"));
        let value = json_rule(self_contained(schema, &tool.parameters), tool.strict);
        rules += &format!("{upper}J: {}\n{id}j: {value}\n", tag(false));
    }
    format!("{id}: ({}) \"\\n\"\n{rules}", forms.join(" | "))
}

/// A part of `root` as a schema of its own, whose references lead into a copy of `root`.
fn self_contained(part: &Value, root: &Value) -> Value {
    fn redirect(value: &mut Value) -> bool {
        let mut found = false;
        if let Some(Value::String(target)) = value.get_mut("$ref")
            && let Some(pointer) = target.strip_prefix('#')
        {
            (*target, found) = (format!("#/$defs/tool{pointer}"), true);
        }
        match value {
            Value::Object(map) => map.values_mut().for_each(|inner| found |= redirect(inner)),
            Value::Array(items) => items.iter_mut().for_each(|inner| found |= redirect(inner)),
            _ => {}
        }
        found
    }
    let mut part = part.clone();
    if redirect(&mut part) {
        let mut root = root.clone();
        root.as_object_mut()
            .into_iter()
            .for_each(|root| root.retain(|key, _| key != "$schema" && key != "$id"));
        redirect(&mut root);
        part = json!({ "allOf": [part], "$defs": { "tool": root } });
    }
    part
}

/// The schema's type if it is one of JSON's, and otherwise all of them.
fn plain_type(schema: &Value) -> Value {
    let types = ["string", "number", "integer", "boolean", "null", "array", "object"];
    types.into_iter().find(|&own| schema["type"] == own).map_or(json!(types), Value::from)
}

pub(super) fn literal(text: impl Into<String>) -> String {
    Value::String(text.into()).to_string()
}
