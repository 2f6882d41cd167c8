//! The published checkpoints, as far as their tensor listings tell. Each is served as headers followed by zeros.

use std::collections::BTreeMap;
use std::io::Read;

use minke_formats::gguf::{Value as Key, Writer};
use minke_formats::{Bytes, Checkpoint, Format};
use minke_models::Model;
use minke_models::synth::{Preset, Recipe, Settings, Synth};
use minke_testing::hub::{File, Hub};
use minke_testing::{Minke, read_json, reference};
use serde_json::{Value, json};

use crate::common::HubCommand;
use crate::support::Need;
use crate::{Suite, tests};

/// A listing, its config, and what is expected: dialect, revision, and GB for each token.
type Published = (&'static str, &'static str, &'static str, &'static str, f64);

const APRIL: &str = "v4-flash/config.json";

const JULY: &str = "v4-flash-0731/config.rebuilt.json";

const PUBLISHED: [Published; 9] = [
    ("v4-flash", APRIL, "official", "april", 11.21),
    ("v4-flash", "v4-flash/config.first-release.json", "official", "april", 11.21),
    ("v4-flash-0731", JULY, "official", "0731", 11.21),
    ("mlx-community-4bit", APRIL, "MLX", "april", 7.44),
    ("mlx-community-2bit-dq", APRIL, "MLX", "april", 6.15),
    ("gguf-ds4-q2", APRIL, "GGUF from ds4", "april", 9.56),
    ("gguf-hf2q-q2", JULY, "GGUF from hf2q", "0731", 8.93),
    ("gguf-unsloth-ud-iq3_xxs", JULY, "GGUF from Unsloth", "0731", 9.20),
    ("gguf-unsloth-ud-q2_k_xl", JULY, "GGUF from Unsloth", "0731", 8.78),
];

pub fn register(suite: &mut Suite) {
    for (index, (name, config, dialect, revision, gigabytes)) in PUBLISHED.into_iter().enumerate() {
        suite.add(format!("listings::{index}/{name}"), &[Need::Reference], move || {
            let rows = listing(&format!("{name}/tensors.rebuilt.tsv.gz"));
            let report = inspect(&if name.starts_with("gguf") {
                gguf(name, config, &rows)
            } else {
                safetensors(config, &rows)
            })
            .json();
            assert_eq!((&report["dialect"], &report["revision"]), (&json!(dialect), &json!(revision)));
            let bytes = |apart| {
                rows.iter().filter(|row| row.name.starts_with("mtp.") == apart).map(|row| row.bytes).sum()
            };
            assert_eq!(
                [&report["weight_bytes"], &report["drafter_bytes"]].map(Value::as_u64),
                [false, true].map(bytes).map(Some)
            );
            assert_all_used(&report);
            let ratio = report["bytes_per_token"].as_f64().unwrap() / 1e9 / gigabytes;
            assert!((0.98..1.02).contains(&ratio), "{ratio}");
        });
    }
    tests!(suite.add([Need::Reference]):
        a_pruned_checkpoint_binds_from_its_real_headers,
        stacked_experts_under_official_names_bind,
        pro_binds_and_needs_more_than_any_mac,
        all_fp8_binds,
        relatives_are_refused_by_name,
        v41_binds_in_every_dialect,
        drafters_bind_from_files_of_their_own,
    );
}

#[derive(Clone)]
struct Row {
    name: String,
    kind: String,
    /// The dimensions, in the order in which the file lists them.
    dims: Vec<u64>,
    bytes: u64,
}

fn text(path: &str) -> String {
    let bytes = std::fs::read(reference("checkpoints").join(path)).unwrap();
    let mut text = String::new();
    if path.ends_with(".gz") {
        flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut text)
    } else {
        (&bytes[..]).read_to_string(&mut text)
    }
    .unwrap();
    text
}

fn listing(path: &str) -> Vec<Row> {
    let row = |line: &str| {
        let [name, kind, dims, bytes, ..] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let dims =
            dims.trim_matches(['[', ']']).split(['x', ',']).map(|dim| dim.trim().parse().unwrap()).collect();
        Row { name: name.to_owned(), kind: kind.to_owned(), dims, bytes: bytes.parse().unwrap() }
    };
    text(path).lines().skip(1).map(row).collect()
}

