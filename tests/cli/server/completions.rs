//! Raw prompts, as evaluation harnesses send them.

use minke_testing::http::{COMPLETIONS, with};
use minke_testing::{Recorded, fixture};
use serde_json::{Value, json};

use crate::common::{serve, serve_trained};

#[test]
fn prompt_logprobs_are_those_of_transformers() {
    let Recorded { tokens: ids, logits, .. } = Recorded::from_fixture(fixture("v4"), "v4");
    let server = serve(&fixture("v4"), "--precision exact");
    // The second time, the cache has the prompts.
    for answer in [0, 1] {
        let request = json!({ "prompt": [ids, ids[..9]], "echo": true, "logprobs": 2, "max_tokens": answer, "temperature": 0 });
        let reply = server.ask(COMPLETIONS, &request);
        assert_eq!(reply["usage"]["prompt_tokens"], ids.len() + 9);
        let choices = reply["choices"].as_array().unwrap();
        assert_eq!(choices.len(), 2);
        for (choice, len) in choices.iter().zip([ids.len(), 9]) {
            let found = choice["logprobs"]["token_logprobs"].as_array().unwrap();
            assert!(found.len() == len + answer && found[0].is_null() && choice["finish_reason"] == "length");
            for &(at, ref row) in logits.iter().take(found.len() - 1) {
                let total = row.iter().map(|logit| logit.exp()).sum::<f32>().ln();
                let peak = row.iter().copied().fold(f32::MIN, f32::max);
                let chosen = if at + 1 < len { row[ids[at + 1] as usize] } else { peak };
                let top =
                    choice["logprobs"]["top_logprobs"][at + 1].as_object().unwrap().values().next().unwrap();
                for (found, expected) in [(&found[at + 1], chosen - total), (top, peak - total)] {
                    assert!(
                        (found.as_f64().unwrap() - f64::from(expected)).abs() < 1e-3,
                        "{found} for {expected} at {at}"
                    );
                }
            }
        }
    }
    let many = json!({ "prompt": vec![vec![1; 2000]; 30], "echo": true, "logprobs": 20 });
    server.refuses(COMPLETIONS, &many, "logprobs of prompt tokens");
}

#[test]
fn a_stream_adds_up_to_the_whole() {
    let server = serve_trained("");
    let prompt = "<｜begin▁of▁sentence｜><｜User｜>Hello!<｜Assistant｜></think>";
    let request = json!({ "prompt": prompt, "echo": true, "logprobs": 0 });
    let whole = server.ask(COMPLETIONS, &request)["choices"][0].take();
    assert_eq!(
        [&whole["text"], &whole["finish_reason"]],
        [&format!("{prompt}Hello! I am a very small whale. 🐋"), "stop"]
    );
    assert_eq!(whole["logprobs"]["text_offset"][1], "<｜begin▁of▁sentence｜>".chars().count());

    let chunks: Vec<_> = server
        .stream(COMPLETIONS, &with(request, json!({ "stream_options": { "include_usage": true } })))
        .collect();
    let parts = || chunks.iter().filter_map(|chunk| chunk["choices"].get(0));
    assert_eq!(whole["text"], parts().map(|part| part["text"].as_str().unwrap()).collect::<String>());
    for key in ["tokens", "token_logprobs", "text_offset"] {
        assert_eq!(
            whole["logprobs"][key],
            parts().flat_map(|part| part["logprobs"][key].as_array().unwrap().clone()).collect::<Value>()
        );
    }
    assert_eq!(
        chunks.last().unwrap()["usage"]["total_tokens"],
        whole["logprobs"]["tokens"].as_array().unwrap().len() - 1,
        "the stop token has a logprob, and is not counted"
    );
}

#[test]
fn text_and_ids_make_the_round_trip() {
    let server = serve_trained("");
    let text = "<think>é 請\r\n";
    assert_eq!(server.ask("/detokenize", &json!({ "tokens": server.ids(text) }))["content"], text);
    let first = |fields| {
        server.ask("/tokenize", &with(json!({ "content": text, "with_pieces": true }), fields))["tokens"][0]["piece"].take()
    };
    assert_eq!([json!({}), json!({ "parse_special": false })].map(first), ["<think>", "<"]);
    server.refuses("/detokenize", &json!({ "tokens": [99999] }), "99999");
}
