//! Builds and checks JSON values and schemas.

use serde_json::{Value, json};

pub fn number(json: &Value, key: &str) -> u64 {
    json[key].as_u64().unwrap()
}

/// The schema of an object that has only these properties.
pub fn object(properties: Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// Parses a string that holds JSON, and asserts that the schema admits it.
#[track_caller]
pub fn assert_valid(schema: &Value, text: &Value) -> Value {
    let value = serde_json::from_str(text.as_str().unwrap()).unwrap();
    assert!(jsonschema::is_valid(schema, &value), "{value} against {schema}");
    value
}
