//! `minke convert`: from safetensors to GGUF, and quantization.

use std::fs;
use std::path::{Path, PathBuf};

use minke_formats::{Checkpoint, Format};
use minke_testing::{Device, Driver, Recorded, copy_fixture, engine, fixture, scratch, settings};

use crate::common::minke;

fn convert(source: &Path, kind: &str, folder: &Path) -> PathBuf {
    let out = folder.join(format!("{kind}.gguf"));
    minke(&format!("convert --type {kind} --out")).arg(&out).model(source).stdout();
    out
}

#[test]
fn bf16_changes_neither_logits_nor_prompts() {
    for name in ["v4", "v2", "llama"] {
        let folder = scratch();
        let gguf = convert(&fixture(name), "bf16", folder.path());
        let recorded = Recorded::from_fixture(gguf.clone(), name);
        recorded.assert_exact(
            &engine(&gguf, [Device::Cpu.open()], &settings(|_| {})).logits(&recorded.tokens, 200),
        );
        // For V4, the effort's words also show that the revision has come along.
        let ids = |model: &Path| {
            minke("tokenize --chat --reasoning-effort max")
                .arg("It dives 20 m, <think> 🐋")
                .model(model)
                .ids()
        };
        assert_eq!(ids(&gguf), ids(&fixture(name)));

        let again = scratch();
        assert!(fs::read(convert(&gguf, "bf16", again.path())).unwrap() == fs::read(gguf).unwrap(), "{name}");
    }
}

#[test]
fn each_llama_style_family_comes_out_as_from_the_gguf_package() {
    for family in ["mistral", "mixtral", "qwen2", "qwen3", "qwen3-moe", "granite", "granite-moe"] {
        let folder = scratch();
        let name = format!("decoders/{family}");
        let gguf = convert(&fixture(&name), "bf16", folder.path());
        let [ours, theirs] =
            [&gguf, &fixture(&format!("{name}.gguf"))].map(|path| Checkpoint::open(path).unwrap());
        assert!(ours.names().count() > 1 && ours.names().eq(theirs.names()), "{family}");
        for name in ours.names() {
            let values = |checkpoint: &Checkpoint| checkpoint.tensor(name).unwrap().to_f32();
            assert!(values(&ours) == values(&theirs), "{family}: {name}");
        }

        let mut recorded = Recorded::from_fixture(gguf.clone(), &name);
        let mut engine = engine(&gguf, [Device::Cpu.open()], &settings(|_| {}));
        if ["mistral", "qwen2"].contains(&family) {
            // llama.cpp has no sliding window for them, so the declared context ends with the window.
            let architecture: &str = ours.config().get("general.architecture").unwrap();
            assert_eq!(ours.config().get::<usize>(&format!("{architecture}.context_length")).unwrap(), 13);
            recorded.tokens.truncate(13);
            recorded.logits.truncate(13);
        }
        recorded.assert_exact(&engine.logits(&recorded.tokens, 10));
    }
}

#[test]
fn what_llama_cpp_would_compute_differently_is_not_converted() {
    let folder = scratch();
    let command = minke("convert --out").arg(folder.path().join("model.gguf"));
    command.model(&fixture("decoders/qwen3-moe-mixed")).fails("dense layers", "use the model as it is");
}

#[test]
fn a_llama_comes_out_as_from_the_gguf_package() {
    let folder = scratch();
    let [ours, theirs] = [convert(&fixture("llama"), "bf16", folder.path()), fixture("llama.gguf")]
        .map(|path| Checkpoint::open(&path).unwrap());
    assert!(ours.names().count() > 1 && ours.names().eq(theirs.names()));
    for name in ours.names().filter(|&name| name != "rope_freqs.weight") {
        assert!(
            ours.tensor(name).unwrap().planes()[0][..] == theirs.tensor(name).unwrap().planes()[0][..],
            "{name}"
        );
    }
    for key in ["pre", "tokens", "token_type", "merges", "bos_token_id", "eos_token_id", "add_bos_token"]
        .map(|key| format!("tokenizer.ggml.{key}"))
    {
        assert!(theirs.config().raw(&key).is_some(), "{key}");
        assert_eq!(ours.config().raw(&key), theirs.config().raw(&key), "{key}");
    }
}

#[test]
fn quantising_spares_what_it_should() {
    let folder = scratch();
    let source = Checkpoint::open(&fixture("v4")).unwrap();
    for (kind, format) in [("q8_0", Format::Q8_0), ("q4_0", Format::Q4_0)] {
        let gguf = Checkpoint::open(&convert(&fixture("v4"), kind, folder.path())).unwrap();
        let tensor = |name: &str| gguf.tensor(&format!("blk.1.{name}.weight")).unwrap();
        // attn_q_b has rows of 72 values, which are no whole blocks.
        let formats = ["attn_kv", "attn_q_b", "ffn_up_exps", "ffn_gate_inp", "hc_ffn_fn", "ffn_norm"]
            .map(|name| tensor(name).format());
        assert_eq!(formats, [format, Format::BF16, Format::MXFP4, Format::BF16, Format::F32, Format::F32]);
        let experts = (0..11).flat_map(|expert| {
            source.tensor(&format!("layers.1.ffn.experts.{expert}.w3.weight")).unwrap().to_f32()
        });
        assert!(experts.map(f32::to_bits).eq(tensor("ffn_up_exps").to_f32().into_iter().map(f32::to_bits)));
    }
}

#[test]
fn a_failure_leaves_every_file_as_it_was() {
    let folder = scratch();
    copy_fixture("v4", folder.path());
    let gguf = convert(folder.path(), "q8_0", folder.path());
    let contents = || {
        let paths = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
        paths
            .map(|path| (path.clone(), fs::read(path).unwrap()))
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    let before = contents();
    minke("convert --out").arg(&gguf).model(&gguf).fails("one of the files that are read", "another name");
    minke("convert --out")
        .arg(folder.path().join("model.safetensors"))
        .model(folder.path())
        .fails("one of the files that are read", "another name");
    minke("synth --out").arg(&gguf).fails("is a real model", "another name");
    minke("eval")
        .arg(folder.path().join("config.json"))
        .arg("--save")
        .arg(&gguf)
        .model(&gguf)
        .fails("one of the files that are read", "another name");
    // As a writer that was killed leaves it.
    fs::write(folder.path().join("minke-a1B2c3.partial"), "GGUF").unwrap();
    minke("synth --recipe official --out").arg(folder.path()).fails("is not empty", "a new folder");
    if cfg!(unix) {
        // The write fails once the file has grown to a few blocks.
        let script = "trap '' XFSZ; ulimit -f 100; exec \"$0\" convert --type bf16 -m \"$1\" --out \"$2\"";
        let mut shell = std::process::Command::new("sh");
        let output = shell
            .args(["-c", script, env!("CARGO_BIN_EXE_minke")])
            .arg(folder.path())
            .arg(&gguf)
            .output()
            .unwrap();
        assert!(String::from_utf8(output.stderr).unwrap().starts_with("error: cannot write"));
    }
    assert!(contents() == before);
}
