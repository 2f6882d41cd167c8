//! Tokenizers from a GGUF and from JSON.

use minke_testing::fixture;
use minke_testing::text::{MIXED_TEXT, tokenizer};

#[test]
fn a_gguf_tokenizes_as_its_json_and_bytes_come_back() {
    let text = format!("<|turn|>{MIXED_TEXT}<|end|>");
    let json = tokenizer(&fixture("llama"));
    let gguf = tokenizer(&fixture("llama.gguf"));
    let ids = json.encode(&text).unwrap();
    assert!(ids.len() < text.len() - 14, "some merges apply");
    assert_eq!(gguf.encode(&text).unwrap(), ids);
    for tokenizer in [json, gguf] {
        assert_eq!(ids.iter().flat_map(|&id| tokenizer.bytes(id)).collect::<Vec<_>>(), text.as_bytes());
    }
}
