//! What agents rely on: calls that arrive whole, and histories that cost only what is new.

use minke_testing::http::{CHAT, MESSAGES, RESPONSES, Server, asking, dialogue, with};
use minke_testing::{fixture, scratch, synth};
use serde_json::{Value, json};

use crate::common::{minke, serve, serve_trained};

fn count(reply: &Value, key: &str) -> u64 {
    reply["timings"][key].as_u64().unwrap()
}

/// Prompt and answer.
fn total(reply: &Value) -> u64 {
    count(reply, "cache_n") + count(reply, "prompt_n") + count(reply, "predicted_n")
}

fn extended(mut request: Value, messages: impl IntoIterator<Item = Value>) -> Value {
    request["messages"].as_array_mut().unwrap().extend(messages);
    request
}

#[test]
fn arguments_are_typed_streamed_and_byte_exact() {
    let server = serve_trained("");
    let request = dialogue("single", 1);
    let scripted = &dialogue("single", 2)["messages"][1]["tool_calls"][0]["function"]["arguments"];
    let whole = server.ask(CHAT, &request);
    let choice = &whole["choices"][0];
    let usage = &whole["usage"];
    let arguments = choice["message"]["tool_calls"][0]["function"]["arguments"].as_str().unwrap();
    assert_eq!(&serde_json::from_str::<Value>(arguments).unwrap(), scripted);
    assert_eq!(
        (&choice["finish_reason"], &choice["message"]["reasoning_content"]),
        (&json!("tool_calls"), &json!("One call writes it."))
    );
    assert_eq!(
        usage["completion_tokens_details"]["reasoning_tokens"],
        server.ids("One call writes it.</think>").len()
    );

    let fragment = |chunk: Value| {
        Some(chunk.pointer("/choices/0/delta/tool_calls/0/function/arguments")?.as_str()?.to_owned())
    };
    let fragments: Vec<_> = server.stream(CHAT, &request).filter_map(fragment).collect();
    assert!(fragments.len() > 20 && fragments.concat() == arguments, "{fragments:?}");
}

#[test]
fn a_call_that_comes_back_respelled_costs_nothing() {
    let folder = scratch();
    let start = || {
        Server::start(
            minke("serve --port 0 --backend cpu --cache-dir").arg(folder.path()).model(&fixture("trained")),
        )
    };
    let first = start().ask(CHAT, &dialogue("single", 1));
    let mut answer = first["choices"][0]["message"].clone();
    let arguments = &mut answer["tool_calls"][0]["function"]["arguments"];
    let mut respelled: Value = serde_json::from_str(arguments.as_str().unwrap()).unwrap();
    respelled["options"] = json!({ "tags": ["x", "y"], "scale": 1, "mode": 420 });
    respelled.sort_all_objects();
    *arguments = format!("{respelled:#}").into();
    answer["reasoning_content"] = format!("\n{}\n", answer["reasoning_content"].as_str().unwrap()).into();

    // From another process, so the answer's tokens too have come from disk.
    let server = start();
    let second = server
        .ask(CHAT, &extended(dialogue("single", 1), [answer, json!({ "role": "tool", "content": "ok" })]));
    let new = server
        .ids("<｜end▁of▁sentence｜><｜User｜><tool_result>ok</tool_result><｜Assistant｜><think>")
        .len() as u64;
    assert_eq!((count(&second, "cache_n"), count(&second, "prompt_n")), (total(&first), new));
    assert_eq!(second["choices"][0]["message"]["content"], "Saved.");
}

/// Random weights spell words in other tokens than the tokenizer does.
#[test]
fn an_answer_in_unusual_tokens_comes_back_free() {
    let folder = scratch();
    for model in [synth(folder.path(), ""), fixture("llama")] {
        for (reuse, is_free) in [("all", true), ("strict", false)] {
            let server =
                serve(&model, &format!("-c 512 --reasoning off --temp 1 --seed 1 --cache-reuse {reuse}"));
            let letters = json!({ "regex": "( the| and| it| dives){12}" });
            let first = server.ask(CHAT, &asking(CHAT, "Go", letters));
            let answer = &first["choices"][0]["message"];
            assert_ne!(
                server.ids(answer["content"].as_str().unwrap()).len() as u64,
                count(&first, "predicted_n")
            );
            let next = [answer.clone(), json!({ "role": "user", "content": "On" })];
            let second = server.ask(CHAT, &extended(asking(CHAT, "Go", json!({ "max_tokens": 1 })), next));
            assert_eq!(count(&second, "cache_n") == total(&first), is_free, "{model:?}");
        }
    }
}

