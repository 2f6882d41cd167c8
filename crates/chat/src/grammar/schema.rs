//! JSON schemas, taken apart and simplified.

use serde_json::{Map, Value, json};

/// Schemas that are looked at to find a tool's parameters. References may form a circle.
const MAX_VISITS: usize = 256;
const MAX_SHAPES: usize = 64;
/// The formats that llguidance knows. Any other is only a note.
const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// What the top of a tool's schema may have for a [`Shape`] to be exact.
const PLAIN: &str = "type properties required additionalProperties $defs definitions $schema $id $comment title description default examples";

/// One set of parameters that a tool takes.
#[derive(Clone, Default)]
pub(super) struct Shape<'a> {
    /// Of two with one name, the later counts.
    pub properties: Vec<(&'a str, &'a Value)>,
    pub required: Vec<&'a str>,
    /// The schema of parameters that have other names, if it is stated.
    pub others: Option<&'a Value>,
    pub is_declared: bool,
    /// A keyword that the shape does not follow to the letter.
    pub inexact: Option<&'a str>,
}

/// One for each branch of the unions at the top of a tool's schema.
pub(super) fn shapes(root: &Value) -> Vec<Shape<'_>> {
    narrowed(vec![Shape::default()], root, root, &mut 0)
}

fn narrowed<'a>(
    mut shapes: Vec<Shape<'a>>,
    schema: &'a Value,
    root: &'a Value,
    visits: &mut usize,
) -> Vec<Shape<'a>> {
    *visits += 1;
    let target = referent(schema, root).filter(|_| *visits < MAX_VISITS);
    let is_alias = target.is_some()
        && ["properties", "additionalProperties"].iter().all(|key| schema.get(key).is_none());
    let mut keywords = schema.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    let inexact =
        keywords.find(|&key| !(PLAIN.split(' ').any(|plain| plain == key) || (is_alias && key == "$ref")));
    for shape in &mut shapes {
        shape.properties.extend(
            schema["properties"].as_object().into_iter().flatten().map(|(key, own)| (key.as_str(), own)),
        );
        shape.required.extend(list(schema, "required").filter_map(Value::as_str));
        shape.others = schema.get("additionalProperties").or(shape.others);
        shape.is_declared |= schema.get("properties").is_some();
        shape.inexact = shape.inexact.or(inexact);
    }
    if *visits >= MAX_VISITS {
        return shapes;
    }
    for part in list(schema, "allOf").chain(target) {
        shapes = narrowed(shapes, part, root, visits);
    }
    for options in ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()) {
        if (1..=MAX_SHAPES).contains(&(options.len() * shapes.len())) {
            shapes =
                options.iter().flat_map(|option| narrowed(shapes.clone(), option, root, visits)).collect();
        }
    }
    shapes
}

fn list<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = &'a Value> {
    schema[keyword].as_array().into_iter().flatten()
}

/// What a schema's `$ref` leads to.
pub(super) fn referent<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

/// Changes a schema, and then each schema within it.
fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Map<String, Value>)) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|inner| visit(inner, change)),
        Value::Object(map) => {
            change(map);
            for (keyword, value) in map {
                match (keyword.as_str(), value) {
                    ("const" | "enum" | "default" | "examples", _) => {}
                    ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                        named.values_mut().for_each(|inner| visit(inner, change))
                    }
                    (_, inner) => visit(inner, change),
                }
            }
        }
        _ => {}
    }
}

/// A part of `root` as a schema of its own, with a copy of all that it refers to.
pub(super) fn self_contained(part: &Value, root: &Value) -> Value {
    let (mut pointers, mut copies) = (Map::new(), Vec::new());
    let mut pending = std::collections::VecDeque::from([part]);
    while let Some(mut copy) = pending.pop_front().cloned() {
        visit(&mut copy, &mut |map| {
            map.retain(|key, _| {
                !matches!(key.as_str(), "$schema" | "$id" | "$defs" | "definitions" | "description")
            });
            let Some(Value::String(pointer)) = map.get_mut("$ref") else { return };
            let Some(target) = pointer.strip_prefix('#').and_then(|pointer| root.pointer(pointer)) else {
                return;
            };
            let next = pointers.len();
            let number =
                pointers.entry(pointer.clone()).or_insert_with(|| (pending.push_back(target), next.into()).1);
            *pointer = format!("#/$defs/{number}");
        });
        copies.push(copy);
    }
    let mut whole = copies.remove(0);
    // What a client gives as a schema may be an array.
    if !copies.is_empty() && whole.is_object() {
        whole["$defs"] = Value::Object((0..).map(|number: usize| number.to_string()).zip(copies).collect());
    }
    whole
}

pub(super) fn without_unknown_formats(mut schema: Value) -> Value {
    visit(&mut schema, &mut |map| {
        map.retain(|key, value| key != "format" || FORMATS.iter().any(|known| value == known))
    });
    schema
}

/// Without what llguidance most often cannot compile: zod's look-ahead and `not`, and the bounds of Rust's number types.
pub(super) fn simplified(mut schema: Value) -> Value {
    visit(&mut schema, &mut |map| {
        map.retain(|key, value| match key.as_str() {
            "pattern" | "patternProperties" | "multipleOf" | "not" => false,
            _ => key == "const" || value.as_f64().is_none_or(|bound| bound.abs() < 1e15),
        });
        if let Some(Value::Array(options)) = map.get_mut("anyOf") {
            options.retain(|option| option["not"] != json!({}));
        }
    });
    schema
}

/// Any value of a schema's type, or of all types if it states none.
pub(super) fn type_only(schema: &Value) -> Value {
    let all = ["string", "number", "integer", "boolean", "null", "array", "object"];
    let stated = |own: &&str| {
        list(schema, "anyOf")
            .chain([schema])
            .any(|part| part["type"] == *own || list(part, "type").any(|one| one == own))
    };
    match Vec::from_iter(all.into_iter().filter(stated))[..] {
        [] | ["null"] => json!({}),
        [one] => json!({ "type": one }),
        ref several => json!({ "type": several }),
    }
}
