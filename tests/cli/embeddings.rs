//! Embeddings through the library: what a model's files declare, and what downloading and converting keep of it.

use std::fs;
use std::path::Path;

use minke::{Backend, EmbeddingOptions, ErrorKind, Model, Options, Pooling, Precision, Session};
use minke_testing::embeddings::{MODEL, assert_close, copy_with_pooling, recorded, texts};
use minke_testing::http::with;
use minke_testing::hub::{Hub, files_in};
use minke_testing::{bits, copy_fixture, fixture, read_json, scratch};
use serde_json::{Value, json};

use crate::common::{HubCommand, minke};

fn load(model: Model) -> Session {
    let mut options = Options::default();
    options.backend = Backend::Cpu;
    options.precision = Precision::Exact;
    options.parallel = 2;
    model.load(&options).unwrap()
}

fn open(path: &Path) -> Session {
    load(Model::open(path).unwrap())
}

fn vectors(path: &Path) -> Vec<Vec<f32>> {
    open(path).embed(texts()).unwrap().vectors
}

fn convert(model: &Path, out: &Path) -> minke_testing::Minke {
    minke("convert --type bf16 --out").arg(out).model(model)
}

#[test]
fn texts_and_their_ids_give_the_recorded_vectors() {
    let mut session = open(&fixture(MODEL));
    let tokens: Vec<Vec<u32>> = serde_json::from_value(recorded("tokens")).unwrap();
    let embeddings = session.embed(texts()).unwrap();
    assert_close(&embeddings.vectors, "last");
    assert_eq!(embeddings.usage.prompt_tokens, tokens.concat().len());
    assert_eq!(bits(&session.embed(tokens).unwrap().vectors), bits(&embeddings.vectors));

    let mut options = EmbeddingOptions::default();
    options.dimensions = Some(16);
    assert_close(&session.embed_with(texts(), &options).unwrap().vectors, "shortened");
}

#[test]
fn a_bad_input_is_named_and_the_session_goes_on() {
    let mut session = open(&fixture(MODEL));
    let error = session.embed(["fine", &"7".repeat(512)]).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::PromptTooLong { tokens: 513, context: 512, .. }));
    assert!(error.to_string().starts_with("in input 1, "), "{error}");
    assert_eq!(session.embed([""]).unwrap_err().kind(), ErrorKind::InvalidRequest);
    assert_eq!(session.embed([vec![272]]).unwrap_err().kind(), ErrorKind::InvalidRequest);
    assert_eq!(session.embed(["7".repeat(511)]).unwrap().usage.prompt_tokens, 512);
}

