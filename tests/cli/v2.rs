//! What only DeepSeek-V2 has. Its logits are checked in the suite's `references`.

use minke_testing::http::{CHAT, asking};
use minke_testing::{copy_fixture, fixture, read_json, scratch};

use crate::common::{minke, serve};

#[test]
fn a_full_context_ends_with_length() {
    let request = asking(CHAT, "Hi", serde_json::json!({ "ignore_eos": true }));
    let reply = serve(&fixture("v2.gguf"), "-c 40").ask(CHAT, &request);
    assert!(
        reply["choices"][0]["finish_reason"] == "length" && reply["usage"]["total_tokens"] == 40,
        "{reply}"
    );
}

#[test]
fn a_context_past_the_documented_one_is_warned_of() {
    let folder = scratch();
    let coder = folder.path().join("DeepSeek-Coder-V2-Lite.gguf");
    std::fs::copy(fixture("v2.gguf"), &coder).unwrap();
    for (model, documented) in [(fixture("v2.gguf"), 32_768), (coder, 131_072)] {
        assert_eq!(minke("inspect --backend cpu").model(&model).json()["plan"]["context"], documented);
        for more in [0, 1] {
            let log =
                minke(&format!("run Hi -n 1 --backend cpu -c {}", documented + more)).model(&model).both().1;
            assert_eq!(log.contains(&format!("documented for {documented} tokens")), more == 1, "{log}");
        }
    }
}

#[test]
fn its_larger_relatives_are_refused() {
    for (key, value) in [("topk_method", "group_limited_greedy"), ("scoring_func", "sigmoid")] {
        let folder = scratch();
        copy_fixture("v2", folder.path());
        let mut config = read_json(&fixture("v2/config.json"));
        config[key] = value.into();
        std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        minke("inspect").model(folder.path()).fails("routing of a larger", "V2-Lite");
    }
}

#[test]
fn the_tokenizers_settings_may_add_the_first_token() {
    let folder = scratch();
    copy_fixture("v2", folder.path());
    let ids = || minke("tokenize whale").model(folder.path()).ids();
    let plain = ids();
    let settings = r#"{"add_bos_token": true, "bos_token": {"content": "<|begin|>"}}"#;
    std::fs::write(folder.path().join("tokenizer_config.json"), settings).unwrap();
    assert_eq!(ids(), [vec![0], plain].concat());
}
