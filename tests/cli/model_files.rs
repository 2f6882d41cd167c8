//! A model's files mean what they mean to `transformers` and llama.cpp.

use std::fs;
use std::path::Path;

use minke_testing::http::{CHAT, asking};
use minke_testing::{
    Device, Driver, Recorded, copy_fixture, engine, fixture, read_json, rewrite_header, scratch, settings,
};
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
        ("qwen3-moe", "shared_expert_intermediate_size", json!(32), "shared_expert_intermediate_size"),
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
fn config_keys_mean_what_they_mean_to_transformers() {
    type Change = fn(&mut Value);
    let cases: [(&str, Change); 4] = [
        // The file has a head that differs from the embedding.
        ("qwen3", |config| config["tie_word_embeddings"] = json!(true)),
        ("qwen2", |config| config["rope_scaling"]["attn_factor"] = json!(0.88)),
        ("mistral", |config| config["rope_scaling"]["rope_theta"] = config["rope_theta"].take()),
        ("mixtral", |config| {
            config["sliding_window"] = json!(1024);
            config["layer_types"] = json!(["linear_attention"]);
        }),
    ];
    for (model, change) in cases {
        let folder = scratch();
        let name = format!("decoders/{model}");
        copy_fixture(&name, folder.path());
        edit(&folder.path().join("config.json"), change);
        let recorded = Recorded::from_fixture(folder.path().to_owned(), &name);
        let mut engine = engine(folder.path(), [Device::Cpu.open()], &settings(|_| {}));
        recorded.assert_exact(&engine.logits(&recorded.tokens, 60));
    }
}

#[test]
fn a_foreign_quantization_is_not_taken_for_a_damaged_download() {
    let folder = scratch();
    copy_fixture("decoders/qwen2", folder.path());
    edit(&folder.path().join("config.json"), |config| {
        config["quantization_config"] = json!({ "quant_method": "awq" })
    });
    rewrite_header(&folder.path().join("model.safetensors"), 0, |header| {
        let entry = header.remove("model.layers.0.self_attn.q_proj.weight").unwrap();
        header.insert("model.layers.0.self_attn.q_proj.qweight".to_owned(), entry);
    });
    minke("run Hi").model(folder.path()).fails("quantized by awq", "a GGUF");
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
