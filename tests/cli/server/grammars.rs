//! Constrained decoding, on models that would write anything.

use minke_testing::http::{CHAT, MESSAGES, RESPONSES, Server, asking, dialogue, with};
use minke_testing::{scratch, synth};
use serde_json::{Value, json};

use crate::common::json::{assert_valid, object};
use crate::common::{serve, serve_trained};

fn random_v4(options: &str) -> (Server, tempfile::TempDir) {
    let folder = scratch();
    (serve(&synth(folder.path(), "--layers 0,4"), &format!("--parallel 8 {options}")), folder)
}

/// The schema of an object with one required parameter, `a`.
fn with_parameter(schema: Value) -> Value {
    object(json!({ "a": schema }), &["a"])
}

/// The arguments of every call in every choice, all of which must have finished.
fn valid_calls(server: &Server, schema: &Value, fields: Value) -> Vec<Value> {
    let tool = json!({ "function": { "name": "f", "parameters": schema, "strict": fields["strict"] } });
    let request = asking(
        CHAT,
        "Go",
        json!({ "tools": [tool], "tool_choice": "required", "thinking": false, "max_tokens": 12000 }),
    );
    let reply = server.ask(CHAT, &with(request, fields));
    let calls = reply["choices"].as_array().unwrap().iter().flat_map(|choice| {
        assert!(choice["finish_reason"] == "tool_calls" && choice["message"]["content"] == "", "{choice}");
        choice["message"]["tool_calls"].as_array().unwrap()
    });
    calls.map(|call| assert_valid(schema, &call["function"]["arguments"])).collect()
}

#[test]
fn random_weights_make_200_valid_calls() {
    let (server, _folder) = random_v4("");
    let properties = json!({
        "city": { "type": "string", "maxLength": 10 },
        "days": { "type": "integer", "minimum": 1, "maximum": 14 },
        "flags": { "type": "array", "items": { "enum": ["hot", true] }, "maxItems": 2 },
    });
    let schema = object(properties, &["days", "city"]);
    let calls: Vec<_> = [0, 100]
        .into_iter()
        .flat_map(|seed| valid_calls(&server, &schema, json!({ "n": 100, "seed": seed })))
        .collect();
    let firsts: std::collections::HashSet<_> =
        calls.iter().map(|call| call.as_object().unwrap().keys().next()).collect();
    assert!(
        calls.len() > 200 && firsts.len() == 3,
        "some answers have several calls, and parameters come in any order"
    );
}

#[test]
fn every_kind_of_schema_is_enforced() {
    let (server, _folder) = random_v4("");
    let defined = json!({ "$defs": { "P": object(json!({ "x": { "type": "boolean" } }), &["x"]), "S": { "enum": ["u\"", "v/\n"] } } });
    let wide = Value::Object((0..70).map(|key| (format!("k{key}"), json!({ "const": key }))).collect());
    let schemas = [
        object(json!({}), &[]),
        with_parameter(json!({ "type": "string", "pattern": "^[a-c]{2}/\\d$" })),
        with_parameter(json!({ "type": ["string", "null"], "minLength": 2, "maxLength": 3 })),
        with_parameter(
            json!({ "anyOf": [{ "const": "x" }, { "type": "number", "minimum": 1, "maximum": 2, "multipleOf": 0.5 }] }),
        ),
        with_parameter(json!({ "type": "string", "format": "date" })),
        with(with_parameter(json!({ "$ref": "#/$defs/P" })), defined.clone()),
        with(with_parameter(json!({ "$ref": "#/$defs/S" })), defined.clone()),
        with(json!({ "$ref": "#/$defs/P" }), defined),
        object(json!({ "a": { "const": 1 }, "b": { "$ref": "#/properties/a" } }), &["b"]),
        object(wide, &["k69"]),
    ];
    for schema in &schemas {
        assert_eq!(
            valid_calls(
                &server,
                schema,
                json!({ "n": 4, "seed": 0, "strict": true, "parallel_tool_calls": false })
            )
            .len(),
            4
        );
    }
}