#[test]
fn reasoning_may_be_renamed_or_left_out() {
    let server = serve_trained("");
    let first = server.ask(CHAT, &dialogue("parallel", 1));
    let thought = "Two cities, so two calls.";
    let said = "I will look.";
    let spellings = [
        (json!({ "reasoning": thought }), true),
        (json!({ "reasoning_details": [{ "type": "reasoning.text", "text": thought }] }), true),
        (json!({ "content": format!("<think>\n{thought}\n</think>\n\n{said}") }), true),
        (
            json!({ "content": [{ "type": "thinking", "thinking": thought }, { "type": "text", "text": said }] }),
            true,
        ),
        (json!({}), false),
    ];
    for (spelling, is_kept) in spellings {
        let mut request = dialogue("parallel", 4);
        request["messages"][1] =
            with(with(request["messages"][1].take(), json!({ "reasoning_content": null })), spelling);
        let second = server.ask(CHAT, &request);
        assert_eq!(second["choices"][0]["message"]["content"], "Oslo has snow, and Lima has sun.");
        assert!(
            count(&second, "cache_n")
                >= total(&first) - if is_kept { 0 } else { count(&first, "predicted_n") + 1 }
        );
    }
}

#[test]
fn a_prompt_that_comes_again_or_grows_is_not_computed_again() {
    let server = serve_trained("");
    for len in [3, 4, 5, 127, 128, 129, 255, 256, 257, 700] {
        let ids: Vec<_> = (0..len + 5).map(|at| 10 + (at * len) % 500).collect();
        let new = |len: usize| {
            count(
                &server.ask("/v1/completions", &json!({ "prompt": ids[..len], "max_tokens": 1 })),
                "prompt_n",
            )
        };
        assert_eq!([new(len), new(len), new(len + 5)], [len as u64, 1, 5]);
    }

    // Another conversation with the same tools starts where they end, however long the first was.
    let chatter = (0..10)
        .map(|turn| json!({ "role": if turn % 2 == 0 { "assistant" } else { "user" }, "content": "So." }));
    server.ask(CHAT, &with(extended(dialogue("parallel", 1), chatter), json!({ "max_tokens": 1 })));
    let new = server.ids("Save my note.<｜Assistant｜><think>").len() as u64;
    assert_eq!(count(&server.ask(CHAT, &dialogue("single", 1)), "prompt_n"), new);
}

#[test]
fn a_hit_equals_a_cold_run() {
    let request = |last: &str| {
        let messages = [
            ("system", "Sing. ".repeat(60)),
            ("user", "One".into()),
            ("assistant", "La".into()),
            ("user", last.into()),
        ];
        let messages = messages.map(|(role, content)| json!({ "role": role, "content": content }));
        json!({ "messages": messages, "seed": 7, "max_tokens": 12, "top_logprobs": 3, "thinking": false })
    };
    let warm = serve(&fixture("v4"), "");
    let cold = serve(&fixture("v4"), "--cache-reuse off");
    warm.ask(CHAT, &request("Another conversation, of which nothing may remain"));
    let [hit, miss] = [warm, cold].map(|server| server.ask(CHAT, &request("Another one")));
    assert!(count(&hit, "cache_n") > 200 && count(&miss, "cache_n") == 0);
    assert!(
        hit["choices"] == miss["choices"]
            && hit["choices"][0]["logprobs"]["content"][0]["top_logprobs"][2].is_object()
    );
}

