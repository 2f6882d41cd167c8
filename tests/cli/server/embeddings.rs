//! `/v1/embeddings`.

use minke_testing::embeddings::{MODEL, assert_close, recorded};
use minke_testing::http::{CHAT, COMPLETIONS, Client, EMBEDDINGS, asking, with};
use minke_testing::{fixture, scratch, synth};
use serde_json::{Value, json};

use crate::common::serve;

fn vectors(server: &Client, request: &Value) -> Vec<Vec<f32>> {
    let reply = server.ask(EMBEDDINGS, request);
    let items = reply["data"].as_array().unwrap();
    items.iter().map(|item| serde_json::from_value(item["embedding"].clone()).unwrap()).collect()
}

#[test]
fn every_form_of_input_gives_the_recorded_vectors() {
    let server = serve(&fixture(MODEL), "--precision exact --parallel 2 --queue 0");
    assert!(
        server.banner.contains("embeddings: 48 dimensions, last pooling, normalised"),
        "{}",
        server.banner
    );
    let expected = json!({ "pooling": "last", "normalized": true, "dimensions": 48 });
    assert_eq!(server.get("/props").json()["embeddings"], expected);

    let texts = recorded("texts");
    let tokens = recorded("tokens");
    let all = vectors(&server, &json!({ "input": texts }));
    assert_close(&all, "last");
    let total: usize = tokens.as_array().unwrap().iter().map(|ids| ids.as_array().unwrap().len()).sum();
    assert_eq!(server.metric("prompt_tokens_total"), total as f64);
    assert_eq!(server.metric("requests_total{outcome=\"embedded\"}"), 1.0);

    assert_eq!(vectors(&server, &json!({ "input": tokens })), all);
    for one in [&texts[1], &tokens[1]] {
        assert_eq!(vectors(&server, &json!({ "input": one, "user": "me", "embd_normalize": 2 })), all[1..2]);
    }
    assert_close(&vectors(&server, &json!({ "input": texts, "dimensions": 16 })), "shortened");

    // One normalised value is 1 or -1.
    let reply =
        server.ask(EMBEDDINGS, &json!({ "input": "a", "dimensions": 1, "encoding_format": "base64" }));
    let embedding = if all[0][0] > 0.0 { "AACAPw==" } else { "AACAvw==" };
    let expected = json!({
        "object": "list",
        "data": [{ "object": "embedding", "index": 0, "embedding": embedding }],
        "model": MODEL,
        "usage": { "prompt_tokens": 2, "total_tokens": 2 },
    });
    assert_eq!(reply, expected);

    let count = |request: Value| server.ask(EMBEDDINGS, &request)["usage"]["prompt_tokens"].as_u64().unwrap();
    assert_eq!(count(json!({ "input": "a", "add_special_tokens": false })), 1);
    assert!(count(json!({ "input": "<|text_end|>" })) > 5);
    assert_eq!(count(json!({ "input": vec!["a"; 2048], "dimensions": 1 })), 4096);
}

#[test]
fn bad_requests_are_refused() {
    let server = serve(&fixture(MODEL), "-c 64");
    for (more, cause) in [
        (json!({ "input": null }), "`input` is missing"),
        (json!({ "input": [] }), "`input` is an empty list"),
        (json!({ "input": ["a", ""] }), "in input 1, the prompt is empty"),
        (json!({ "input": [[]] }), "in input 0, the prompt is empty"),
        (json!({ "input": [1, "a"] }), "wrong type"),
        (json!({ "input": [-1] }), "wrong type"),
        (json!({ "input": [[1], [2, 272]] }), "in input 1, token id 272 at position 1 is outside"),
        (
            json!({ "input": "7".repeat(64) }),
            "65 tokens, but the context holds 64; shorten it, or raise --ctx-size",
        ),
        (json!({ "input": "7 ".repeat(1 << 20) }), "has about"),
        (json!({ "input": vec!["a"; 2049] }), "the limit is 2048"),
        (json!({ "dimensions": 0 }), "from 1 to 48"),
        (json!({ "dimensions": 49 }), "from 1 to 48"),
        (json!({ "encoding_format": "int8" }), "float or base64"),
        (json!({ "truncate_prompt_tokens": 5 }), "`truncate_prompt_tokens` is not supported"),
        (json!({ "normalize": false }), "`normalize` is not supported"),
    ] {
        server.refuses(EMBEDDINGS, &with(json!({ "input": "a" }), more), cause);
    }
    for route in [CHAT, COMPLETIONS] {
        server.refuses(route, &asking(route, "Hi", json!({ "stream": true })), "has no LM head");
    }
}

#[test]
fn a_chat_model_needs_a_key_and_a_pooling() {
    let server = serve(&fixture("llama"), "--api-key secret");
    let body = br#"{"input": "Hi"}"#;
    assert_eq!(server.send("POST /v1/embeddings", &[], body).status, 401);
    let reply = server.send("POST /v1/embeddings", &["x-api-key: secret"], body);
    assert_eq!(reply.status, 400);
    assert!(reply.text().contains("give its pooling with --pooling"));
}

#[test]
fn a_large_request_takes_turns_and_is_cancelled_by_hanging_up() {
    let folder = scratch();
    let server =
        serve(&synth(folder.path(), "--layers 0,4"), "--pooling mean --parallel 2 --queue 1 --chunk 8");
    let small = json!({ "input": "Hi" });
    let alone = vectors(&server, &small);
    let large = json!({ "input": vec![vec![7; 200]; 2048] });
    let socket = server.open(&format!("POST {EMBEDDINGS}"), &[], large.to_string().as_bytes());
    server.await_metric("sequences_running", 2.0);

    assert_eq!(vectors(&server, &small), alone);
    server.ask(COMPLETIONS, &json!({ "prompt": "Go", "max_tokens": 2 }));
    assert_eq!(server.post(EMBEDDINGS, &json!({ "input": ["a", "b"] })).status, 429);

    drop(socket);
    server.await_metric("requests_total{outcome=\"cancelled\"}", 1.0);
    server.await_metric("sequences_running", 0.0);
    assert_eq!(server.metric("sequences_waiting"), 0.0);
    assert_eq!(vectors(&server, &json!({ "input": ["Hi", "Hi", "Hi"] })), [&alone[..]; 3].concat());
}
