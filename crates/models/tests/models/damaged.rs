//! Damaged headers and configs give a one-line error or a model, and never take more memory than their bytes explain.

use std::sync::LazyLock;

use minke_formats::{Bytes, Checkpoint, Metadata, Result};
use minke_graph::Bucket;
use minke_models::Model;
use minke_models::synth::{Preset, Recipe, Settings, Synth};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// Several times what the intact model takes, and far below any count that the edits write.
const MAX_BYTES: u64 = 16 << 20;
const BUCKET: Bucket = Bucket { prefill_rows: 2, score_tile: 64, ..Bucket::one_row(512) };

struct Sample {
    bytes: Vec<u8>,
    header_bytes: usize,
    config: Value,
}

fn sample(preset: Preset, recipe: Recipe) -> Sample {
    let layers = if preset == Preset::Tiny { vec![4, 128] } else { vec![2, 1] };
    let synth =
        Synth::new(&Settings { preset, recipe, layers, experts: Some(2), ..Settings::default() }).unwrap();
    let mut bytes = Vec::new();
    synth.write(std::io::Cursor::new(&mut bytes)).unwrap();
    let config =
        synth.sidecars().first().map(|(_, text)| serde_json::from_str(text).unwrap()).unwrap_or_default();
    Sample { header_bytes: bytes.len() - synth.bytes() as usize, bytes, config }
}

static GGUFS: LazyLock<[Sample; 2]> =
    LazyLock::new(|| [Preset::Tiny, Preset::V41Tiny].map(|preset| sample(preset, Recipe::Q2)));
static SHARDS: LazyLock<[Sample; 2]> =
    LazyLock::new(|| [Recipe::Official, Recipe::Mlx2BitDq].map(|recipe| sample(Preset::Tiny, recipe)));

fn check(open: impl FnOnce() -> Result<Checkpoint>) {
    let taken =
        allocation_counter::measure(|| match open().and_then(|checkpoint| Model::load(&checkpoint)) {
            Ok((model, resources)) => assert_eq!(model.graph(BUCKET, &resources).results.len(), 1),
            Err(error) => assert_eq!(error.to_string().lines().count(), 1, "{error}"),
        });
    assert!(taken.bytes_max < MAX_BYTES, "{} bytes", taken.bytes_max);
}

fn check_shard(bytes: Vec<u8>, config: &Value) {
    let shards = [("shard".to_owned(), Bytes::from(bytes))];
    let config = config.to_string();
    check(|| Checkpoint::from_safetensors("folder", Metadata::from_json("config", &config)?, &shards));
}

/// Small numbers, and those around every power of two.
fn number() -> impl Strategy<Value = u64> {
    prop_oneof![0..70u64, (0..64u32, 0..3u64).prop_map(|(power, step)| (1 << power) - 1 + step)]
}

fn value() -> impl Strategy<Value = Value> {
    let words = ["", "llama", "yarn", "hash_moe", "sliding_attention", "compressed_sparse_attention", "a\nb"];
    let scalar = prop_oneof![
        4 => number().prop_map(Value::from),
        1 => any::<f64>().prop_map(Value::from),
        1 => prop::sample::select(words.to_vec()).prop_map(Value::from),
        1 => prop::sample::select(vec![json!(null), json!(true), json!(-1), json!({})]),
    ];
    prop_oneof![3 => scalar.clone(), 1 => prop::collection::vec(scalar, 0..4).prop_map(Value::from)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn gguf_headers(which in 0..2usize, edits in prop::collection::vec((any::<prop::sample::Index>(), number(), 1..=8usize), 1..3)) {
        let mut bytes = GGUFS[which].bytes.clone();
        for (at, number, len) in edits {
            let at = at.index(GGUFS[which].header_bytes);
            bytes[at..at + len].copy_from_slice(&number.to_le_bytes()[..len]);
        }
        let parts = [("file".to_owned(), Bytes::from(bytes))];
        check(|| Checkpoint::from_gguf(&parts));
    }

    #[test]
    fn safetensors_headers(which in 0..2usize, edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize), 1..3)) {
        // Edits keep each tensor's size, or the format's own library would refuse them all.
        let Sample { bytes, header_bytes, config } = &SHARDS[which];
        let mut header: serde_json::Map<_, _> = serde_json::from_slice(&bytes[8..*header_bytes]).unwrap();
        header.remove("__metadata__");
        for (index, edit) in edits {
            let name = header.keys().nth(index.index(header.len())).unwrap().clone();
            let tensor = &mut header[&name];
            let dims: Vec<u64> = serde_json::from_value(tensor["shape"].clone()).unwrap();
            let alike = [["F32", "U32"], ["BF16", "F16"], ["I8", "F8_E4M3"], ["F8_E8M0", "U8"], ["I64", "F64"]];
            match edit {
                0 => tensor["shape"] = json!([dims.iter().product::<u64>()]),
                1 => tensor["shape"] = dims.iter().rev().copied().collect(),
                2 => tensor["shape"] = dims.iter().chain([&1]).copied().collect(),
                _ => {
                    let pair = alike.iter().find(|pair| pair.iter().any(|dtype| tensor["dtype"] == *dtype)).unwrap();
                    tensor["dtype"] = pair[usize::from(tensor["dtype"] == pair[0])].into();
                }
            }
        }
        let header = serde_json::to_vec(&header).unwrap();
        check_shard([&(header.len() as u64).to_le_bytes()[..], &header, &bytes[*header_bytes..]].concat(), config);
    }

    #[test]
    fn configs(which in 0..2usize, edits in prop::collection::vec((any::<prop::sample::Index>(), value()), 1..4)) {
        let mut config = SHARDS[which].config.clone();
        let others = ["layer_types", "mlp_layer_types", "intermediate_size", "rope_parameters", "tie_word_embeddings"];
        let keys: Vec<_> = config.as_object().unwrap().keys().cloned().chain(others.map(str::to_owned)).collect();
        for (index, value) in edits {
            config[index.get(&keys)] = value;
        }
        check_shard(SHARDS[which].bytes.clone(), &config);
    }
}
