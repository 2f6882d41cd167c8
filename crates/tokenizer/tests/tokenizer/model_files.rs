//! A `tokenizer.json` means what it means to the `tokenizers` crate.

use std::fs;

use minke_formats::Rng;
use minke_testing::{fixture, read_json};
use minke_tokenizer::Tokenizer;
use serde_json::{Value, json};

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

#[test]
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

#[test]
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

#[test]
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
