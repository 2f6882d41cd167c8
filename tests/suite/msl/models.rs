//! Whole models on an Apple GPU's default variants, at the default precision.

use std::path::Path;

use minke_engine::{Engine, Generation, Request};
use minke_formats::Checkpoint;
use minke_gpu::Gpu;
use minke_graph::{CacheType, Precision};
use minke_models::Sampling;
use minke_msl::Matrices;
use minke_testing::{Driver, Recorded, engine, fixture, read_json, scratch, settings, synth};
use minke_tokenizer::Tokenizer;

use super::{adapter, options};
use crate::Suite;
use crate::support::{GRANITE, Need, SMOLLM2, cached_model};

/// How many of a recording's last tokens are decoded. The others are prefilled.
const DECODED: usize = 100;

pub fn register(suite: &mut Suite) {
    suite.add("msl::models/v4", &[Need::Clang], || {
        check(&Recorded::from_fixture(fixture("v4"), "v4"), Matrices::Apple)
    });
}

pub fn register_all(suite: &mut Suite) {
    suite.add("msl::models/v4_with_matrices16", &[Need::Clang], || {
        check(&Recorded::from_fixture(fixture("v4"), "v4"), Matrices::Sixteen);
    });
    for (name, options) in [("synth-q2", "--recipe q2"), ("synth-v41", "--preset v41-tiny --recipe official")]
    {
        suite.add(format!("msl::models/{name}"), &[Need::Clang], move || {
            let folder = scratch();
            check(&Recorded::from_fixture(synth(folder.path(), options), name), Matrices::Apple);
        });
    }
    for name in ["qwen2", "qwen3-moe", "granite-moe"] {
        suite.add(format!("msl::models/{name}"), &[Need::Clang], move || {
            let name = format!("decoders/{name}");
            let recorded = Recorded::from_fixture(fixture(&name), &name);
            // These recordings are too short to judge prefill and decode apart: one near-tie would be over 3% of either.
            let found =
                load(&recorded.model, Matrices::Apple).logits(&recorded.tokens, recorded.tokens.len() / 2);
            recorded.assert_close(&found, 0..found.len());
        });
    }
    suite.add(
        "msl::models/granite",
        &[Need::Clang, Need::Granite],
        granite_gives_the_greedy_tokens_of_transformers,
    );
    let needs_reference = [Need::Clang, Need::Reference];
    suite.add("msl::models/v4_tiny", &needs_reference, || {
        check(&Recorded::v4_tiny("official"), Matrices::Apple)
    });
    suite.add("msl::models/v41_tiny", &needs_reference, || {
        check(&Recorded::v41_tiny("safetensors"), Matrices::Apple)
    });
    suite.add(
        "msl::models/smollm2",
        &[Need::Clang, Need::SmolLm2],
        smollm2_gives_the_greedy_tokens_of_transformers,
    );
}

fn load(model: &Path, matrices: Matrices) -> Engine {
    let gpu = pollster::block_on(Gpu::open(&adapter(matrices), options())).unwrap();
    let settings = settings(|settings| {
        settings.precision = Precision::Fast;
        settings.cache_type = CacheType::F16;
    });
    engine(model, [Box::new(gpu) as _], &settings)
}

fn check(recorded: &Recorded, matrices: Matrices) {
    let prefill = recorded.tokens.len() - DECODED;
    let found = load(&recorded.model, matrices).logits(&recorded.tokens, prefill);
    recorded.assert_close(&found, 0..prefill);
    recorded.assert_close(&found, prefill..found.len());
}

fn smollm2_gives_the_greedy_tokens_of_transformers() {
    let path = &cached_model(SMOLLM2);
    let tokenizer = Tokenizer::of(&Checkpoint::open(path).unwrap()).unwrap();
    let mut engine = load(path, Matrices::Apple);
    for answer in read_json(&fixture("smollm2.json")).as_array().unwrap() {
        let prompt: Vec<u32> = serde_json::from_value(answer["tokens"].clone()).unwrap();
        let mut generation = Generation::new(Sampling::GREEDY);
        generation.max_tokens = answer["max_tokens"].as_u64().map(|count| count as usize);
        let tokens = engine.serve(Request::answer(&prompt, generation)).tokens;
        assert_eq!(tokenizer.text(&tokens), answer["text"].as_str().unwrap());
    }
}

fn granite_gives_the_greedy_tokens_of_transformers() {
    const TOKENS: usize = 6;
    let [prompt, continuation] = crate::granite::recorded();
    let found = load(&cached_model(GRANITE), Matrices::Apple).continuation(&prompt, TOKENS).tokens;
    assert_eq!(found, continuation[..TOKENS]);
}