fn inspect(hub: &Hub) -> Minke {
    hub.minke("inspect org/tiny --backend cpu --memory 512GiB")
}

fn assert_all_used(report: &Value) {
    assert_eq!(report["unused_tensors"], json!([]), "{}", report["drafts"]);
}

fn shard(header: &Value) -> File {
    let data = header
        .as_object()
        .unwrap()
        .values()
        .filter_map(|tensor| tensor["data_offsets"][1].as_u64())
        .max()
        .unwrap();
    let head = [&(header.to_string().len() as u64).to_le_bytes()[..], header.to_string().as_bytes()].concat();
    File { size: head.len() as u64 + data, head }
}

fn with_config(config: &str, mut files: BTreeMap<String, File>) -> Hub {
    files.insert("config.json".to_owned(), text(config).into_bytes().into());
    Hub::serving(files)
}

/// Shards end wherever they happen to, so some scales lie in another one than their weights.
fn shards(rows: &[Row]) -> BTreeMap<String, File> {
    let shards = rows.chunks(rows.len().div_ceil(7)).enumerate().map(|(index, rows)| {
        let entries = rows.iter().scan(0, |end, Row { name, kind, dims, bytes }| {
            *end += bytes;
            Some((name.clone(), json!({"dtype": kind, "shape": dims, "data_offsets": [*end - bytes, *end]})))
        });
        (format!("model-{index}.safetensors"), shard(&entries.collect()))
    });
    shards.collect()
}

fn safetensors(config: &str, rows: &[Row]) -> Hub {
    with_config(config, shards(rows))
}

/// No published header is at hand. These are llama.cpp's keys, with each maker's reported habits.
fn gguf_keys(name: &str, config: &str) -> Vec<(String, Key)> {
    const COUNTS: &str = "block_count=43 context_length=1048576 embedding_length=4096 attention.head_count=64 \
        attention.head_count_kv=1 attention.key_length=512 attention.q_lora_rank=1024 attention.sliding_window=128 \
        attention.output_group_count=8 attention.output_lora_rank=1024 attention.indexer.head_count=64 \
        attention.indexer.key_length=128 attention.indexer.top_k=512 rope.dimension_count=64 expert_count=256 \
        expert_used_count=6 expert_shared_count=1 expert_feed_forward_length=2048 expert_gating_func=4 \
        hash_layer_count=3 hyper_connection.count=4 hyper_connection.sinkhorn_iterations=20";
    const NUMBERS: &str = "rope.freq_base=1e4 attention.compress_rope_freq_base=16e4 expert_weights_scale=1.5 \
        attention.layer_norm_rms_epsilon=1e-6 hyper_connection.epsilon=1e-6";
    let pairs = |text: &'static str| text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let mut keys: Vec<_> =
        pairs(COUNTS).map(|(key, value)| (key, Key::U32(value.parse().unwrap()))).collect();
    keys.extend(pairs(NUMBERS).map(|(key, value)| (key, Key::F32(value.parse().unwrap()))));
    let mut ratios: Vec<i32> =
        serde_json::from_value(read_json(&reference("checkpoints").join(config))["compress_ratios"].clone())
            .unwrap();
    let limits = Key::F32s(vec![10.0; 43]);
    let mut general = vec![("general.architecture", "deepseek4")];
    match name.split('-').nth(1).unwrap() {
        "ds4" => keys.extend([("vocab_size", Key::U32(129_280)), ("nextn_predict_layers", Key::U32(1))]),
        "hf2q" => {
            ratios.truncate(43);
            general
                .extend([("tokenizer.ggml.pre", "deepseek-v3"), ("general.name", "DeepSeek-V4-Flash-0731")]);
        }
        _ => general.push(("general.quantized_by", "Unsloth")),
    }
    keys.extend((!name.contains("ds4")).then(|| ("swiglu_clamp_shexp", limits.clone())));
    keys.extend([("swiglu_clamp_exp", limits), ("attention.compress_ratios", Key::I32s(ratios))]);
    let general = general.into_iter().map(|(key, text)| (key.to_owned(), Key::String(text.to_owned())));
    general.chain(keys.into_iter().map(|(key, value)| (format!("deepseek4.{key}"), value))).collect()
}

