//! A model's files mean what they mean to `transformers` and llama.cpp.

use std::fs;
use std::path::Path;

use minke_testing::http::{CHAT, asking};
use minke_testing::{copy_fixture, fixture, read_json, scratch};
use serde_json::{Value, json};

use crate::common::{minke, serve};

fn edit(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut json = read_json(path);
    change(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

#[test]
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

#[test]
fn a_rope_scaling_is_never_ignored_in_json() {
    let cases = [
        ("llama", "/rope_scaling", json!({ "type": "dynamic", "factor": 4 }), "rope_scaling.type"),
        ("llama", "/rope_scaling", json!({ "factor": 4 }), "rope_scaling.factor"),
        ("llama", "/rope_parameters/rope_type", json!("longrope"), "rope_parameters.rope_type"),
        ("decoders/qwen2", "/rope_scaling/attn_factor", json!(0.9), "rope_scaling.attn_factor"),
        ("decoders/qwen2", "/rope_scaling/truncate", json!(false), "rope_scaling.truncate"),
        ("v2", "/rope_parameters", json!({ "rope_type": "linear", "factor": 4 }), "linear"),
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

#[test]
fn a_setting_that_changes_the_maths_is_refused_by_name() {
    let cases = [
        ("granite", "mlp_bias", json!(true), "mlp_bias"),
        ("granite", "attention_bias", json!(false), "_proj.bias"),
        ("qwen3", "hidden_act", json!("gelu"), "hidden_act"),
        ("qwen3", "is_causal", json!(false), "is_causal"),
        ("qwen2", "layer_types", json!(["full_attention", "linear_attention"]), "layer_types"),
        ("granite-moe", "model_type", json!("granitemoeshared"), "granitemoeshared"),
    ];
    for (model, key, value, cause) in cases {
        let folder = scratch();
        copy_fixture(&format!("decoders/{model}"), folder.path());
        edit(&folder.path().join("config.json"), |config| config[key] = value);
        minke("run Hi -n 1 --backend cpu").model(folder.path()).fails(cause, "");
    }
}

#[test]
fn a_pre_tokenizer_is_not_guessed() {
    let folder = scratch();
    let model = folder.path().join("model.gguf");
    let mut bytes = fs::read(fixture("llama.gguf")).unwrap();
    let key = b"tokenizer.ggml.pre";
    let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
    bytes[at] = b'x';
    fs::write(&model, bytes).unwrap();
    minke("tokenize Hi").model(&model).fails("no tokenizer.ggml.pre", "--tokenizer");
}

#[test]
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

#[test]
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

#[test]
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
