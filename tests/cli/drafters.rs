//! DSpark and MTP: their maths against mlx-vlm and llama.cpp, and the files that they come in.

use std::path::Path;

use minke_engine::Reuse;
use minke_formats::gguf::{Value, Writer};
use minke_formats::{Checkpoint, Entry, Tensor};
use minke_testing::drafters::fingerprint;
use minke_testing::{fixture, rewrite_header, scratch, synth};

use crate::common::minke;

/// Writes a model's drafter as a separate GGUF. Each pair in `renames` replaces part of a tensor's name.
fn extract(model: &Path, out: &Path, keys: Vec<(&str, Value)>, renames: &[(&str, &str)]) {
    let source = Checkpoint::open(model).unwrap();
    let rename = |name: &str| renames.iter().fold(name.to_owned(), |name, (old, new)| name.replace(old, new));
    let mut tensors = Vec::new();
    for name in source.names().filter(|name| name.starts_with("mtp.")) {
        let tensor = source.tensor(name).unwrap();
        let mut entry = Entry { name: rename(name), format: tensor.format(), shape: tensor.shape().to_vec() };
        let mut bytes = tensor.planes()[0].to_vec();
        if entry.name.ends_with("eh_proj.weight") {
            let halves = ["e", "h"].map(|half| source.tensor(&format!("mtp.0.{half}_proj.weight")).unwrap());
            let row =
                |row| halves.map(|half: &Tensor| half.slice_rows(row..row + 1).planes()[0].to_vec()).concat();
            bytes = (0..tensor.rows()).flat_map(row).collect();
            entry.shape[1] = 2 * tensor.cols();
        }
        if tensors.iter().all(|(known, _): &(Entry, _)| known.name != entry.name) {
            tensors.push((entry, bytes));
        }
    }
    let (entries, data): (Vec<_>, Vec<_>) = tensors.into_iter().unzip();
    let keys = Vec::from_iter(keys.into_iter().map(|(key, value)| (key.to_owned(), value)));
    let mut writer = Writer::new(std::fs::File::create(out).unwrap(), &keys, &entries).unwrap();
    for bytes in &data {
        writer.write(bytes).unwrap();
    }
    writer.finish().unwrap();
}

fn architecture(name: &str) -> (&'static str, Value) {
    ("general.architecture", Value::String(name.to_owned()))
}

fn ds4_dspark(block: u32, layers: &[u32]) -> Vec<(&'static str, Value)> {
    let counts = [("dspark.block_size", block), ("dspark.markov_rank", 256), ("dspark.noise_token_id", 383)];
    let others =
        [architecture("deepseek4-dspark"), ("dspark.target_layer_ids", Value::U32s(layers.to_vec()))];
    counts.map(|(key, count)| (key, Value::U32(count))).into_iter().chain(others).collect()
}

/// The names and keys are those in ds4's and llama.cpp's converters.
#[test]
fn each_converters_file_gives_the_same_draft_tokens() {
    let dflash = vec![
        architecture("dflash"),
        ("dflash.block_size", Value::U32(5)),
        ("dflash.target_layers", Value::U32s(vec![2, 3, 4])),
        ("tokenizer.ggml.mask_token_id", Value::U32(383)),
    ];
    let as_dflash = [
        ("mtp.0.main_proj", "fc"),
        ("mtp.0.main_norm", "enc.output_norm"),
        ("mtp.2.markov_head.", ""),
        ("mtp.2.confidence_head.proj", "conf_proj"),
        ("mtp.2.norm", "output_norm"),
        ("mtp.2.hc_head", "output_hc"),
        ("mtp.", "blk."),
    ];
    let as_nextn = [
        ("0.e_proj", "0.nextn.eh_proj"),
        ("0.h_proj", "0.nextn.eh_proj"),
        ("0.enorm", "0.nextn.enorm"),
        ("0.hnorm", "0.nextn.hnorm"),
        ("0.norm", "0.nextn.shared_head_norm"),
        ("mtp.0.hc_head", "output_hc"),
        ("mtp.0.", "blk.4."),
    ];
    for (kind, keys, renames) in [
        ("dspark", ds4_dspark(5, &[1, 2, 3]), &[][..]),
        ("dspark", dflash, &as_dflash),
        ("mtp", vec![architecture("deepseek4_mtp_support")], &[]),
        ("mtp", vec![architecture("deepseek4")], &as_nextn),
    ] {
        let folder = scratch();
        let model = synth(folder.path(), &format!("--drafter {kind}"));
        let apart = folder.path().join("apart.gguf");
        extract(&model, &apart, keys, renames);
        assert!(fingerprint([&model, &apart], Reuse::All) == fingerprint([&model; 2], Reuse::All));
        minke("run hi").model(&apart).fails("only a drafter", "with --draft");
    }
}

