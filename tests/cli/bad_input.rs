//! Bad input gets one line that names the cause and the way out.

use std::fs;
use std::path::Path;

use minke_testing::{Minke, copy_fixture, fixture, read_json, scratch, synth};

use crate::common::minke;

fn run(model: &Path) -> Minke {
    minke("run Hi -n 1 --backend cpu").model(model)
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The offset just past the first occurrence of `text`.
fn after(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap() + text.len()
}

/// Overwrites the start of a tensor's data in a safetensors file.
fn overwrite(path: &Path, tensor: &str, data: &[u8]) {
    edit(path, |bytes| {
        let start = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
        let header: serde_json::Value = serde_json::from_slice(&bytes[8..start]).unwrap();
        bytes[start + header[tensor]["data_offsets"][0].as_u64().unwrap() as usize..][..data.len()]
            .copy_from_slice(data);
    });
}

#[test]
fn truncated_files() {
    let folder = scratch();
    copy_fixture("v4", folder.path());
    for file in [synth(folder.path(), ""), folder.path().join("model.safetensors")] {
        for len in [fs::metadata(&file).unwrap().len() as usize - 100, 1000, 10] {
            edit(&file, |bytes| bytes.truncate(len));
            run(&file).fails("is truncated", "download it again");
        }
    }
}

#[test]
fn foreign_files() {
    let folder = scratch();
    run(folder.path()).fails("a folder with no model", "pass a GGUF");
    let file = folder.path().join("model.gguf");
    for (contents, cause) in [
        ("", "empty"),
        ("<!DOCTYPE html>", "a web page"),
        ("version https://git-lfs", "Git LFS"),
        ("\x7fELF", "neither"),
    ] {
        fs::write(&file, contents).unwrap();
        run(&file).fails(cause, "pass a GGUF");
    }
    run(&fixture("blocks.gguf")).fails("the architecture \"blocks\"", "use one of DeepSeek-V4, ");
}

#[test]
fn missing_files() {
    let folder = scratch();
    run(&folder.path().join("absent.gguf")).fails("cannot read", "check the path");
    let part = folder.path().join("m-00001-of-00002.gguf");
    fs::copy(fixture("llama.gguf"), &part).unwrap();
    run(&part).fails("m-00002-of-00002.gguf is missing", "download every file");

    copy_fixture("v4", folder.path());
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    run(folder.path()).fails("no tokenizer.json", "--tokenizer");
    fs::remove_file(folder.path().join("config.json")).unwrap();
    run(folder.path()).fails("config.json is missing", "download every file");
}

#[test]
fn unknown_tensor_types() {
    let folder = scratch();
    let model = synth(folder.path(), "");
    for (id, name) in [(40, "NVFP4 (40)"), (200, "200")] {
        // The type follows the name, the number of dimensions and two dimensions.
        edit(&model, |bytes| {
            let at = after(bytes, "blk.1.attn_kv.weight") + 4 + 2 * 8;
            bytes[at] = id;
        });
        run(&model).fails(&format!("\"blk.1.attn_kv.weight\" has the unsupported type {name}"), "Q8_0");
    }
}

#[test]
fn missing_and_misshapen_tensors() {
    let folder = scratch();
    let model = synth(folder.path(), "");
    edit(&model, |bytes| {
        let at = after(bytes, "blk.2.attn_sinks");
        bytes[at - 1] = b'z';
    });
    run(&model).fails("\"blk.2.attn_sinks.weight\" is missing", "download the model again");

    copy_fixture("v4", folder.path());
    let config = folder.path().join("config.json");
    fs::write(
        &config,
        fs::read_to_string(&config).unwrap().replace("\"q_lora_rank\": 72", "\"q_lora_rank\": 64"),
    )
    .unwrap();
    run(folder.path())
        .fails("has the shape [72, 160], but the model's settings make it [64, 160]", "download");
}

#[test]
fn rope_divisors_that_cannot_be_read() {
    let folder = scratch();
    let name = "rope_freqs.weight";
    let model = folder.path().join("model.gguf");
    fs::copy(fixture("llama.gguf"), &model).unwrap();
    edit(&model, |bytes| {
        let at = after(bytes, name) + 4;
        bytes[at..at + 8].fill(0);
    });
    run(&model).fails(&format!("{name:?} is empty"), "download the model again");
}

#[test]
fn expert_ids_out_of_range() {
    let folder = scratch();
    copy_fixture("v4", folder.path());
    for id in [11, -1, 1 << 32] {
        overwrite(
            &folder.path().join("model.safetensors"),
            "layers.0.ffn.gate.tid2eid",
            &i64::to_le_bytes(id),
        );
        run(folder.path())
            .fails(&format!("sends token 0 to expert {id}, but expert ids run from 0 to 10"), "download");
    }
}

#[test]
fn no_config_value_causes_a_panic() {
    for name in ["v4", "llama"] {
        let folder = scratch();
        copy_fixture(name, folder.path());
        let path = folder.path().join("config.json");
        let original = read_json(&path);
        for key in original.as_object().unwrap().keys() {
            for value in ["null", "0", "1", "4", "-1", "0.5", "4294967295", "1e99", "\"x\"", "[]"] {
                let mut config = original.clone();
                config[key] = serde_json::from_str(value).unwrap();
                fs::write(&path, config.to_string()).unwrap();
                let output = run(folder.path()).output();
                assert!(
                    matches!(output.status.code(), Some(0 | 1)),
                    "{key} = {value}: {}",
                    String::from_utf8_lossy(&output.stderr)
                );
            }
        }
    }
}

#[test]
fn bad_token_files() {
    let folder = scratch();
    let tokens = folder.path().join("tokens.json");
    let out = folder.path().join("out.npy");
    fs::write(&out, "kept").unwrap();
    for (json, cause, advice) in [
        ("[1, 301]", "token id 301 at position 1 is outside the vocabulary", "0 to 300"),
        ("[-1]", "token id -1 at position 0", "whole numbers"),
        ("[]", "the prompt is empty", "at least one token"),
        ("[1, 2, 3, 4, 5]", "has 5 tokens, but the context holds 4", "raise --ctx-size"),
        ("{\"ids\": [1]}", "has no tokens", "an array"),
        ("1 2", "not valid JSON", "an array"),
    ] {
        fs::write(&tokens, json).unwrap();
        minke("logits -c 4 --tokens")
            .arg(&tokens)
            .arg("--out")
            .arg(&out)
            .model(&fixture("v4"))
            .fails(cause, advice);
    }
    assert_eq!(fs::read(&out).unwrap(), b"kept");
    minke("synth --out")
        .arg(folder.path().join("absent/model.gguf"))
        .fails("cannot write", "check the folder");
}

#[test]
fn bad_prompts_and_options() {
    let run = |options: &str| minke(&format!("run {options}")).model(&fixture("v4"));
    run("").fails("the prompt is empty", "pass some text");
    run("--raw").arg("").fails("the prompt is empty", "pass some text");
    run("").stdin(b"caf\xe9").fails("UTF-8", "save it as UTF-8");
    run("--raw").stdin(" ".repeat(5 << 20)).fails("but the context holds 2048", "shorten it");
    minke("tokenize")
        .model(&fixture("llama"))
        .stdin(" ".repeat(5 << 20))
        .fails("white space in a row", "split up");
    run("Hi -c 4").fails("but the context holds 4", "raise --ctx-size");
    run("").stdin("?".repeat(3000)).fails("but the context holds 2048", "shorten it");
    run("Hi -c 9999").fails("--ctx-size is 9999", "1 to 2048");
    run("Hi --temp -1").fails("--temp is -1", "from 0");
    run("Hi --top-p nan").fails("--top-p is NaN", "0 to 1");
    minke("bench -p 3000").model(&fixture("v4")).fails("need a context of 3033", "lower them");
}

#[test]
fn bad_templates() {
    let run = |template| minke("run Hi --chat-template").arg(template).model(&fixture("v4"));
    run("{% if %}").fails("syntax error", "--chat-template");
    run("{{ raise_exception('no\nusers') }}").fails("no users", "--chat-template");
    run("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}")
        .fails("fuel", "--chat-template");
}

#[test]
fn weights_that_are_not_finite() {
    let folder = scratch();
    copy_fixture("v4", folder.path());
    overwrite(&folder.path().join("model.safetensors"), "layers.1.hc_attn_base", &f32::NAN.to_le_bytes());
    let output = run(folder.path()).output();
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8(output.stderr)
                .unwrap()
                .contains("error: the model's logits are not finite; ")
    );
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only on Linux can a test hide every adapter")]
fn no_adapter() {
    let run = |options: &str| {
        let minke = minke(&format!("run Hi -n 1 {options}")).model(&fixture("v4"));
        minke.env("VK_DRIVER_FILES", "/nonexistent").env("VK_ICD_FILENAMES", "/nonexistent")
    };
    run("--backend wgpu").fails("no GPU adapter", "--backend cpu");
    assert!(run("").both().1.contains("since there is no hardware GPU"));
}
