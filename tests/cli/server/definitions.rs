//! Corners of the three APIs, as the types in their makers' SDKs define them.

use minke_testing::http::{CHAT, MESSAGES, RESPONSES, asking, with};
use serde_json::{Value, json};

use crate::common::serve_trained;

#[test]
fn all_that_is_meant_for_the_model_reaches_it() {
    let server = serve_trained("");
    let count = |blocks: Value| {
        let request = json!({ "messages": [{ "role": "user", "content": blocks }] });
        server.ask("/v1/messages/count_tokens", &request)["input_tokens"].as_u64().unwrap()
    };
    let result = |content: Value, status: &str| {
        count(json!([{ "type": "tool_result", "content": content, "status": status }]))
    };
    let plain = json!([{ "type": "text", "text": "Whales\n\nthe sea\n\nThey sing." }]);
    let song = json!([{ "type": "text", "text": "They sing." }]);
    for block in [
        json!({ "type": "search_result", "title": "Whales", "source": "the sea", "content": song }),
        json!({ "type": "document", "title": "Whales", "context": "the sea", "source": { "type": "content", "content": song } }),
    ] {
        assert_eq!(count(json!([block])), count(plain.clone()));
        assert_eq!(result(json!([block]), "completed"), result(plain.clone(), "completed"));
    }
    assert!(result(plain.clone(), "failed") > result(plain, "completed"));

    let format = json!({ "type": "json_schema", "json_schema": { "description": "A whale.", "schema": { "type": "object" } } });
    let messages = json!([{ "role": "user", "content": "Hi" }, { "role": "assistant", "refusal": "I cannot." }, { "role": "user", "content": "Do" }]);
    let prompt = server.prompt(&json!({ "messages": messages, "response_format": format }));
    assert!(prompt.contains("A whale.") && prompt.contains("I cannot."), "{prompt}");
    let thinking = |kind: &str| server.prompt(&asking(CHAT, "Hi", json!({ "thinking": { "type": kind } })));
    assert_eq!(thinking("between_tools"), thinking("disabled"));
}

#[test]
fn items_may_offer_tools() {
    let tools =
        json!([{ "type": "namespace", "name": "box", "tools": [{ "type": "custom", "name": "shell" }] }]);
    let offer = json!({ "type": "additional_tools", "role": "developer", "tools": tools });
    let allowed =
        json!([{ "type": "custom", "namespace": "box", "name": "shell" }, { "type": "web_search" }]);
    let request = json!({
        "input": [offer, offer, { "role": "user", "content": "Where are we?" }],
        "tool_choice": { "type": "allowed_tools", "mode": "required", "tools": allowed },
        "reasoning": { "effort": "none" },
        "parallel_tool_calls": false,
        "max_output_tokens": 60,
        "temperature": 0,
    });
    let events = serve_trained("").stream(RESPONSES, &request).text();
    let added = events
        .lines()
        .filter_map(|line| line.strip_prefix("data: "))
        .find(|data| data.contains("custom_tool_call"));
    let event: Value = serde_json::from_str(added.unwrap_or_else(|| panic!("{events}"))).unwrap();
    assert_eq!([&event["item"]["namespace"], &event["item"]["name"]], ["box", "shell"]);
}

/// Settings are compared by the lengths of their prompts.
#[test]
fn items_may_change_the_settings() {
    let server = serve_trained("");
    let function =
        |name: &str, about: &str| json!({ "type": "function", "name": name, "description": about });
    let dive = function("dive", "Dives.");
    let sing = function("sing", "Sings a song that carries far.");
    let pod = json!({ "type": "namespace", "name": "pod", "tools": [function("call", "")] });
    let request = |fields: Value, updates: Value| {
        let update = |change: &Value| with(json!({ "type": "configuration_update" }), change.clone());
        let updates = updates.as_array().unwrap().iter().map(update);
        let input = Value::from_iter(updates.chain([json!({ "role": "user", "content": "Hi" })]));
        with(json!({ "input": input, "reasoning": { "effort": "low" }, "tools": [dive, pod] }), fields)
    };
    let count = |request| server.ask("/v1/responses/input_tokens", &request)["input_tokens"].take();

    let effort = |effort: &str| json!({ "reasoning": { "effort": effort } });
    let text = json!({ "text": { "format": { "type": "json_schema", "schema": { "type": "object" } } } });
    let tools = |tools: Value| json!({ "tools": tools });
    let diving = json!({ "type": "function", "name": "dive" });
    let deeper = function("dive", "Dives very deep.");
    let cases = [
        (json!([effort("none"), effort("max"), {}]), effort("max")),
        (json!([text, {}]), text.clone()),
        (json!([tools(json!({ "add": [{ "definition": sing }] }))]), tools(json!([dive, pod, sing]))),
        (json!([tools(json!({ "add": [{ "definition": deeper }] }))]), tools(json!([deeper, pod]))),
        (json!([tools(json!({ "remove": [diving, { "type": "web_search" }] }))]), tools(json!([pod]))),
        (json!([tools(json!({ "remove": [{ "type": "namespace", "name": "pod" }] }))]), tools(json!([dive]))),
        (json!([tools(json!({ "replace": [] }))]), tools(json!([]))),
        (json!([tools(json!({ "replace": [{ "reference": diving }] }))]), tools(json!([dive]))),
    ];
    let unchanged = count(request(json!({}), json!([])));
    for (updates, fields) in cases {
        let expected = count(request(fields, json!([])));
        assert!(expected != unchanged && count(request(json!({}), updates.clone())) == expected, "{updates}");
    }

    let unknown = tools(json!({ "add": [{ "reference": { "type": "function", "name": "fly" } }] }));
    for (update, field) in
        [(effort("vast"), "`input[0].reasoning.effort`"), (unknown, "`input[0].tools.add[0].reference.name`")]
    {
        server.refuses(RESPONSES, &request(json!({}), json!([update])), field);
    }
}

#[test]
fn a_loose_tool_may_have_any_schema() {
    let parameters = json!({ "properties": { "a": [{ "$ref": "#/$defs/b" }] }, "$defs": { "b": {} } });
    let fields = json!({ "tools": [{ "name": "f", "parameters": parameters }], "max_tokens": 1 });
    serve_trained("").ask(CHAT, &asking(CHAT, "Hi", fields));
}

#[test]
fn replies_have_what_is_required() {
    let server = serve_trained("-c 64");
    let endless = asking(MESSAGES, "Hi", json!({ "ignore_eos": true, "loop_guard": false }));
    assert_eq!(server.ask(MESSAGES, &endless)["stop_reason"], "model_context_window_exceeded");
    assert!(
        server.stream(MESSAGES, &endless).text().contains(r#""stop_reason":"model_context_window_exceeded""#)
    );

    let format = json!({ "type": "json_schema", "json_schema": { "name": "any" } });
    let reply = server.ask(
        CHAT,
        &asking(CHAT, "Hi", json!({ "max_tokens": 1, "logprobs": true, "response_format": format })),
    );
    assert_eq!(reply["choices"][0]["message"].get("refusal"), Some(&Value::Null));

    let request = asking(CHAT, "Hi", json!({ "max_tokens": 4, "logprobs": true, "ignore_eos": true }));
    let logprobs = server.stream(CHAT, &request).map(|chunk| chunk["choices"][0]["logprobs"].clone());
    let logprobs = Vec::from_iter(logprobs.filter(Value::is_object));
    let is_whole = |entry: &Value| entry.get("refusal").is_some() && entry.get("content").is_some();
    assert!(!logprobs.is_empty() && logprobs.iter().all(is_whole), "{logprobs:?}");
}
