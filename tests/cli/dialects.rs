//! One model under other names, in other shapes, and in the places where tools put it.

use std::fs;
use std::path::Path;

use minke_formats::gguf::{Value, Writer};
use minke_formats::{Checkpoint, Entry};
use minke_testing::{copy_fixture, fixture, rewrite_header, scratch, synth};
use serde_json::json;

use crate::common::minke;

#[test]
fn every_recipe_runs() {
    for (recipe, experts) in [
        ("q4", &["Q4_K"][..]),
        ("hf2q-q2", &["Q2_K", "Q3_K"]),
        ("ud-iq3_xxs", &["IQ2_XS", "IQ3_XXS"]),
        ("official", &["FP4"]),
        ("mlx-2bit-dq", &["AFFINE2_G32", "AFFINE2_G64"]),
    ] {
        let folder = scratch();
        let model = folder.path().join("model.gguf");
        minke(&format!("synth --recipe {recipe} --out")).arg(&model).stdout();
        let report = minke("inspect --backend cpu").model(&model).json();
        assert_eq!(report["tensors"][0]["formats"].as_object().unwrap().keys().collect::<Vec<_>>(), experts);
        assert!(
            minke("run Hi -n 3 --ignore-eos --backend cpu")
                .model(&model)
                .both()
                .1
                .contains("answer: 3 tokens")
        );
    }
}

#[test]
fn unused_tensors_are_named_and_may_have_any_type() {
    let folder = scratch();
    copy_fixture("v4", folder.path());
    let header = json!({"vision.codes": {"dtype": "U16", "shape": [2], "data_offsets": [0, 4]}}).to_string();
    fs::write(
        folder.path().join("vision.safetensors"),
        [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &[0; 4]].concat(),
    )
    .unwrap();
    assert!(
        minke("inspect --backend cpu").model(folder.path()).stdout().contains("\nunused    vision.codes\n")
    );
}

#[test]
fn missing_planes_are_named() {
    for (recipe, plane) in
        [("official", "layers.1.attn.wkv.scale"), ("mlx-4bit", "model.layers.1.attn.wkv.biases")]
    {
        let folder = scratch();
        let model = synth(folder.path(), &format!("--recipe {recipe}"));
        rewrite_header(&model.join("model.safetensors"), 0, |header| {
            let tensor = header.remove(plane).unwrap();
            header.insert("stray".to_owned(), tensor);
        });
        minke("inspect").model(&model).fails("wkv.weight\" lacks its scales or biases", "download");
    }
}

#[test]
fn text_files_may_be_saved_as_editors_on_windows_save_them() {
    const INDEX: &str = "model.safetensors.index.json";
    let outputs = |model: &Path| {
        ["tokenize Hi --chat", "run Hi -n 4 --temp 0 --backend cpu"]
            .map(|command| minke(command).model(model).stdout())
    };
    let expected = outputs(&fixture("llama"));
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{feff}{text}").into_bytes(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let folder = scratch();
        copy_fixture("llama", folder.path());
        let index = json!({"weight_map": {"model.norm.weight": "model.safetensors"}});
        fs::write(folder.path().join(INDEX), format!("{index:#}")).unwrap();
        for name in [
            "config.json",
            "generation_config.json",
            "tokenizer.json",
            "tokenizer_config.json",
            "chat_template.jinja",
            INDEX,
        ] {
            let path = folder.path().join(name);
            let text = fs::read_to_string(&path).unwrap().replace("\r\n", "\n").replace('\n', "\r\n");
            fs::write(&path, encode(&text)).unwrap();
        }
        assert_eq!(outputs(folder.path()), expected);
    }

    // Without a byte order mark, UTF-16 reads as UTF-8 that has NULs in it.
    let folder = scratch();
    copy_fixture("llama", folder.path());
    let config = folder.path().join("config.json");
    let unmarked =
        Vec::from_iter(fs::read_to_string(&config).unwrap().encode_utf16().flat_map(u16::to_le_bytes));
    fs::write(config, unmarked).unwrap();
    minke("tokenize Hi").model(folder.path()).fails("UTF-8", "save it as UTF-8");
}

