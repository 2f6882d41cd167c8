//! Loads the input as a GGUF's header, a safetensors header or a `config.json`, by how it starts.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use minke_formats::{Bytes, Checkpoint, Metadata, Result, holds_header};
use minke_graph::Bucket;
use minke_models::Model;

/// A header is padded with zeros to this size, so that its tensors have bytes.
const FILE_BYTES: u64 = 4 << 20;
const BUCKET: Bucket = Bucket { prefill_rows: 2, score_tile: 64, ..Bucket::one_row(512) };

fn fixture(name: &str) -> Bytes {
    Bytes::map(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)).unwrap()
}

/// The weights that a fuzzed `config.json` is loaded with: Llama's if it mentions that, and else DeepSeek-V4's.
static SHARDS: LazyLock<[Bytes; 2]> =
    LazyLock::new(|| ["llama/model.safetensors", "saved-native/model.safetensors"].map(fixture));
static CONFIG: LazyLock<Bytes> = LazyLock::new(|| fixture("v4/config.json"));

fn open(input: &[u8]) -> Result<Checkpoint> {
    let padded = || Bytes::padded(input, FILE_BYTES).unwrap();
    if input.starts_with(b"GGUF") {
        // An incomplete header is not padded: its lists would run on into the zeros, and be as long as the file.
        let bytes = if holds_header(input) { padded() } else { input.to_vec().into() };
        return Checkpoint::from_gguf(&[(String::new(), bytes)]);
    }
    let (config, shard) = match input {
        [b'{', ..] => (input, SHARDS[usize::from(input.windows(4).all(|word| word != b"lama"))].clone()),
        _ => (&CONFIG[..], padded()),
    };
    Checkpoint::from_safetensors(
        "",
        Metadata::from_json("", &String::from_utf8_lossy(config))?,
        &[(String::new(), shard)],
    )
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match open(input).and_then(|checkpoint| Model::load(&checkpoint)) {
        Ok((model, resources)) => assert_eq!(model.graph(BUCKET, &resources).results.len(), 1),
        Err(error) => assert_eq!(error.to_string().lines().count(), 1),
    }
});
