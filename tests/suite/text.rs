//! Tokenizers, prompts and answers as text.

use minke_testing::text::MIXED_TEXT;
use minke_testing::{read_json, reference};

use crate::common::minke;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Reference]): both_spellings_of_v4_tiny_give_the_recorded_ids);
}

fn both_spellings_of_v4_tiny_give_the_recorded_ids() {
    let folder = reference("reference/v4-tiny");
    let recorded = read_json(&folder.join("tokens.json"));
    let tokens: Vec<u32> = serde_json::from_value(recorded["tokens"].clone()).unwrap();
    let ids = |file, text: &str| minke("tokenize").model(&folder.join(file)).stdin(text).ids();
    for file in ["official", "bf16.gguf"] {
        assert_eq!(
            ids(file, recorded["text"].as_str().unwrap()),
            tokens[..recorded["text_tokens"].as_u64().unwrap() as usize]
        );
    }
    assert_eq!(ids("official", MIXED_TEXT), ids("bf16.gguf", MIXED_TEXT));
}
