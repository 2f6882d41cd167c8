//! A model's files mean what they mean to `transformers` and llama.cpp.

use std::fs;
use std::path::Path;

use minke_formats::gguf::{Value as GgufValue, Writer};
use minke_formats::{Bytes, Checkpoint, Rng};
use minke_tokenizer::Tokenizer;
use serde_json::{Value, json};

use crate::support::server::{CHAT, asking, serve};
use crate::support::{copy_fixture, fixture, minke, read_json, scratch};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]):
        the_templates_end_of_turn_ends_an_answer,
        added_tokens_follow_their_rules,
        a_message_has_added_words_and_no_control_tokens,
        a_long_text_has_the_ids_that_it_has_in_one_piece,
        a_rope_scaling_is_never_ignored_in_json,
        a_rope_scaling_is_never_ignored_in_a_gguf,
        a_pre_tokenizer_is_not_guessed,
        a_template_that_drops_a_message_is_an_error,
        system_messages_are_joined_for_a_template_that_keeps_one,
        unrelated_names_change_nothing,
    );
}

fn edit(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut json = read_json(path);
    change(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

fn the_templates_end_of_turn_ends_an_answer() {
    let folder = scratch();
    copy_fixture("llama", folder.path());
    let template =
        "{% for m in messages %}<|begin|>{{ m.role }}: {{ m.content }}\n<|turn|>{% endfor %}<|begin|>";
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    let server = serve(folder.path(), "-n 3");
    let ending = |spelling| {
        let bias = json!({ "logit_bias": [[server.ids(spelling).pop(), 100]] });
        server.ask(CHAT, &asking(CHAT, "Hi", bias))["stop_detail"].take()
    };
    assert_eq!(["<|turn|>", "<|end|>", "<|begin|>"].map(ending), ["stop", "stop", "max_tokens"]);
}

const ADDED: [&str; 8] = ["<s>", "<s>x", "[MASK]", "whale", "whales", "Éa", "\n\n", "  "];

/// The fixture's tokenizer with random rules for [`ADDED`], a normalizer and a pre-tokenizer.
fn variation(rng: &mut Rng) -> String {
    let mut json = read_json(&fixture("llama/tokenizer.json"));
    let first = json["model"]["vocab"].as_object().unwrap().len();
    for (id, content) in (first..).zip(ADDED) {
        let mut token = json!({ "id": id, "content": content });
        // The library cuts a token's text out twice if white space is both stripped and a token.
        let rules = if content.trim().is_empty() { 2 } else { 5 };
        for (index, rule) in
            ["normalized", "special", "single_word", "lstrip", "rstrip"].into_iter().enumerate()
        {
            token[rule] = (index < rules && rng.below(3) == 0).into();
        }
        json["added_tokens"].as_array_mut().unwrap().push(token);
    }
    let normalizers = [
        Value::Null,
        json!({ "type": "Lowercase" }),
        json!({ "type": "NFKD" }),
        json!({ "type": "Prepend", "prepend": "_" }),
    ];
    json["normalizer"] = normalizers[rng.below(4)].clone();
    if rng.below(3) == 0 {
        let metaspace =
            json!({ "type": "Metaspace", "replacement": "_", "prepend_scheme": "first", "split": true });
        json["pre_tokenizer"] =
            json!({ "type": "Sequence", "pretokenizers": [metaspace, json["pre_tokenizer"]] });
    }
    json["post_processor"] = Value::Null;
    json.to_string()
}

fn added_tokens_follow_their_rules() {
    let mut rng = Rng::new(1);
    let others = [" ", "\n", "a", "_", ".", "WHALE", "éA", "[mask]", "＜s＞", "<|end|>", "請", "7"];
    let pieces = [&ADDED[..], &others].concat();
    for _ in 0..60 {
        let json = variation(&mut rng);
        let ours = Tokenizer::from_json("variation", &json).unwrap();
        let theirs = tokenizers::Tokenizer::from_bytes(&json).unwrap();
        for _ in 0..40 {
            let text = String::from_iter((0..rng.below(9)).map(|_| pieces[rng.below(pieces.len())]));
            let rules = || {
                serde_json::from_str::<Value>(&json)
                    .map(|json| json!([json["added_tokens"], json["normalizer"]]))
            };
            assert_eq!(
                ours.encode(&text).unwrap(),
                theirs.encode(&*text, false).unwrap().get_ids(),
                "{text:?} {}",
                rules().unwrap()
            );
        }
    }
}

fn a_message_has_added_words_and_no_control_tokens() {
    let mut json = read_json(&fixture("llama/tokenizer.json"));
    let first = json["model"]["vocab"].as_object().unwrap().len() as u32;
    for (id, content) in (first..).zip(["<think>", "whale"]) {
        let rules = json!({ "id": id, "content": content, "special": false, "normalized": true, "single_word": false, "lstrip": false, "rstrip": true });
        json["added_tokens"].as_array_mut().unwrap().push(rules);
    }
    json["normalizer"] = json!({ "type": "NFKC" });
    let tokenizer = Tokenizer::from_json("edited", &json.to_string()).unwrap();
    let ids =
        tokenizer.encode_marked("<think>  whale <think>＜think＞", std::slice::from_ref(&(0..7))).unwrap();
    assert!(ids[..2] == [first, first + 1] && !ids[2..].contains(&first), "{ids:?}");
}

fn a_long_text_has_the_ids_that_it_has_in_one_piece() {
    let mut rng = Rng::new(2);
    let pieces = [" ", "  ", "\n", "\r\n", "whale", "It's", "12345", "請用", "!?", "é", "🐋", "\t"];
    let text = String::from_iter((0..300_000).map(|_| pieces[rng.below(12)])) + &"a".repeat(300_000);
    for name in ["llama", "trained"] {
        let json = fs::read_to_string(fixture(name).join("tokenizer.json")).unwrap();
        let whole = tokenizers::Tokenizer::from_bytes(&json).unwrap().encode_fast(&*text, false).unwrap();
        assert!(
            Tokenizer::from_json(name, &json).unwrap().encode_marked(&text, &[]).unwrap() == whole.get_ids(),
            "{name}"
        );
    }
}

fn a_rope_scaling_is_never_ignored_in_json() {
    let cases = [
        ("llama", "/rope_scaling", json!({ "type": "linear", "factor": 4 }), "rope_scaling.type"),
        ("llama", "/rope_scaling", json!({ "factor": 4 }), "rope_scaling.factor"),
        ("llama", "/rope_parameters/rope_type", json!("yarn"), "rope_parameters.rope_type"),
        ("llama", "/rope_parameters/partial_rotary_factor", json!(0.5), "partial_rotary_factor"),
        ("v2", "/rope_parameters", json!({ "rope_type": "longrope", "long_factor": [2] }), "longrope"),
        ("v2", "/rope_parameters/truncate", json!(false), "truncate"),
        ("v4", "/rope_scaling", json!({ "rope_type": "dynamic" }), "dynamic"),
        ("trained", "/rope_parameters/main/rope_type", json!("yarn"), "main.rope_type"),
    ];
    for (model, pointer, value, cause) in cases {
        let folder = scratch();
        copy_fixture(model, folder.path());
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        edit(&folder.path().join("config.json"), |config| config.pointer_mut(parent).unwrap()[key] = value);
        minke("run Hi -n 1 --backend cpu").model(folder.path()).fails(cause, "use ");
    }
}

/// A GGUF fixture with further keys, and without some.
fn rewritten(name: &str, added: &[(&str, GgufValue)], removed: &str) -> Checkpoint {
    let mut bytes = fs::read(fixture(name)).unwrap();
    if let Some(at) = bytes.windows(removed.len()).position(|window| window == removed.as_bytes()) {
        bytes[at] = b'x';
    }
    let keys = Vec::from_iter(added.iter().map(|(key, value)| (key.to_string(), value.clone())));
    let header = |keys: &[_]| Writer::new(Vec::new(), keys, &[]).unwrap().finish().unwrap();
    // A last key pads the new ones to a multiple of the alignment, so that the tensors stay where they are.
    let padded = |len| [keys.clone(), vec![("pad".to_owned(), GgufValue::String("!".repeat(len)))]].concat();
    let new = (1..=32).map(|len| header(&padded(len))).find_map(|header| {
        let end = header.iter().rposition(|&byte| byte == b'!').unwrap() + 1;
        (end - 24).is_multiple_of(32).then(|| header[24..end].to_vec())
    });
    let count = u64::from_le_bytes(bytes[16..24].try_into().unwrap()) + keys.len() as u64 + 1;
    bytes.splice(16..24, count.to_le_bytes().into_iter().chain(new.unwrap()));
    Checkpoint::from_gguf(&[(name.to_owned(), Bytes::from(bytes))]).unwrap()
}

fn a_rope_scaling_is_never_ignored_in_a_gguf() {
    let load =
        |name, added: &[_], removed| minke_models::Model::load(&rewritten(name, added, removed)).map(drop);
    load("llama.gguf", &[("llama.rope.scaling.factor", GgufValue::F32(1.0))], "nothing").unwrap();
    for (name, key, value, removed) in [
        ("llama.gguf", "llama.rope.scaling.factor", GgufValue::F32(4.0), "nothing"),
        ("llama.gguf", "llama.rope.scale_linear", GgufValue::F32(4.0), "nothing"),
        ("llama.gguf", "llama.rope.scaling.attn_factor", GgufValue::F32(1.2), "nothing"),
        ("llama.gguf", "llama.rope.scaling.type", GgufValue::String("yarn".to_owned()), "nothing"),
        (
            "v2.gguf",
            "deepseek2.rope.scaling.type",
            GgufValue::String("linear".to_owned()),
            "deepseek2.rope.scaling.type",
        ),
    ] {
        let error = load(name, &[(key, value)], removed).unwrap_err().to_string();
        assert!(error.contains(key) && !error.contains("restore"), "{error}");
    }
}

fn a_pre_tokenizer_is_not_guessed() {
    let error = Tokenizer::of(&rewritten("llama.gguf", &[], "tokenizer.ggml.pre")).err().unwrap().to_string();
    assert!(error.contains("no tokenizer.ggml.pre") && error.contains("--tokenizer"), "{error}");
}

fn a_template_that_drops_a_message_is_an_error() {
    let folder = scratch();
    let file = folder.path().join("template");
    for (template, cause) in
        [("chatml\n", "message 1 of 2"), ("{{ messages[0].content | upper }}", "whose role is user")]
    {
        fs::write(&file, template).unwrap();
        minke("run Hi --system Rules --chat-template")
            .arg(&file)
            .model(&fixture("llama"))
            .fails(cause, "--chat-template");
    }
}

fn system_messages_are_joined_for_a_template_that_keeps_one() {
    let folder = scratch();
    copy_fixture("llama", folder.path());
    let template =
        "{{ messages[0].content }}{% for m in messages if m.role != 'system' %}[{{ m.content }}]{% endfor %}";
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    let messages = [("system", "A"), ("user", "B"), ("system", "C")]
        .map(|(role, text)| json!({ "role": role, "content": text }));
    assert_eq!(serve(folder.path(), "").prompt(&json!({ "messages": messages })), "A\n\nC[B]");
}

fn unrelated_names_change_nothing() {
    let folder = scratch();
    let context = |path: &Path| minke("inspect --backend cpu").model(path).json()["plan"]["context"].take();
    let expected = context(&fixture("v2"));
    for name in ["encoder", "my-coder", "decoder-v2"] {
        copy_fixture("v2", &folder.path().join(name));
        assert_eq!(context(&folder.path().join(name)), expected, "{name}");
    }

    // A training run's own `snapshots` are not the Hugging Face cache's.
    copy_fixture("llama", &folder.path().join("encoder/snapshots/step-1"));
    assert_eq!(context(&folder.path().join("encoder")), expected);
    let out = folder.path().join("blobs/model.gguf");
    fs::create_dir(out.parent().unwrap()).unwrap();
    for _ in 0..2 {
        minke("convert --out").arg(&out).model(&fixture("llama")).stdout();
    }
}
