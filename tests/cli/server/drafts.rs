//! Drafts through the server. The trained model repeats itself, so lookup has something to find.

use minke_testing::http::{CHAT, COMPLETIONS, Server, asking, dialogue, with};
use serde_json::{Value, json};

use crate::common::serve_trained;

fn both() -> [Server; 2] {
    ["off", "lookup"].map(|draft| serve_trained(&format!("--draft {draft}")))
}

#[test]
fn drafts_change_no_reply_and_are_counted() {
    let list = json!({ "type": "array", "items": { "enum": ["one of these", "one of those"] }, "minItems": 12, "maxItems": 12 });
    let format = json!({ "type": "json_schema", "json_schema": { "name": "list", "schema": list } });
    let sampled =
        json!({ "seed": 3, "temperature": 1, "frequency_penalty": 0.1, "logprobs": true, "top_logprobs": 2 });
    let requests = [
        with(dialogue("parallel", 1), sampled.clone()),
        asking(
            CHAT,
            "Hi",
            with(sampled, json!({ "response_format": format, "reasoning_effort": "none", "n": 3 })),
        ),
    ];
    let servers = both();
    let [plain, drafted] =
        servers.each_ref().map(|server| requests.each_ref().map(|request| server.ask(CHAT, request)));
    let said = |reply: &Value| {
        let mut choices = reply["choices"].clone();
        let calls = choices[0]["message"].get_mut("tool_calls").and_then(Value::as_array_mut);
        for call in calls.into_iter().flatten() {
            call["id"] = Value::Null;
        }
        choices
    };
    assert_eq!(plain.each_ref().map(said), drafted.each_ref().map(said));

    let sum = |replies: &[Value; 2], path: &str| {
        replies.iter().map(|reply| reply.pointer(path).unwrap().as_f64().unwrap()).sum::<f64>()
    };
    let [verified, accepted] =
        ["/timings/draft_n", "/timings/draft_n_accepted"].map(|path| sum(&drafted, path));
    assert!(accepted > 0.0 && sum(&plain, "/timings/draft_n") == 0.0);
    let details = ["accepted", "rejected"]
        .map(|kind| format!("/usage/completion_tokens_details/{kind}_prediction_tokens"));
    assert_eq!(details.map(|path| sum(&drafted, &path)), [accepted, verified - accepted]);
    let metrics = ["draft_tokens_total", "accepted_draft_tokens_total"].map(|name| servers[1].metric(name));
    assert_eq!(metrics, [verified, accepted]);
}

/// No token after the stop string is computed, so the next request finds as much cached as without drafts.
#[test]
fn a_stop_string_ends_a_draft() {
    let [plain, drafted] = both().map(|server| {
        let seven = server.ids("7")[0].to_string();
        let prompt = "7".repeat(60);
        let fields = json!({ "logit_bias": { seven: 100 }, "stop": "777", "max_tokens": 50 });
        let reply = server.ask(COMPLETIONS, &asking(COMPLETIONS, &prompt, fields));
        let next =
            server.ask(COMPLETIONS, &asking(COMPLETIONS, &prompt.repeat(2), json!({ "max_tokens": 1 })));
        [&reply["timings"]["draft_n"], &reply["usage"]["completion_tokens"], &next["timings"]["cache_n"]]
            .map(Value::as_u64)
    });
    assert!(
        drafted[0] > Some(2) && plain[1] == Some(3) && plain[1..] == drafted[1..],
        "{plain:?} {drafted:?}"
    );
}
