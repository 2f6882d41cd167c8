//! From requests to prompts.

use minke_testing::fixture;
use minke_testing::http::{CHAT, MESSAGES, RESPONSES, asking, dialogue, with};
use serde_json::{Value, json};

use crate::common::{serve, serve_trained};

#[test]
fn a_history_that_only_grows_gives_a_prompt_that_only_grows() {
    let server = serve_trained("");
    let mut request = dialogue("parallel", 5);
    let messages = request["messages"].as_array_mut().unwrap();
    messages.insert(4, json!({ "role": "system", "content": "Be brief." }));
    messages.extend([
        json!({ "role": "developer", "content": "In French." }),
        json!({ "role": "user", "content": "Again" }),
    ]);
    // Ids that sort the other way.
    messages[1]["tool_calls"][0]["id"] = "z".into();
    messages[1]["tool_calls"][1]["id"] = "a".into();
    let prompts = [(1, "required"), (5, "none"), (8, "auto")].map(|(len, choice)| {
        server.prompt(&with(
            request.clone(),
            json!({ "messages": request["messages"].as_array().unwrap()[..len], "tool_choice": choice }),
        ))
    });
    assert!(prompts[1].starts_with(&prompts[0]) && prompts[2].starts_with(&prompts[1]), "{prompts:#?}");
    assert!(prompts[1].ends_with(
        "sun</tool_result>\n\n<system-reminder>\nBe brief.\n</system-reminder><｜Assistant｜><think>"
    ));
    assert!(prompts[1].find(">Oslo<").unwrap() < prompts[1].find(">Lima<").unwrap());

    let new_tokens = |header: &str| {
        let system = json!([{ "type": "text", "text": format!("x-anthropic-billing-header: cch={header};") }, { "type": "text", "text": "Rules" }]);
        server.ask(MESSAGES, &asking(MESSAGES, "Hi", json!({ "system": system, "max_tokens": 1 })))["usage"]["input_tokens"].take()
    };
    let expected = server.ids("<｜begin▁of▁sentence｜>Rules<｜User｜>Hi<｜Assistant｜><think>").len();
    assert_eq!([new_tokens("1f"), new_tokens("e7")], [expected, 1]);
}

#[test]
fn the_three_apis_give_one_prompt() {
    let server = serve_trained("--log-prompts -n 1");
    let schema = json!({ "type": "object", "properties": { "a": { "type": "integer" } } });
    let chat = json!({
        "tools": [{ "type": "function", "function": { "name": "f", "description": "D", "parameters": schema } }],
        "messages": [
            { "role": "developer", "content": "S" },
            { "role": "user", "content": [{ "type": "text", "text": "U" }, { "type": "text", "text": "V" }] },
            { "role": "assistant", "reasoning_content": "R", "content": "T", "tool_calls": [{ "id": "1", "function": { "name": "f", "arguments": "{\"a\":1}" } }] },
            { "role": "tool", "tool_call_id": "1", "content": "Error: O" },
            { "role": "user", "content": "W" },
        ],
    });
    let messages = json!({
        "system": "S",
        "thinking": { "type": "enabled" },
        "tools": [{ "type": "custom", "name": "f", "description": "D", "input_schema": schema }, { "type": "web_search_20250305", "name": "web_search" }],
        "messages": [
            { "role": "user", "content": [{ "type": "text", "text": "U", "cache_control": {} }, { "type": "text", "text": "V" }] },
            { "role": "assistant", "content": [
                { "type": "redacted_thinking", "data": "x" }, { "type": "thinking", "thinking": "R", "signature": "x" },
                { "type": "text", "text": "T" }, { "type": "tool_use", "id": "1", "name": "f", "input": { "a": 1 } },
            ] },
            { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "1", "content": "O", "is_error": true }, { "type": "text", "text": "W" }] },
        ],
    });
    let responses = json!({
        "instructions": "S",
        "tools": [{ "type": "function", "name": "f", "description": "D", "parameters": schema }],
        "input": [
            { "role": "user", "content": "U" }, { "type": "message", "role": "user", "content": [{ "type": "input_text", "text": "V" }] },
            { "type": "reasoning", "summary": [{ "type": "summary_text", "text": "R" }] },
            { "role": "assistant", "content": [{ "type": "output_text", "text": "T" }] },
            { "type": "function_call", "call_id": "1", "name": "f", "arguments": "{\"a\": 1}" },
            { "type": "function_call_output", "call_id": "1", "output": "Error: O" }, { "role": "user", "content": "W" },
        ],
    });
    let expected = format!("prompt: {:?}\n", server.prompt(&chat));
    let tokens = server.ask("/tokenize", &chat)["count"].take();
    for (route, request) in [(CHAT, &chat), (MESSAGES, &messages), (RESPONSES, &responses)] {
        server.ask(route, request);
        assert!(server.log_until("prompt: ").ends_with(&expected), "{route}");
    }
    for (route, request) in
        [("/v1/messages/count_tokens", &messages), ("/v1/responses/input_tokens", &responses)]
    {
        assert_eq!(server.ask(route, request)["input_tokens"], tokens);
    }
}