fn gguf_part(keys: &[(String, Key)], rows: &[Row]) -> File {
    // A last key whose value is known marks where the writer's padding starts.
    let keys = [keys, &[("end".to_owned(), Key::Bool(true))]].concat();
    let mut head = Writer::new(Vec::new(), &keys, &[]).unwrap().finish().unwrap();
    head.truncate(head.iter().rposition(|&byte| byte == 1).unwrap() + 1);
    head[8..16].copy_from_slice(&(rows.len() as u64).to_le_bytes());
    let mut offset = 0u64;
    for Row { name, kind, dims, bytes } in rows {
        let id = match kind.strip_suffix(')').and_then(|kind| kind.split_once('(')) {
            Some((_, id)) => id.parse().unwrap(),
            None if kind == "I8" => 24,
            None => Format::GGML
                .into_iter()
                .chain([Format::I32])
                .find(|format| format.name() == kind)
                .unwrap()
                .ggml_type()
                .unwrap(),
        };
        head.extend(
            [&(name.len() as u64).to_le_bytes()[..], name.as_bytes(), &(dims.len() as u32).to_le_bytes()]
                .concat(),
        );
        head.extend([bytemuck::cast_slice(dims), &u32::to_le_bytes(id)[..], &offset.to_le_bytes()].concat());
        offset += bytes.next_multiple_of(32);
    }
    File { size: head.len().next_multiple_of(32) as u64 + offset, head }
}

/// Unsloth's first part has the keys and no tensors.
fn gguf(name: &str, config: &str, rows: &[Row]) -> Hub {
    let keys = gguf_keys(name, config);
    if !name.contains("unsloth") {
        return Hub::serving([("model.gguf".to_owned(), gguf_part(&keys, rows))].into());
    }
    let parts =
        std::iter::once(gguf_part(&keys, &[])).chain(rows.chunks(660).map(|rows| gguf_part(&[], rows)));
    Hub::serving((1..).map(|part| format!("UD/model-0000{part}-of-00004.gguf")).zip(parts).collect())
}

fn a_pruned_checkpoint_binds_from_its_real_headers() {
    let headers: BTreeMap<String, Value> =
        serde_json::from_str(&text("v4-flash-0731-reap160/headers.json.gz")).unwrap();
    let hub = with_config(
        "v4-flash-0731-reap160/config.json",
        headers.iter().map(|(name, header)| (name.clone(), shard(header))).collect(),
    );
    let report = inspect(&hub).json();
    assert_eq!((&report["experts"], &report["revision"]), (&json!(160), &json!("0731")));
    assert!(report["drafts"].as_str().unwrap().starts_with("by the DSpark"));
    assert_all_used(&report);
    assert!(hub.state().requests.iter().map(|(_, range)| range.end - range.start).sum::<u64>() < 20 << 20);
}