#[test]
fn untidy_schemas_are_enforced_as_far_as_they_can_be() {
    let (server, _folder) = random_v4("");
    // As zod and schemars write them. Only the patterns and the huge bound are let go.
    let flag = json!({ "type": "boolean" });
    let email = json!({ "type": "string", "maxLength": 2, "pattern": "^(?!\\.\\.\\.)" });
    let untidy = [
        with_parameter(object(json!({ "pattern": flag, "email": email }), &["pattern", "email"])),
        with_parameter(json!({ "anyOf": [{ "not": {} }, email, { "type": "null" }] })),
        with_parameter(object(json!({ "id": { "enum": [1], "maximum": u64::MAX } }), &["id"])),
        json!({ "allOf": [{ "properties": { "x": flag }, "required": ["x"] }, { "properties": { "y": flag }, "required": ["y"] }] }),
        json!({ "oneOf": [object(json!({ "x": flag }), &["x"]), object(json!({ "y": flag }), &["y"])] }),
        json!({ "$ref": "#/$defs/A", "$defs": { "A": { "$ref": "#/$defs/B" }, "B": with_parameter(flag) } }),
    ];
    for schema in &untidy {
        assert_eq!(
            valid_calls(&server, schema, json!({ "n": 6, "seed": 0, "parallel_tool_calls": false })).len(),
            6
        );
    }
    let strictly = |schema: Value| {
        asking(CHAT, "Go", json!({ "tools": [{ "name": "f", "parameters": schema, "strict": true }] }))
    };
    server.refuses(CHAT, &strictly(json!({ "dependentRequired": { "a": ["b"] } })), "dependentRequired");

    // A number may be beyond the range of any float.
    let tools = json!([{ "name": "f", "input_schema": with_parameter(json!({ "type": "number" })) }]);
    let biases = [("E", 60), ("9", 59), ("<", 30)].map(|(text, bias)| (server.ids(text)[0], bias));
    let fields = json!({ "tools": tools, "tool_choice": { "name": "f" }, "thinking": false, "logit_bias": biases, "frequency_penalty": 2, "seed": 0 });
    let reply = server.post(MESSAGES, &asking(MESSAGES, "Go", fields)).text();
    assert!(
        reply.contains("\"input\":{\"a\": 99E999") && reply.contains("\"stop_reason\":\"tool_use\""),
        "{reply}"
    );

    // What cannot be compiled at all keeps only its type, unless the tool is strict.
    let schema =
        object(json!({ "a": { "type": "boolean", "$ref": "#/nowhere" }, "b": { "const": 2 } }), &["a", "b"]);
    let request = |strict| {
        let tools = json!([{ "name": "f", "parameters": schema, "strict": strict }]);
        asking(CHAT, "Go", json!({ "tools": tools, "tool_choice": { "name": "f" }, "thinking": false }))
    };
    server.refuses(CHAT, &request(true), "the tool \"f\" cannot be enforced");
    let arguments =
        server.ask(CHAT, &request(false))["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]
            .take();
    assert_valid(
        &object(json!({ "a": { "type": "boolean" }, "b": { "const": 2 } }), &["a", "b"]),
        &arguments,
    );
}

#[test]
fn formats_and_choices_are_enforced_after_the_reasoning() {
    let (server, _folder) = random_v4("--reasoning on --reasoning-budget 6 --seed 1 -n 2000");
    let schema = object(json!({ "ok": { "type": "boolean" } }), &["ok"]);
    let ask = |route, fields| server.ask(route, &asking(route, "Go", fields));
    let format = json!({ "type": "json_schema", "name": "x", "schema": schema });
    // The model would end at once if it could.
    let chat = ask(
        CHAT,
        json!({ "response_format": { "type": "json_schema", "json_schema": format }, "logit_bias": { "1": 100 } }),
    );
    assert_eq!(chat["usage"]["completion_tokens_details"]["reasoning_tokens"], 7);
    assert_valid(&schema, &chat["choices"][0]["message"]["content"]);
    assert_valid(
        &schema,
        &ask(MESSAGES, json!({ "output_config": { "format": format } }))["content"][1]["text"],
    );
    assert_valid(
        &schema,
        &ask(RESPONSES, json!({ "text": { "format": format } }))["output"][1]["content"][0]["text"],
    );

    let biased = |text: &str, bias: Value| json!([[server.ids(text)[0], bias]]);
    let text = |fields| ask(CHAT, fields)["choices"][0]["message"]["content"].take();
    assert_eq!(
        text(json!({ "response_format": { "type": "json_object" }, "logit_bias": biased("}", 100.into()) })),
        "{}"
    );
    assert_eq!(
        text(
            json!({ "response_format": { "type": "regex", "regex": "^7/$" }, "logit_bias": biased("7", false.into()) })
        ),
        "7/"
    );

    let tools = json!([{ "name": "f", "input_schema": schema }, { "name": "g", "input_schema": schema }]);
    for name in ["f", "g"] {
        let message =
            ask(MESSAGES, json!({ "tools": tools, "tool_choice": { "type": "tool", "name": name } }));
        assert!(
            message["content"][1]["name"] == name
                && message["content"][2].is_null()
                && message["stop_reason"] == "tool_use"
        );
    }
    assert_eq!(
        ask(MESSAGES, json!({ "tools": tools, "tool_choice": { "type": "any" } }))["stop_reason"],
        "tool_use"
    );
}

#[test]
fn a_call_that_the_model_begins_is_held_to_its_tool() {
    // The model wants to call a tool, and may not.
    let message = serve_trained("-n 60")
        .ask(CHAT, &with(dialogue("parallel", 1), json!({ "tool_choice": "none" })))["choices"][0]["message"]
        .take();
    assert!(message["tool_calls"].is_null() && !message.to_string().contains("｜DSML｜"), "{message}");

    // The biases make noise stumble into a call, and the reasoning is never closed.
    let (server, _folder) = random_v4("--seed 0 -n 4000");
    let schema = object(json!({ "ok": { "type": "boolean" } }), &["ok"]);
    let [open, mark, close] = server.ids("<｜DSML｜</think>")[..] else { panic!() };
    let fields = json!({ "tools": [{ "name": "f", "parameters": schema }], "logit_bias": [[open, 50], [mark, 100], [close, false]] });
    let choice = server.ask(CHAT, &asking(CHAT, "Go", with(fields, json!({ "parallel_tool_calls": false }))))
        ["choices"][0]
        .take();
    assert!(choice["finish_reason"] == "tool_calls" && choice["message"]["reasoning_content"].is_null());
    assert_valid(&schema, &choice["message"]["tool_calls"][0]["function"]["arguments"]);
}