/// Writes the Llama fixture in three parts, the first without tensors.
fn split_llama() -> Vec<Vec<u8>> {
    let whole = Checkpoint::open(&fixture("llama.gguf")).unwrap();
    let count = |key: &str| {
        (format!("llama.{key}"), Value::U32(whole.config().get(&format!("llama.{key}")).unwrap()))
    };
    let counts = "block_count context_length embedding_length feed_forward_length attention.head_count attention.head_count_kv attention.key_length";
    let mut keys: Vec<_> = counts.split(' ').map(count).collect();
    keys.push(("llama.attention.layer_norm_rms_epsilon".to_owned(), Value::F32(1e-6)));
    keys.push(("general.architecture".to_owned(), Value::String("llama".to_owned())));
    keys.push(("split.count".to_owned(), Value::U32(3)));

    let tensors: Vec<_> = whole.names().map(|name| whole.tensor(name).unwrap()).collect();
    let parts = [
        (&keys[..], &[][..]),
        (&keys[keys.len() - 1..], &tensors[..9]),
        (&keys[keys.len() - 1..], &tensors[9..]),
    ];
    Vec::from(parts.map(|(keys, tensors)| {
        let entries: Vec<_> = tensors.iter().map(|&tensor| Entry::from(tensor)).collect();
        let mut writer = Writer::new(Vec::new(), keys, &entries).unwrap();
        for tensor in tensors {
            writer.write(&tensor.planes()[0]).unwrap();
        }
        writer.finish().unwrap()
    }))
}

#[cfg(unix)]
#[test]
fn a_model_opens_by_any_of_its_paths() {
    use std::os::unix::fs::symlink;

    let parts = split_llama()
        .into_iter()
        .zip(1..)
        .map(|(bytes, part)| (format!("Q8/m-0000{part}-of-00003.gguf"), bytes));
    let shards = ["config.json", "model.safetensors"]
        .map(|name| (name.to_owned(), fs::read(fixture("llama").join(name)).unwrap()));
    for files in [parts.collect(), shards.to_vec()] {
        let cache = scratch();
        let repository = cache.path().join("models--a--b");
        let link = cache.path().join("current");
        let blobs = repository.join("blobs");
        let snapshot = repository.join("snapshots/abc");
        for (index, (name, bytes)) in files.iter().enumerate() {
            fs::create_dir_all(&blobs).unwrap();
            fs::create_dir_all(snapshot.join(name).parent().unwrap()).unwrap();
            fs::write(blobs.join(index.to_string()), bytes).unwrap();
            symlink(
                format!("{}blobs/{index}", "../".repeat(2 + name.matches('/').count())),
                snapshot.join(name),
            )
            .unwrap();
        }
        let second = snapshot.join(&files[1].0);
        symlink(&second, &link).unwrap();
        for path in [&repository, &snapshot, second.parent().unwrap(), &second, &link, &blobs.join("1")] {
            assert_eq!(layers(path), 2, "{}", path.display());
        }
    }
}

fn layers(path: &Path) -> serde_json::Value {
    minke("inspect --backend cpu").model(path).json()["layers"].take()
}

/// Ollama names its blobs by their hash.
#[test]
fn a_gguf_needs_no_extension() {
    let folder = scratch();
    let blob = folder.path().join("sha256-0123");
    fs::copy(fixture("llama.gguf"), &blob).unwrap();
    fs::write(folder.path().join("sha256-4567"), "a licence").unwrap();
    assert_eq!([layers(&blob), layers(folder.path())], [2, 2]);
    fs::write(&blob, &split_llama()[1]).unwrap();
    minke("inspect").model(&blob).fails("one part of a split model", "in one folder");
}
