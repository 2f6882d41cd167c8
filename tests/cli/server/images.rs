//! Images in the three APIs.

use std::net::TcpListener;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use minke_testing::http::{CHAT, MESSAGES, RESPONSES};
use minke_testing::{fixture, scratch};
use serde_json::{Value, json};

use crate::common::images::{data_url, image_bytes, with_vision_encoder};
use crate::common::{serve, serve_trained};

fn image(url: &str) -> Value {
    json!({ "type": "image_url", "image_url": { "url": url, "detail": "auto" } })
}

fn user(content: Value) -> Value {
    json!({ "role": "user", "content": content })
}

/// An answer that calls a tool under each id.
fn calling(ids: &[&str]) -> Value {
    let calls = ids.iter().map(|id| json!({ "id": id, "function": { "name": "f", "arguments": "{}" } }));
    json!({ "role": "assistant", "tool_calls": Value::from_iter(calls) })
}

fn result(id: &str, part: Value) -> Value {
    json!({ "role": "tool", "tool_call_id": id, "content": [part] })
}

#[test]
fn the_three_apis_give_one_image_prompt() {
    let folder = scratch();
    let server = serve(&with_vision_encoder(folder.path()), "-n 1 --reasoning on");
    let chat = json!({ "messages": [user(json!([image(&data_url("grey.png")), "What?"]))] });
    let tokens = server.ask(CHAT, &chat)["usage"]["prompt_tokens"].as_u64().unwrap();
    let text = server.prompt(&chat);
    // Three lines of eight tokens.
    assert_eq!(
        tokens as usize,
        server.ids(&text.replace("<｜deepseek_image｜>", "")).len() + 3 * 9 + 2,
        "{text}"
    );

    let source = json!({ "type": "base64", "media_type": "image/png", "data": URL_SAFE_NO_PAD.encode(image_bytes("grey.png")) });
    let messages = json!({ "messages": [user(json!([{ "type": "image", "source": source }, "What?"]))] });
    assert_eq!(server.ask(MESSAGES, &messages)["usage"]["cache_read_input_tokens"], tokens - 1);
    assert_eq!(server.ask("/v1/messages/count_tokens", &messages)["input_tokens"], tokens);
    let cached = |name: &str| {
        let input = [user(json!([{ "type": "input_image", "image_url": data_url(name) }, "What?"]))];
        server.ask(RESPONSES, &json!({ "input": input }))["usage"]["input_tokens_details"]["cached_tokens"]
            .as_u64()
            .unwrap()
    };
    assert!(cached("grey.png") == tokens - 1 && cached("deep.png") < tokens - 29);
    assert_eq!(server.get("/props").json()["images"], true);
}

/// Results are put into the order of their calls. Text that spells the image token is text.
#[test]
fn images_follow_the_order_of_the_prompt() {
    let folder = scratch();
    let server = serve(&with_vision_encoder(folder.path()), "-n 1");
    let usage = |results: [(&str, &str); 2]| {
        let [first, second] = results.map(|(id, name)| result(id, image(&data_url(name))));
        let messages = [user("<｜deepseek_image｜>".into()), calling(&["a", "b"]), first, second];
        let usage = &server.ask(CHAT, &json!({ "messages": messages }))["usage"];
        usage["prompt_tokens"].as_u64().unwrap()
            - usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
    };
    usage([("a", "grey.png"), ("b", "deep.png")]);
    assert_eq!(usage([("b", "deep.png"), ("a", "grey.png")]), 1);
    assert!(usage([("b", "grey.png"), ("a", "deep.png")]) > 58);
}

#[test]
fn only_the_newest_message_is_refused_for_an_image() {
    let folder = scratch();
    let cases = [
        (serve_trained(""), data_url("grey.png"), "this model reads only text"),
        (
            serve(&with_vision_encoder(folder.path()), ""),
            data_url("grey.png")[..122].to_owned(),
            "the image is damaged",
        ),
    ];
    for (server, url, cause) in cases {
        let shown = user(json!([image(&url), "What?"]));
        let said = user("And?".into());
        let answer = json!({ "role": "assistant", "content": "A" });
        server.refuses(CHAT, &json!({ "messages": [said, answer, shown] }), cause);
        for messages in
            [json!([shown, answer, said]), json!([said, calling(&["a"]), result("a", image(&url))])]
        {
            let prompt = server.prompt(&json!({ "messages": messages }));
            assert!(prompt.contains(&format!("[image_url: left out, since {cause}")), "{prompt}");
        }
        let block = json!({ "type": "image", "source": { "type": "url", "url": url } });
        let returned = json!({ "type": "tool_result", "tool_use_id": "a", "content": [block] });
        server.refuses(MESSAGES, &json!({ "messages": [user(json!([block, returned]))] }), cause);
        server.ask(MESSAGES, &json!({ "messages": [user(json!([returned, "So?"]))], "max_tokens": 1 }));
    }
}

#[test]
fn no_address_is_fetched() {
    let folder = scratch();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = serve(&with_vision_encoder(folder.path()), "");
    let path = fixture("picture.png").display().to_string();
    for url in [format!("http://{}/a.png", listener.local_addr().unwrap()), format!("file://{path}"), path] {
        server.refuses(CHAT, &json!({ "messages": [user(json!([image(&url)]))] }), "fetches no address");
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn images_are_counted_before_they_are_decoded() {
    let folder = scratch();
    let server = serve(&with_vision_encoder(folder.path()), "-c 512");
    let many = |url: &str| json!({ "messages": [user(vec![image(url); 40].into())] });
    server.refuses("/tokenize", &many(&data_url("grey.png")), "512");
    // This GIF's header states 11,520 pixels each way, and its data breaks off.
    let mut cut = image_bytes("palette.gif");
    cut[6..10].copy_from_slice(&[0, 45, 0, 45]);
    cut.truncate(cut.len() / 2);
    server.refuses(
        CHAT,
        &many(&format!("data:image/gif;base64,{}", STANDARD.encode(cut))),
        "have over 4294967296 pixels",
    );
}