/// The index has only names. The shapes are the official ones, in 8 bits and groups of 64 where there are scales.
fn stacked_experts_under_official_names_bind() {
    let index: Value =
        serde_json::from_str(&text("mlx-pipenetwork-mixed-4-8/model.safetensors.index.json.gz")).unwrap();
    let official: BTreeMap<_, _> =
        listing("v4-flash/tensors.rebuilt.tsv.gz").into_iter().map(|row| (row.name.clone(), row)).collect();
    let names = index["weight_map"].as_object().unwrap();
    let row = |name: &String| {
        let (stem, plane) = name.rsplit_once('.').unwrap_or_default();
        if !names.contains_key(&format!("{stem}.scales")) {
            let Row { kind, dims, .. } = &official[name];
            let (kind, size) = if kind == "I64" { ("I64", 8) } else { ("BF16", 2) };
            return Row {
                name: name.clone(),
                kind: kind.to_owned(),
                dims: dims.clone(),
                bytes: size * dims.iter().product::<u64>(),
            };
        }
        let mut dims = match stem.rsplit('.').next().unwrap() {
            "gate_proj" | "up_proj" => vec![256, 2048, 4096],
            "down_proj" => vec![256, 4096, 2048],
            _ => official[&format!("{stem}.weight")].dims.clone(),
        };
        let (kind, size, values) = if plane == "weight" { ("U32", 4, 4) } else { ("BF16", 2, 64) };
        *dims.last_mut().unwrap() /= values;
        Row { name: name.clone(), kind: kind.to_owned(), bytes: size * dims.iter().product::<u64>(), dims }
    };
    let report = inspect(&safetensors(APRIL, &names.keys().map(row).collect::<Vec<_>>())).json();
    assert_eq!(report["dialect"], "MLX");
    assert_all_used(&report);
    assert_eq!(
        report["tensors"][0]["formats"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["AFFINE8_G64"]
    );
}

/// The reference data has only V4-Pro's config, so the tensors are those of `synth`'s preset.
fn pro_binds_and_needs_more_than_any_mac() {
    let config = read_json(&reference("checkpoints/v4-pro/config.json"));
    let mut layers: Vec<usize> = serde_json::from_value(config["compress_ratios"].clone()).unwrap();
    layers.truncate(61);
    let synth = Synth::new(&Settings {
        preset: Preset::Pro,
        recipe: Recipe::Official,
        layers,
        ..Settings::default()
    })
    .unwrap();
    let mut head = vec![0; 24 << 20];
    // Only the header is needed, so the write stops where the buffer ends.
    let error = synth.write(std::io::Cursor::new(&mut head[..])).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::WriteZero);
    let size = 8 + u64::from_le_bytes(head[..8].try_into().unwrap()) + synth.bytes();
    let report = inspect(&with_config(
        "v4-pro/config.json",
        [("model.safetensors".to_owned(), File { head, size })].into(),
    ))
    .json();
    assert_eq!([&report["layers"], &report["experts"]], [61, 384]);
    assert_all_used(&report);
    assert!(report["plan"]["fits"] == true && report["experts_kept"].as_str().unwrap().contains("from disk"));
}

/// The reference data has only this checkpoint's config. The tensors are the official ones, with FP8 experts and F32
/// scales.
fn all_fp8_binds() {
    let mut rows = listing("v4-flash/tensors.rebuilt.tsv.gz");
    for Row { name, kind, dims, bytes } in &mut rows {
        let expert = name.contains(".experts.");
        (*kind, *dims, *bytes) = match &kind[..] {
            "I8" => ("F8_E4M3".to_owned(), vec![dims[0], 2 * dims[1]], 2 * *bytes),
            "F8_E8M0" if expert => ("F32".to_owned(), vec![dims[0] / 128, dims[1] / 4], *bytes / 128),
            "F8_E8M0" => ("F32".to_owned(), dims.clone(), 4 * *bytes),
            _ => continue,
        };
    }
    let report = inspect(&safetensors("v4-flash-other/config.sgl-fp8.json", &rows)).json();
    assert!(report["tensors"][0]["formats"]["FP8_F32"].as_u64().unwrap() > 277_000_000_000);
}

fn relatives_are_refused_by_name() {
    inspect(&gguf("gguf-fork", APRIL, &listing("gguf-fork-fp8/tensors.tsv.gz")))
        .fails("an early llama.cpp fork", "use a GGUF from");
    inspect(&gguf("gguf-ds4", APRIL, &listing("gguf-ds4-mtp/tensors.rebuilt.tsv")))
        .fails("only a drafter", "main file");
    let mut rows = listing("v4-flash/tensors.rebuilt.tsv.gz")[..70].to_vec();
    inspect(&safetensors("v4-flash-other/config.nvidia-nvfp4.json", &rows))
        .fails("NVFP4", "the official checkpoint");
    rows.push(Row {
        name: "layers.3.ffn.gate.bias_vl".to_owned(),
        kind: "F32".to_owned(),
        dims: vec![256],
        bytes: 1024,
    });
    inspect(&safetensors(APRIL, &rows)).fails("Vision-Exp", "use DeepSeek-V4-Flash");
}

