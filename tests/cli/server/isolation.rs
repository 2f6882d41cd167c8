//! What one client can learn of another's requests.

use std::path::Path;

use minke_testing::http::{CHAT, COMPLETIONS, MESSAGES, RESPONSES, Server, asking, dialogue, with};
use minke_testing::{fixture, read_json, scratch};
use serde_json::{Value, json};

use crate::common::minke;

fn start(folder: &Path) -> Server {
    let command = minke("serve --port 0 --backend cpu --api-key a --api-key b --temp 0 --cache-dir");
    Server::start(command.arg(folder).model(&fixture("trained")))
}

fn ask(server: &Server, key: &str, route: &str, request: &Value) -> Value {
    server
        .send(&format!("POST {route}"), &[&format!("x-api-key: {key}")], request.to_string().as_bytes())
        .json()
}

fn cached(server: &Server, key: &str, route: &str, fields: Value) -> bool {
    let request = asking(route, &format!("A secret for {route}."), with(json!({ "max_tokens": 1 }), fields));
    ask(server, key, route, &request)["timings"]["cache_n"].as_u64().unwrap() > 0
}

#[test]
fn each_key_and_salt_has_its_own_cache() {
    let folder = scratch();
    let salted = |salt: &str| json!({ "cache_salt": salt });
    let server = start(folder.path());
    for route in [CHAT, COMPLETIONS, MESSAGES, RESPONSES] {
        let askers =
            [("a", json!({})), ("b", json!({})), ("a", salted("b")), ("a", salted("c")), ("b", salted("c"))];
        for is_hit in [false, true] {
            assert!(
                askers.iter().all(|(key, fields)| cached(&server, key, route, fields.clone()) == is_hit),
                "{route}"
            );
        }
    }

    let folder = scratch();
    let first = start(folder.path());
    assert!(!cached(&first, "a", COMPLETIONS, salted("on disk")));
    let server = start(folder.path());
    assert_eq!(["b", "a"].map(|key| cached(&server, key, COMPLETIONS, salted("on disk"))), [false, true]);
}

#[test]
fn cache_prompt_false_computes_the_whole_prompt() {
    let folder = scratch();
    let server = start(folder.path());
    for route in [CHAT, COMPLETIONS, MESSAGES, RESPONSES] {
        let hits =
            [true, false, true].map(|uses| cached(&server, "a", route, json!({ "cache_prompt": uses })));
        assert_eq!(hits, [false, false, true], "{route}");
    }
}

#[test]
fn stored_answers_and_items_belong_to_their_key() {
    let folder = scratch();
    let server = start(folder.path());
    // An answer that comes back padded gets the tokens that it was generated in, which are fewer.
    let question = with(dialogue("greeting", 1), json!({ "thinking": false }));
    let answer = ask(&server, "a", CHAT, &question)["choices"][0]["message"]["content"].take();
    let mut history = question.clone();
    let later = [
        json!({ "role": "assistant", "content": format!("{}   ", answer.as_str().unwrap()) }),
        json!({ "role": "user", "content": "More." }),
    ];
    history["messages"].as_array_mut().unwrap().extend(later);
    for server in [&server, &start(folder.path())] {
        let [known, other] =
            ["a", "b"].map(|key| ask(server, key, "/tokenize", &history)["count"].as_u64().unwrap());
        assert!(known < other);
    }

    let mut swapped = read_json(&fixture("trained/tokenizer.json"));
    let vocabulary = &mut swapped["model"]["vocab"];
    let ids = ["q", "z"].map(|letter| vocabulary[letter].take());
    [vocabulary["z"], vocabulary["q"]] = ids;
    let file = folder.path().join("swapped.json");
    std::fs::write(&file, swapped.to_string()).unwrap();
    let command =
        minke("serve --port 0 --backend cpu --api-key a --api-key b --cache-dir").arg(folder.path());
    let other_vocabulary = Server::start(command.arg("--tokenizer").arg(file).model(&fixture("trained")));
    let [first, second] = ["a", "b"].map(|key| ask(&other_vocabulary, key, "/tokenize", &history));
    assert!(first["count"].is_u64(), "{first}");
    assert_eq!(first, second);

    let id = ask(&server, "a", RESPONSES, &json!({ "input": "Hello!" }))["output"][1]["id"].take();
    let referring = json!({ "input": [{ "type": "item_reference", "id": id }], "max_output_tokens": 1 });
    let [for_owner, for_other] =
        ["a", "b"].map(|key| ask(&server, key, RESPONSES, &referring)["error"].take());
    assert!(for_owner.is_null(), "{for_owner}");
    assert!(for_other["message"].as_str().unwrap().contains("`input[0].id`"), "{for_other}");
}

#[test]
fn comments_are_no_keys() {
    let folder = scratch();
    let file = folder.path().join("keys");
    let serve = || minke("serve --port 0 --backend cpu --api-key-file").arg(&file).model(&fixture("trained"));
    std::fs::write(&file, "# staging\n  #old\none # Ann's\ntw#o\t# Bo's\n").unwrap();
    let server = Server::start(serve());
    let status = |key| server.send("GET /v1/models", &[&format!("x-api-key: {key}")], b"").status;
    assert_eq!(
        ["one", "tw#o", "# staging", "#old", "one # Ann's", "tw"].map(status),
        [200, 200, 401, 401, 401, 401]
    );

    std::fs::write(&file, "# none yet\n").unwrap();
    serve().fails("has no key", "one on each line");
}
