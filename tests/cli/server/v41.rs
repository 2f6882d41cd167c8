//! V4.1's prompts and calls.

use minke_testing::http::{CHAT, RESPONSES, asking, with};
use minke_testing::{scratch, synth};
use serde_json::{Value, json};

use crate::common::serve;

fn tool(name: &str) -> Value {
    let parameters =
        json!({ "type": "object", "properties": { "city": { "enum": ["Oslo"] } }, "required": ["city"] });
    json!({ "type": "function", "function": { "name": name, "parameters": parameters } })
}

#[test]
fn a_namespace_has_its_spelling() {
    let folder = scratch();
    let server = serve(&synth(folder.path(), "--preset v41-tiny"), "--log-prompts");
    let tools = json!([{ "type": "namespace", "name": "maps", "tools": [tool("f")["function"]] }]);
    let choice = json!({ "type": "function", "namespace": "maps", "name": "f" });
    let fields = json!({ "tools": tools, "tool_choice": choice, "thinking": false });
    let call = server.ask(RESPONSES, &asking(RESPONSES, "Hi", fields))["output"][0].take();
    assert!(call["namespace"] == "maps" && call["name"] == "f", "{call}");
    assert!(server.log_until("prompt:").contains("maps::f"));
}

#[test]
fn effort_is_a_number() {
    let folder = scratch();
    let server = serve(&synth(folder.path(), "--preset v41-tiny"), "");
    for (effort, number) in [(Value::Null, 75), (json!("low"), 50), (json!("max"), 100), (json!(7), 7)] {
        let prompt = server.prompt(&asking(CHAT, "100", json!({ "reasoning_effort": effort })));
        assert!(prompt.contains(&format!("<｜System｜>Reasoning Effort: {number} (range 1-100")), "{prompt}");
        assert!(prompt.ends_with("reasoning)\n\n<｜User｜>100<｜Assistant｜><think>"), "{prompt}");
    }
}

#[test]
fn tools_are_explained_where_they_first_appear() {
    let folder = scratch();
    let server = serve(&synth(folder.path(), "--preset v41-tiny"), "");
    let [system, user] = ["system", "user"].map(|role| json!({ "role": role, "content": "A" }));
    let offer = |name| json!({ "role": "system", "content": "B", "tools": [tool(name)] });
    server.refuses(CHAT, &json!({ "messages": [offer("f")], "tools": [tool("f")] }), "tools");
    for (thinking, format) in [(false, "text"), (true, "text"), (false, "json_object")] {
        let prompt = |messages: &[&Value], tools: Value| {
            let request = json!({ "messages": messages, "tools": tools, "thinking": thinking });
            server.prompt(&with(
                request,
                json!({ "add_generation_prompt": false, "response_format": { "type": format } }),
            ))
        };
        let at_the_start = prompt(&[&json!({ "role": "system", "content": "B" })], json!([tool("f")]));
        assert_eq!(prompt(&[&offer("f")], json!([])), at_the_start);
        let explained = &at_the_start[at_the_start.find("\n\n## Tools").unwrap()..];
        let explained = explained.split("\n\n## Response").next().unwrap();
        for first in [&system, &user] {
            let found = prompt(&[first, &offer("f"), &offer("g")], json!([]));
            let expected = format!(
                "{}<｜System｜>B{explained}<｜System｜>B\n\n### Updated",
                prompt(&[first], json!([]))
            );
            assert!(found.starts_with(&expected), "{found}");
        }
    }
}

/// The weights are random, so only the grammar makes the call. The parser takes no other spelling than the model's.
#[test]
fn a_call_has_its_spelling() {
    let folder = scratch();
    let server = serve(&synth(folder.path(), "--preset v41-tiny"), "");
    let fields = json!({ "tool_choice": "required", "parallel_tool_calls": false, "thinking": false });
    let messages = json!([{ "role": "system", "content": "", "tools": [tool("f")] }, { "role": "user", "content": "Hi" }]);
    let choice = server.ask(CHAT, &with(fields, json!({ "messages": messages })))["choices"][0].take();
    assert_eq!(
        choice["message"]["tool_calls"][0]["function"],
        json!({ "name": "f", "arguments": "{\"city\": \"Oslo\"}" })
    );
}