/// The keys of a GGUF metadata dump, except those about its parts and their alignment. `map` is Engram's token map.
fn dumped_keys(name: &str, map: &[u32]) -> Vec<(String, Key)> {
    fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(items: &str) -> Vec<T> {
        items.trim_matches(['[', ']']).split(", ").map(|item| item.parse().unwrap()).collect()
    }
    let key = |line: &str| {
        let [key, kind, value] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let value = match kind {
            _ if key.starts_with("split.") || key.ends_with("alignment") => return None,
            _ if key.ends_with("token_map") => Key::U32s(map.to_vec()),
            "str" => Key::String(value.trim_matches('"').to_owned()),
            "bool" => Key::Bool(value == "true"),
            "f32" => Key::F32(parse(value)[0]),
            "[f32]" => Key::F32s(parse(value)),
            "u32" | "i32" => Key::U32(parse(value)[0]),
            _ => Key::U64s(parse(value)),
        };
        Some((key.to_owned(), value))
    };
    text(&format!("{name}/metadata.tsv")).lines().skip(1).filter_map(key).collect()
}

fn token_map() -> Vec<u32> {
    let file = reference("checkpoints/v41-official/engram_token_map.i32le.gz");
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(std::fs::File::open(file).unwrap()).read_to_end(&mut bytes).unwrap();
    bytemuck::pod_collect_to_vec(&bytes)
}

/// Unsloth's listing has no keys. These are the ones that llama.cpp's converter writes.
fn drafters_bind_from_files_of_their_own() {
    let open = |keys: &[(String, Key)], rows: &[Row]| {
        let File { head, size } = gguf_part(keys, rows);
        Checkpoint::from_gguf(&[(String::new(), Bytes::padded(&head, size).unwrap())]).unwrap()
    };
    let dflash = [
        ("dflash.block_size", Key::U32(5)),
        ("dflash.target_layers", Key::U32s(vec![37, 38, 39])),
        ("dflash.expert_used_count", Key::U32(3)),
        ("tokenizer.ggml.mask_token_id", Key::U32(128_799)),
    ];
    let v41 = dumped_keys("v41-unsloth-ud-iq1_s", &token_map());
    for (keys, trunk, drafter_keys, drafter) in [
        (
            gguf_keys("gguf-ds4", APRIL),
            "gguf-ds4-q2/tensors.rebuilt.tsv.gz",
            &[][..],
            "gguf-ds4-mtp/tensors.rebuilt.tsv",
        ),
        (v41, "v41-unsloth-ud-iq1_s/tensors.tsv", &dflash, "v41-unsloth-dspark-q8_0/tensors.tsv"),
    ] {
        let (model, resources) = Model::load(&open(&keys, &listing(trunk))).unwrap();
        let drafter_keys =
            Vec::from_iter(drafter_keys.iter().map(|(key, value)| (key.to_string(), value.clone())));
        let rows = listing(drafter);
        let (model, _) = model.with_drafter(&open(&drafter_keys, &rows), &resources).unwrap();
        assert_eq!(model.inventory().drafter_bytes, rows.iter().map(|row| row.bytes).sum::<u64>());
    }
}

fn v41_binds_in_every_dialect() {
    let map = token_map();
    let gguf = |name: &str| {
        let part = gguf_part(&dumped_keys(name, &map), &listing(&format!("{name}/tensors.tsv")));
        Hub::serving([("model.gguf".to_owned(), part)].into())
    };
    let mut official = shards(&listing("v41-official/tensors.tsv.gz"));
    official.insert("engram_token_map.json".to_owned(), serde_json::to_vec(&map).unwrap().into());

    // GB on disk for the tables, and GB for each token.
    for (hub, dialect, tables, per_token) in [
        (with_config("v41-official/config.json", official), "official", 202.8, 13.0),
        (gguf("v41-ds4-q2"), "GGUF from ds4", 202.8, 11.1),
        (gguf("v41-unsloth-ud-iq1_s"), "GGUF from Unsloth", 110.6, 8.4),
    ] {
        let report = inspect(&hub).json();
        assert_eq!((&report["family"], &report["dialect"]), (&json!("DeepSeek-V4.1"), &json!(dialect)));
        let on_disk: f64 = report["tables"].as_object().unwrap().values().filter_map(Value::as_f64).sum();
        for (bytes, expected) in [(on_disk, tables), (report["bytes_per_token"].as_f64().unwrap(), per_token)]
        {
            assert!((bytes / 1e9 - expected).abs() < 0.1, "{dialect}: {bytes}");
        }
        assert_all_used(&report);
        assert_eq!(report["tower"].is_string(), dialect == "official");
    }
}
