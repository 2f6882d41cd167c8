//! A synthetic model's tokenizer: the control tokens, every byte, then ever longer runs of letters.

use minke_formats::byte_level_alphabet;
use minke_formats::gguf::Value;
use serde_json::json;

use crate::deepseek4::config::{Config, Generation};

/// BOS and EOS come first, as in the real vocabulary.
const CONTROL_TOKENS: [&str; 9] = [
    "<｜begin▁of▁sentence｜>",
    "<｜end▁of▁sentence｜>",
    "<｜▁pad▁｜>",
    "<｜User｜>",
    "<｜Assistant｜>",
    "<think>",
    "</think>",
    "｜DSML｜",
    "<｜System｜>",
];

/// A generation's control tokens. Only V4.1 has the system token, which is the last.
fn controls(generation: Generation) -> &'static [&'static str] {
    &CONTROL_TOKENS[..CONTROL_TOKENS.len() - usize::from(generation == Generation::V4)]
}

pub(super) struct Vocabulary {
    controls: &'static [&'static str],
    tokens: Vec<String>,
    merges: Vec<String>,
}

impl Vocabulary {
    /// The smallest vocabulary size: the control tokens, the bytes and one merge.
    pub fn least(generation: Generation) -> usize {
        controls(generation).len() + 256 + 1
    }

    pub fn new(config: &Config) -> Self {
        let size = config.vocabulary;
        let controls = controls(config.generation);
        let bytes = byte_level_alphabet();
        let mut tokens: Vec<_> =
            controls.iter().map(|&token| token.to_owned()).chain(bytes.map(String::from)).collect();
        let mut stems: Vec<_> =
            std::iter::once(bytes[usize::from(b' ')]).chain('a'..='z').map(String::from).collect();
        let mut merges = Vec::new();
        for (stem, letter) in
            (0..).flat_map(|stem| ('a'..='z').map(move |letter| (stem, letter))).take(size - tokens.len())
        {
            merges.push(format!("{} {letter}", stems[stem]));
            stems.push(format!("{}{letter}", stems[stem]));
            tokens.extend(stems.last().cloned());
        }
        Self { controls, tokens, merges }
    }

    pub fn into_gguf(self) -> [(String, Value); 8] {
        const CONTROL: i32 = 3;
        const NORMAL: i32 = 1;
        let types = (0..self.tokens.len()).map(|id| if id < self.controls.len() { CONTROL } else { NORMAL });
        let keys = [
            ("model", Value::String("gpt2".to_owned())),
            ("pre", Value::String("joyai-llm".to_owned())),
            ("token_type", Value::I32s(types.collect())),
            ("tokens", Value::Strings(self.tokens)),
            ("merges", Value::Strings(self.merges)),
            ("bos_token_id", Value::U32(0)),
            ("eos_token_id", Value::U32(1)),
            ("add_bos_token", Value::Bool(false)),
        ];
        keys.map(|(key, value)| (format!("tokenizer.ggml.{key}"), value))
    }

    pub fn into_json(self) -> serde_json::Value {
        let control = |(id, content)| {
            json!({
                "id": id, "content": content, "special": true,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        };
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
        let ids: serde_json::Map<_, _> =
            self.tokens.into_iter().zip((0..).map(|id: u32| id.into())).collect();
        json!({
            "version": "1.0",
            "added_tokens": Vec::from_iter(self.controls.iter().enumerate().map(control)),
            "pre_tokenizer": bytes,
            "decoder": bytes,
            "model": {"type": "BPE", "vocab": ids, "merges": self.merges},
        })
    }
}