#[test]
fn a_call_that_is_cut_off_is_never_finished() {
    let server = serve_trained("");
    let chat = dialogue("parallel", 1);
    let functions = || chat["tools"].as_array().unwrap().iter().map(|tool| tool["function"].clone());
    let question = chat["messages"][0]["content"].as_str().unwrap();
    let anthropic =
        functions().map(|function| with(json!({ "input_schema": function["parameters"] }), function));
    let anthropic =
        asking(MESSAGES, question, json!({ "tools": Vec::from_iter(anthropic), "thinking": true }));
    let responses = asking(RESPONSES, question, json!({ "tools": Vec::from_iter(functions()) }));
    let scripted = [json!({ "city": "Oslo", "days": 2 }), json!({ "city": "Lima" })];
    let mut seen = Vec::new();
    let parsed = |text: &Value| serde_json::from_str::<Value>(text.as_str().unwrap()).unwrap();

    for limit in 1..=count(&server.ask(CHAT, &chat), "predicted_n") {
        let cut = |request: &Value| with(request.clone(), json!({ "max_tokens": limit }));
        let choice = server.ask(CHAT, &cut(&chat))["choices"][0].take();
        let calls = choice["message"]["tool_calls"].as_array().into_iter().flatten();
        let calls: Vec<_> = calls.map(|call| parsed(&call["function"]["arguments"])).collect();
        assert!(choice["finish_reason"] == "length" && scripted.starts_with(&calls), "{choice}");
        assert!(!choice["message"]["content"].to_string().contains('｜'), "{choice}");
        if limit.is_multiple_of(4) {
            let message = server.ask(MESSAGES, &cut(&anthropic));
            let inputs = message["content"].as_array().unwrap().iter().filter_map(|block| block.get("input"));
            assert!(message["stop_reason"] == "max_tokens" && inputs.eq(&calls), "{message}");
            let events: Vec<_> = server.stream(RESPONSES, &cut(&responses)).collect();
            let done = events.iter().filter(|event| event["type"] == "response.output_item.done");
            assert!(done.filter_map(|event| event["item"].get("arguments")).map(parsed).eq(calls.clone()));
            assert_eq!(events.last().unwrap()["type"], "response.incomplete");
        }
        seen.push(calls.len());
    }
    seen.dedup();
    assert_eq!(seen, [0, 1, 2]);
}

#[test]
fn namespaces_and_custom_tools_make_the_round_trip() {
    let server = serve_trained("");
    let question = "What time is it, and where are we?";
    let tools = json!([
        { "type": "namespace", "name": "clock", "tools": [{ "type": "function", "name": "now", "description": "The time." }] },
        { "type": "custom", "name": "shell", "description": "Runs a command." },
        { "type": "web_search" },
    ]);
    let first = server.ask(RESPONSES, &asking(RESPONSES, question, json!({ "tools": tools })));
    let [reasoning, clock, shell] = &first["output"].as_array().unwrap()[..] else { panic!("{first}") };
    assert_eq!([&clock["namespace"], &clock["name"], &clock["arguments"]], ["clock", "now", "{}"]);
    assert_eq!([&shell["type"], &shell["input"]], ["custom_tool_call", "echo \"$PWD\"\n"]);

    // The results come in another order than their calls.
    let input = json!([
        { "role": "user", "content": question }, reasoning, clock, shell,
        { "type": "custom_tool_call_output", "call_id": shell["call_id"], "output": "/sea" },
        { "type": "function_call_output", "call_id": clock["call_id"], "output": [{ "type": "input_text", "text": "noon" }] },
    ]);
    let second = server.ask(RESPONSES, &json!({ "input": input, "tools": tools }));
    assert_eq!(
        (&second["output"][1]["content"][0]["text"], count(&second, "cache_n")),
        (&json!("It is noon, at sea."), total(&first))
    );

    let counted = |name| {
        let request = asking(RESPONSES, "Edit", json!({ "tools": [{ "type": "custom", "name": name }] }));
        server.ask("/v1/responses/input_tokens", &request)["input_tokens"].as_u64().unwrap()
    };
    assert!(counted("apply_patch") > counted("other") + 500, "the model is told how patches are written");
}
