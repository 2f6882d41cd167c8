//! Tokenizers, prompts and answers as text.

use minke_testing::text::tokenizer;
use minke_testing::{fixture, scratch};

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