#[test]
fn auto_takes_a_drafter_nearby_if_it_fits() {
    let folder = scratch();
    let other = scratch();
    synth(folder.path(), "");
    let drafter = folder.path().join("Tiny-DSpark-support.gguf");
    extract(&synth(other.path(), "--drafter dspark"), &drafter, ds4_dspark(5, &[1, 2, 3]), &[]);
    let inspect =
        |options: &str| minke(&format!("inspect --backend cpu -c 4096 {options}")).model(folder.path());
    let [auto, lookup, off] = ["", "--draft lookup", "--draft off"].map(|options| inspect(options).json());
    assert!(auto["drafts"].as_str().unwrap().contains("Tiny-DSpark-support.gguf"), "{auto}");
    assert_eq!((lookup["drafts"].as_str(), off["drafts"].as_str()), (Some("by lookup"), None));

    let tight = format!("--cache-ram 0 --memory {}", auto["plan"]["total_bytes"]);
    let report = inspect(&tight).json();
    assert!(
        report["drafts"].as_str().unwrap().starts_with("by lookup, since there is no room for the DSpark")
    );
    assert_eq!(report["plan"]["fits"], true);
    let named = inspect(&tight).arg("--draft").arg(folder.path()).json();
    assert!(named["plan"]["refusal"].as_str().unwrap().ends_with("or pass --draft lookup"), "{named}");

    let run = |draft: &str| {
        minke(&format!("run hi --backend cpu -n 30 --seed 1 --reasoning off --draft {draft}"))
            .model(folder.path())
            .both()
    };
    let [(drafted, log), (plain, _)] = ["auto", "off"].map(run);
    assert!(drafted == plain && log.contains("drafts: by the DSpark in"), "{log}");
}

#[test]
fn a_wrong_drafter_is_named() {
    let folder = scratch();
    let other = scratch();
    let third = scratch();
    let model = synth(folder.path(), "--drafter dspark");
    let apart = other.path().join("apart.gguf");
    let run = |model: &Path, drafter: &Path| minke("run hi --backend cpu --draft").arg(drafter).model(model);
    run(&model, Path::new("of")).fails("--draft of is no file", "auto, lookup, off");
    run(&model, &fixture("v4")).fails("has no drafter", "published with the model");
    run(&fixture("llama"), &model).fails("only DeepSeek-V4 and V4.1", "--draft lookup");
    run(&synth(other.path(), "--vocab 400"), &model)
        .fails("does not suit the model", "published with the model");
    for (keys, cause) in
        [(ds4_dspark(8, &[1, 2, 3]), "from 1 to 7"), (ds4_dspark(5, &[40, 41, 42]), "layers, up to 3")]
    {
        extract(&model, &apart, keys, &[]);
        assert!(run(&model, &apart).error().contains(cause));
    }

    // The model itself is sound, so it still answers.
    let damaged = synth(third.path(), "--drafter mtp --recipe official");
    rewrite_header(&damaged.join("model.safetensors"), 0, |header| {
        let tensor = header.remove("mtp.0.hnorm.weight").unwrap();
        header.insert("stray".to_owned(), tensor);
    });
    let (_, log) = minke("run hi --backend cpu -n 1").model(&damaged).both();
    assert!(
        log.contains("by lookup, since the model's drafter cannot be used") && log.contains("hnorm"),
        "{log}"
    );
}