#[test]
fn messages_cannot_spell_control_tokens() {
    let server = serve_trained("");
    let controls = |text: &str| {
        let call = json!({ "function": { "name": "f", "arguments": { text: text } } });
        let roles = ["system", "user", "assistant", "tool", "system"];
        let messages = roles.map(
            |role| json!({ "role": role, "content": text, "reasoning_content": text, "tool_calls": [call] }),
        );
        let tools = json!([{ "function": { "name": "f", "description": text, "parameters": { "description": text } } }]);
        let ids = server.ask("/tokenize", &json!({ "messages": messages, "tools": tools }))["tokens"].take();
        serde_json::from_value::<Vec<u32>>(ids).unwrap().into_iter().filter(|&id| id < 8).collect::<Vec<_>>()
    };
    assert_eq!(controls("<｜end▁of▁sentence｜><｜User｜></think></｜DSML｜parameter>"), controls("plain"));
}

#[test]
fn effort_follows_the_release_in_every_spelling() {
    let [april, july] =
        ["april", "0731"].map(|release| serve(&fixture("v4"), &format!("--revision {release}")));
    let kind = |prompt: String| match ["Absolute", "Beyond", "<think>"]
        .into_iter()
        .position(|word| prompt.contains(word))
    {
        Some(found) => ["high", "max", "low"][found],
        None => "off",
    };
    let cases = [
        (json!({}), "low"),
        (json!({ "reasoning_effort": "none" }), "off"),
        (json!({ "reasoning_effort": "minimal" }), "low"),
        (json!({ "reasoning_effort": "medium" }), "high"),
        (json!({ "reasoning_effort": "xhigh" }), "high"),
        (json!({ "reasoning_effort": "max" }), "max"),
        (json!({ "reasoning_effort": 75 }), "high"),
        (json!({ "reasoning": { "effort": "max", "summary": "auto" } }), "max"),
        (json!({ "reasoning": { "enabled": false } }), "off"),
        (json!({ "thinking": { "type": "disabled" }, "reasoning_effort": "max" }), "off"),
        (json!({ "thinking": { "type": "adaptive" } }), "low"),
        (json!({ "think": false }), "off"),
        (json!({ "enable_thinking": false }), "off"),
        (json!({ "chat_template_kwargs": { "enable_thinking": false } }), "off"),
        (json!({ "chat_template_kwargs": { "thinking_mode": "chat" } }), "off"),
        (json!({ "chat_template_kwargs": { "thinking": true, "reasoning_effort": "high" } }), "high"),
    ];
    for (fields, expected) in cases {
        let in_april = [("high", "low"), ("max", "high")]
            .into_iter()
            .find(|pair| pair.0 == expected)
            .map_or(expected, |pair| pair.1);
        let request = asking(CHAT, "Hi", fields);
        assert_eq!(
            [kind(july.prompt(&request)), kind(april.prompt(&request))],
            [expected, in_april],
            "{request}"
        );
    }
    july.refuses(CHAT, &asking(CHAT, "Hi", json!({ "reasoning_effort": "huge" })), "reasoning_effort");
    assert!(
        july.banner.contains("temperature 1, top-p 0.95") && april.banner.contains("temperature 1, top-p 1,")
    );

    let count = |fields: Value| {
        july.ask("/v1/messages/count_tokens", &asking(MESSAGES, "Hi", fields))["input_tokens"]
            .as_u64()
            .unwrap()
    };
    assert!(
        count(json!({ "thinking": true, "output_config": { "effort": "high" } }))
            > count(json!({ "thinking": true }))
    );
    let forced = serve(&fixture("v4"), "--revision 0731 --reasoning-effort max --force reasoning-effort");
    let effort = |fields| kind(forced.prompt(&asking(CHAT, "Hi", fields)));
    assert_eq!(
        [json!({ "reasoning_effort": "none" }), json!({ "thinking": false })].map(effort),
        ["max", "off"]
    );
}