#[test]
fn both_forms_of_a_pooling_config_are_read_and_converted() {
    for (config, name) in [
        (json!({ "pooling_mode": "cls" }), "cls"),
        (json!({ "pooling_mode": ["mean"], "pooling_mode_cls_token": true }), "mean"),
        (json!({ "pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false }), "cls"),
        (json!({ "pooling_mode_cls_token": false, "pooling_mode_mean_tokens": true }), "mean"),
    ] {
        let folder = scratch();
        copy_with_pooling(folder.path(), &config);
        assert_close(&vectors(folder.path()), name);
        let gguf = folder.path().join("model.gguf");
        convert(folder.path(), &gguf).both();
        assert_close(&vectors(&gguf), name);
    }
}

#[test]
fn a_model_without_an_lm_head_only_embeds_even_as_a_gguf() {
    let folder = scratch();
    let gguf = folder.path().join("model.gguf");
    convert(&fixture(MODEL), &gguf).both();
    assert_close(&vectors(&gguf), "last");
    let tokens = folder.path().join("tokens.json");
    fs::write(&tokens, "[1, 2]").unwrap();
    for model in [fixture(MODEL), gguf] {
        let logits = minke("logits --trace").arg(folder.path().join("trace")).arg("--tokens").arg(&tokens);
        for command in [minke("run Hi"), minke("run Hi --raw"), logits] {
            command.arg("--backend=cpu").model(&model).fails("has no LM head", "use another model");
        }
    }
}

/// Qwen3-Embedding-0.6B is saved like this.
#[test]
fn a_backbone_with_tied_embeddings_also_generates() {
    let folder = scratch();
    copy_fixture(MODEL, folder.path());
    let config = folder.path().join("config.json");
    fs::write(&config, with(read_json(&config), json!({ "tie_word_embeddings": true })).to_string()).unwrap();
    let mut session = open(folder.path());
    let mut generation = session.generation();
    generation.max_tokens = Some(3);
    generation.ignore_eos = true;
    let reply = session.answer(session.raw_prompt("The").unwrap(), generation).unwrap().reply().unwrap();
    assert_eq!(reply.usage.answer_tokens, 3);
    assert_close(&session.embed(texts()).unwrap().vectors, "last");
}

#[test]
fn a_download_has_the_pooling_and_an_older_one_still_opens() {
    let hub = Hub::serving(files_in(&fixture(MODEL)));
    let snapshot = hub.minke("pull org/tiny").stdout();
    let snapshot = Path::new(snapshot.trim_end());
    assert_close(&vectors(snapshot), "last");
    fs::remove_file(snapshot.join("modules.json")).unwrap();
    hub.minke("pull org/tiny --offline").stdout();
}

#[test]
fn no_pooling_is_guessed() {
    let error = open(&fixture("llama")).embed(["Hi"]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidRequest);
    assert!(error.to_string().contains("declare no pooling") && error.to_string().contains("with_pooling"));

    // Converters tend to copy the top folder's files alone.
    let folder = scratch();
    copy_fixture(MODEL, folder.path());
    for (lost, cause) in [("1_Pooling/config.json", "config.json is missing"), ("modules.json", "no pooling")]
    {
        fs::remove_file(folder.path().join(lost)).unwrap();
        let error = open(folder.path()).embed(["Hi"]).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("with_pooling"), "{error}");
        let model = Model::open(folder.path()).unwrap().with_pooling(Pooling::Last).unwrap();
        assert_close(&load(model).embed(texts()).unwrap().vectors, "last");
    }
}

#[test]
fn what_would_change_the_vectors_is_refused_by_name() {
    let third_module = |class: &str, path: &str| {
        let mut modules = read_json(&fixture(MODEL).join("modules.json"));
        modules[2] = json!({ "type": class, "path": path });
        modules
    };
    let config = |more: Value| with(read_json(&fixture(MODEL).join("config.json")), more);
    let pooling = "1_Pooling/config.json";
    let prompts = json!({ "prompts": { "query": "Query: " }, "default_prompt_name": "query" });
    for (file, contents, cause) in [
        ("modules.json", third_module("sentence_transformers.models.Dense", "2_Dense"), "models.Dense"),
        ("modules.json", third_module("custom.Normalize", "2_Normalize"), "custom.Normalize"),
        ("modules.json", json!([]), "without a Pooling module"),
        ("modules.json", json!({}), "modules.json is not valid JSON"),
        (pooling, json!({ "pooling_mode": "weightedmean" }), "\"weightedmean\""),
        (pooling, json!({ "pooling_mode_max_tokens": true }), "\"max\""),
        (
            pooling,
            json!({ "pooling_mode_cls_token": true, "pooling_mode_lasttoken": true }),
            "cls + lasttoken",
        ),
        (pooling, json!({ "pooling_mode": "mean", "include_prompt": false }), "include_prompt"),
        ("sentence_bert_config.json", json!({ "do_lower_case": true }), "do_lower_case"),
        (
            "sentence_bert_config.json",
            json!({ "modality_config": { "message": { "format": "flat" } } }),
            "message",
        ),
        ("config_sentence_transformers.json", prompts, "default_prompt_name"),
        ("config_sentence_transformers.json", json!({ "truncate_dim": 8 }), "truncate_dim"),
        ("config.json", config(json!({ "auto_map": { "AutoModel": "code.Model" } })), "auto_map"),
        ("config.json", config(json!({ "architectures": ["Qwen3BiModel"] })), "non-causal"),
        ("config.json", config(json!({ "is_causal": false })), "is_causal"),
    ] {
        let folder = scratch();
        copy_fixture(MODEL, folder.path());
        fs::write(folder.path().join(file), contents.to_string()).unwrap();
        let error = Model::open(folder.path()).and_then(|model| load(model).embed(["Hi"])).unwrap_err();
        assert!(
            error.kind() == ErrorKind::ModelFile && error.to_string().contains(cause),
            "{cause}: {error}"
        );
        let error = convert(folder.path(), &folder.path().join("model.gguf")).error();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_rerankers_gguf_is_refused() {
    let mut bytes = fs::read(fixture("qwen3-embedding.gguf")).unwrap();
    let key = b"qwen3.pooling_type";
    // The key's type, of four bytes, lies before its value.
    let value = bytes.windows(key.len()).position(|window| window == key).unwrap() + key.len() + 4;
    for (number, cause) in [(4, "a reranker's pooling"), (9, "the pooling type 9"), (0, "no pooling")] {
        bytes[value] = number;
        let folder = scratch();
        fs::write(folder.path().join("model.gguf"), &bytes).unwrap();
        let error = open(folder.path()).embed(["Hi"]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
