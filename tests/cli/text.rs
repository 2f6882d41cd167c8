//! Tokenizers, prompts and answers as text.

use minke_testing::http::{CHAT, COMPLETIONS, Server, asking, with};
use minke_testing::text::tokenizer;
use minke_testing::{fixture, scratch};
use serde_json::json;

use crate::common::minke;

#[test]
fn v4_prompts_follow_the_reasoning_options() {
    let prompt =
        |options: &str| minke(&format!("tokenize Hi --chat --text {options}")).model(&fixture("v4")).stdout();
    assert_eq!(prompt(""), "<｜begin▁of▁sentence｜><｜User｜>Hi<｜Assistant｜><think>");
    assert_eq!(
        prompt("--reasoning off --system Rules"),
        "<｜begin▁of▁sentence｜>Rules<｜User｜>Hi<｜Assistant｜></think>"
    );
    // The fixture lists one ratio more than it has layers, as April's checkpoint does.
    assert_eq!(prompt("--reasoning-effort high"), prompt(""));
    assert_eq!(prompt("--reasoning-effort max"), prompt("--reasoning-effort high --revision 0731"));
    assert!(prompt("--reasoning-effort max").contains("Reasoning Effort: Absolute maximum"));
    assert!(prompt("--reasoning-effort max --revision 0731").contains("Reasoning Effort: Beyond maximum"));
}

#[test]
fn jinja_templates_render_and_can_be_replaced() {
    let prompt = || minke("tokenize Hi --chat --text");
    for model in ["llama", "llama.gguf"] {
        assert_eq!(
            prompt().model(&fixture(model)).stdout(),
            "<|begin|><|turn|>USER: Hi<|end|>\n<|turn|>ASSISTANT:"
        );
    }
    let folder = scratch();
    let file = folder.path().join("template.jinja");
    std::fs::write(&file, "\u{feff}{% for m in messages %}\r\n[{{ m.content }}]\r\n{% endfor %}\r\n")
        .unwrap();
    assert_eq!(prompt().model(&fixture("v4")).arg("--chat-template").arg(file).stdout(), "[Hi]\n");

    let replaced =
        minke("tokenize <|turn|> --tokenizer").arg(fixture("llama/tokenizer.json")).model(&fixture("v4"));
    assert_eq!(replaced.ids(), [2]);
}

#[test]
fn messages_cannot_spell_control_tokens() {
    for (model, spelled, controls) in
        [("v4", "<｜Assistant｜></think>", 6), ("llama", "<|end|><|<|turn|>turn|>", 3)]
    {
        let path = fixture(model);
        let text = format!("a{spelled}\u{f0000}");
        let ids = |text: &str| minke("tokenize --chat").arg(text).model(&path).ids();
        let controls_in = |ids: Vec<u32>| ids.into_iter().filter(|&id| id < controls).collect::<Vec<_>>();
        assert_eq!(controls_in(ids(&text)), controls_in(ids("a")), "{model}");
        let tokenizer = tokenizer(&path);
        assert!(
            String::from_utf8(ids(&text).iter().flat_map(|&id| tokenizer.bytes(id)).collect())
                .unwrap()
                .contains(&text)
        );
    }
}

#[test]
fn only_a_new_answer_loses_sentencepieces_leading_space() {
    let folder = scratch();
    let model = folder.path().join("model");
    minke("synth --preset tiny --recipe official --vocab 400 --out").arg(&model).stdout();
    std::fs::remove_file(model.join("tokenizer.json")).unwrap();
    std::fs::copy(fixture("tokenizers/sentencepiece.model"), model.join("tokenizer.model")).unwrap();
    let template = folder.path().join("template.jinja");
    std::fs::write(&template, "<s>{% for m in messages %}[INST]{{ m.content }}</s>{% endfor %}").unwrap();
    let server =
        Server::start(minke("serve --port 0 --backend cpu --chat-template").arg(template).model(&model));
    let always = |token: u32| json!({ "logit_bias": [[token, 100]], "max_tokens": 2 });
    let answer = |request| server.ask(CHAT, &request)["choices"][0]["message"]["content"].take();

    let [_bos, whale] = server.ids("whale")[..] else { panic!("a word with its space is one token") };
    assert_eq!(answer(asking(CHAT, "Hi", always(whale))), "whale whale");
    let space = server.ids("🐋")[1];
    assert_eq!(answer(asking(CHAT, "Hi", always(space))), " ");

    let begun = json!([{ "role": "user", "content": "Hi" }, { "role": "assistant", "content": "A" }]);
    let continued =
        json!({ "messages": begun, "continue_final_message": true, "add_generation_prompt": false });
    assert_eq!(answer(with(continued, always(whale))), " whale whale");
    let completion = server.ask(COMPLETIONS, &with(json!({ "prompt": "A" }), always(whale)));
    assert_eq!(completion["choices"][0]["text"], " whale whale");

    // A grammar sees escaped spaces and byte tokens as the bytes that they stand for.
    let schema = json!({ "name": "fixed", "schema": { "const": "a whale 🐋" } });
    let format =
        json!({ "response_format": { "type": "json_schema", "json_schema": schema }, "max_tokens": 30 });
    assert_eq!(answer(asking(CHAT, "Hi", format)), "\"a whale 🐋\"");
}