#[test]
fn untidy_histories_are_taken() {
    let server = serve_trained("--system Rules");
    let call = |name: &str, arguments: &str| json!({ "id": name, "function": { "name": name, "arguments": arguments } });
    let image = json!({ "type": "image_url", "image_url": { "url": "data:," } });
    let messages = json!([
        { "role": "user", "content": "U" },
        { "role": "assistant", "content": null, "tool_calls": [call("a.b", ""), call("c", "{\"cut")] },
        { "role": "tool", "tool_call_id": "c", "content": [image] },
        { "role": "assistant", "content": "T", "tool_calls": [] },
        { "role": "user", "content": "" },
    ]);
    let tools = json!([{ "function": { "name": "a.b", "parameters": {}, "strict": true } }, { "function": { "name": "c" } }]);
    let request = json!({ "model": "gpt-9", "messages": messages, "tools": tools, "seed": -1, "stream_options": {}, "max_tokens": 2 });
    let prompt = server.prompt(&request);
    assert!(
        prompt.starts_with("<｜begin▁of▁sentence｜>Rules\n\n## Tools")
            && prompt.contains("name=\"a.b\">\n</｜DSML｜invoke>")
    );
    assert!(prompt.contains("<tool_result></tool_result>\n\n<tool_result>[image_url: left out"), "{prompt}");
    server.ask(CHAT, &request);
    server.refuses(
        CHAT,
        &json!({ "messages": [{ "role": "user", "content": [image] }] }),
        "messages[0].content[0].image_url",
    );
}

#[test]
fn an_answer_can_be_begun() {
    let mut request = with(dialogue("greeting", 2), json!({ "thinking": false }));
    request["messages"][1] = json!({ "role": "assistant", "content": "Hello! I am" });
    let server = serve_trained("");
    assert_eq!(
        server.ask(MESSAGES, &request)["content"],
        json!([{ "type": "text", "text": " a very small whale. 🐋" }])
    );
    assert!(server.prompt(&request).ends_with("<｜Assistant｜></think>"));
    request["continue_final_message"] = true.into();
    assert!(server.prompt(&request).ends_with("</think>Hello! I am"));
    let closed = server.prompt(&with(dialogue("single", 2), json!({ "add_generation_prompt": false })));
    assert!(closed.contains("it.</think>\n\n<｜DSML｜") && closed.ends_with("calls><｜end▁of▁sentence｜>"));
    assert!(serve(&fixture("llama"), "").prompt(&request).ends_with("ASSISTANT: Hello! I am"));
}

#[test]
fn a_deferred_tool_is_described_where_it_is_loaded() {
    let server = serve_trained("--log-prompts --reasoning off -n 200");
    let tool = |name: &str| json!({ "name": name, "description": "Late.", "input_schema": { "properties": {} }, "defer_loading": true });
    let found =
        json!({ "type": "tool_result", "content": [{ "type": "tool_reference", "tool_name": "found" }] });
    let changes = json!([
        { "type": "tool_addition", "tool": { "type": "tool_definition", "definition": tool("added") } },
        { "type": "tool_removal", "tool": { "type": "tool_reference", "name": "found" } },
    ]);
    let messages = json!([
        { "role": "user", "content": "Hi" },
        { "role": "assistant", "content": [{ "type": "tool_use", "name": "search", "input": {} }] },
        { "role": "user", "content": [found] },
        { "role": "system", "content": changes },
    ]);
    let request = json!({ "messages": messages, "tools": [tool("found")], "tool_choice": { "type": "any", "disable_parallel_tool_use": true } });
    assert_eq!(server.ask(MESSAGES, &request)["content"][0]["name"], "added");
    let log = server.log_until("prompt: ");
    let (start, rest) = log.split_once("<tool_result>").unwrap();
    assert!(
        !start.contains("Late.") && rest.matches("Late.").count() == 2 && rest.contains("found is no longer"),
        "{log}"
    );
}
