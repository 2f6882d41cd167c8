//! Images in the three APIs.

use std::net::TcpListener;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::support::server::{CHAT, MESSAGES, RESPONSES, serve, serve_trained};
use crate::support::{fixture, scratch};
use crate::vision::with_tower;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]):
        the_three_apis_show_one_picture,
        pictures_follow_the_order_of_the_prompt,
        only_the_newest_message_is_refused_for_an_image,
        no_address_is_fetched,
        pictures_are_counted_before_they_cost,
    );
}

fn file(name: &str) -> Vec<u8> {
    std::fs::read(fixture("images").join(name)).unwrap()
}

pub fn data_url(name: &str) -> String {
    format!("data:image/png;base64,{}", STANDARD.encode(file(name)))
}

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

fn the_three_apis_show_one_picture() {
    let folder = scratch();
    let server = serve(&with_tower(folder.path()), "-n 1 --reasoning on");
    let chat = json!({ "messages": [user(json!([image(&data_url("grey.png")), "What?"]))] });
    let tokens = server.ask(CHAT, &chat)["usage"]["prompt_tokens"].as_u64().unwrap();
    let text = server.prompt(&chat);
    // Three lines of eight tokens.
    assert_eq!(
        tokens as usize,
        server.ids(&text.replace("<｜deepseek_image｜>", "")).len() + 3 * 9 + 2,
        "{text}"
    );

    let source = json!({ "type": "base64", "media_type": "image/png", "data": URL_SAFE_NO_PAD.encode(file("grey.png")) });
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
fn pictures_follow_the_order_of_the_prompt() {
    let folder = scratch();
    let server = serve(&with_tower(folder.path()), "-n 1");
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

fn only_the_newest_message_is_refused_for_an_image() {
    let folder = scratch();
    let cases = [
        (serve_trained(""), data_url("grey.png"), "this model reads only text"),
        (
            serve(&with_tower(folder.path()), ""),
            data_url("grey.png")[..122].to_owned(),
            "the image is damaged",
        ),
    ];
    for (server, url, cause) in cases {
        let (shown, said) = (user(json!([image(&url), "What?"])), user("And?".into()));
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

fn no_address_is_fetched() {
    let (folder, listener) = (scratch(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (server, path) =
        (serve(&with_tower(folder.path()), ""), fixture("picture.png").display().to_string());
    for url in [format!("http://{}/a.png", listener.local_addr().unwrap()), format!("file://{path}"), path] {
        server.refuses(CHAT, &json!({ "messages": [user(json!([image(&url)]))] }), "fetches no address");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

fn pictures_are_counted_before_they_cost() {
    let folder = scratch();
    let server = serve(&with_tower(folder.path()), "-c 512");
    let many = |url: &str| json!({ "messages": [user(vec![image(url); 40].into())] });
    server.refuses("/tokenize", &many(&data_url("grey.png")), "512");
    // It states 11,520 pixels each way, and breaks off.
    let mut cut = file("palette.gif");
    cut[6..10].copy_from_slice(&[0, 45, 0, 45]);
    cut.truncate(cut.len() / 2);
    server.refuses(
        CHAT,
        &many(&format!("data:image/gif;base64,{}", STANDARD.encode(cut))),
        "have over 4294967296 pixels",
    );
}
