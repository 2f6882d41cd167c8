//! Long contexts, and the KV cache types that make them fit.

use minke_engine::{DeviceBudget, Planner};
use minke_formats::Checkpoint;
use minke_graph::CacheType;
use minke_models::Model;
use minke_testing::{
    Device, Driver, WGPU, bits, copy_fixture, distance, engine, fixture, random_tokens, read_json,
    read_safetensors, scoring, scratch, settings, synth,
};
use pollster::block_on;

use crate::common::minke;
use crate::support::Need;
use crate::{Suite, tests};

const MILLION: usize = 1 << 20;

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): logits_match_transformers_at_8000_tokens, rope_is_accurate_at_a_million, a_packed_cache_is_close_and_deterministic);
    tests!(suite.add([Need::Adapter]): the_last_position_decodes_within_the_plan, a_short_soak_piles_nothing_up);
}

fn logits_match_transformers_at_8000_tokens(device: &Device) {
    let folder = scratch();
    let recorded = read_safetensors(&fixture("v4-long.expected.safetensors"));
    copy_fixture("v4", folder.path());
    let mut config = read_json(&fixture("v4/config.json"));
    config["max_position_embeddings"] = 8192.into();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let numbers = |name| recorded.tensor(name).unwrap().to_i64().unwrap();
    let ids: Vec<_> = numbers("tokens").into_iter().map(|id| id as u32).collect();

    let found =
        engine(folder.path(), [device.open()], &settings(|s| s.context = Some(8000))).logits(&ids, 7990);
    let expected = recorded.tensor("logits").unwrap().to_f32();
    let positions = numbers("positions");
    assert!(!positions.is_empty() && expected.len() == positions.len() * found[0].len());
    for (position, row) in positions.into_iter().zip(expected.chunks(found[0].len())) {
        let error = distance(row, &found[position as usize]);
        assert!(error < 1e-3, "off by {error} at {position}");
    }
}

/// A single sliding-window layer sees only relative positions, so the same tokens give the same logits at any position.
fn rope_is_accurate_at_a_million(device: &Device) {
    let folder = scratch();
    let ids = random_tokens(0, MILLION);
    let mut engine = engine(
        &synth(folder.path(), "--layers 0"),
        [device.open()],
        &settings(|s| s.context = Some(MILLION)),
    );
    block_on(engine.seed_cache(&ids[..MILLION - 140], 0)).unwrap();
    let far = engine.serve(scoring(&ids, MILLION - 1, MILLION - 2));
    let near = engine.serve(scoring(&ids[MILLION - 140..], 139, 138));
    let error = distance(&far.logits.concat(), &near.logits.concat());
    assert!(far.cached == MILLION - 140 && error < 1e-4, "off by {error}");
}

/// The compressed entries of the KV cache take 256 MiB, which is several bindings on a software adapter.
fn the_last_position_decodes_within_the_plan() {
    let folder = scratch();
    let ids = random_tokens(0, MILLION);
    let path = synth(folder.path(), "--layers 4,128");
    let settings = settings(|s| {
        s.context = Some(MILLION);
        s.cache_type = CacheType::F16;
        s.snapshot_bytes = 0;
    });
    let (model, resources) = Model::load(&Checkpoint::open(&path).unwrap()).unwrap();
    let [cpu, gpu] = [Device::Cpu, WGPU].map(|device| {
        let backend = device.open();
        let block_bytes = backend.info().max_block_bytes;
        let pool_bytes = backend.info().max_pool_bytes;
        let room = DeviceBudget {
            kind: backend.info().kind,
            budget: 1 << 40,
            free: 1 << 40,
            is_explicit: false,
            block_bytes,
            pool_bytes,
        };
        let planner = Planner { model: &model, resources: &resources, devices: &[room], host: None };
        let plan = planner.plan(&settings).unwrap();
        let mut engine = engine(&path, [backend], &settings);
        block_on(engine.seed_cache(&ids[..MILLION - 1], 0)).unwrap();
        let outcome = engine.serve(scoring(&ids, MILLION - 1, MILLION - 1));
        let used = engine.counters().allocated_bytes + engine.counters().imported_bytes;
        assert!(plan.fits() && used <= plan.total() && outcome.cached == MILLION - 1, "{used} of {plan:?}");
        outcome.logits.concat()
    });
    assert!(distance(&cpu, &gpu) < 1e-3, "off by {}", distance(&cpu, &gpu));
}

fn a_short_soak_piles_nothing_up() {
    let folder = scratch();
    let report = minke("soak --backend wgpu -n 300 --requests 8")
        .model(&synth(folder.path(), "--layers 4,128"))
        .json();
    assert!(report["long_answer_tokens"] == 300 && report["objects_created"] == 0, "{report}");
}

fn a_packed_cache_is_close_and_deterministic(device: &Device) {
    let folder = scratch();
    let ids = random_tokens(0, 200);
    let model = synth(folder.path(), "");
    let run = |cache_type, chunk| {
        engine(
            &model,
            [device.open()],
            &settings(|s| {
                s.cache_type = cache_type;
                s.chunk = chunk;
            }),
        )
        .logits(&ids, 196)
    };
    let exact = run(CacheType::F32, 512);
    let packed = run(CacheType::Packed, 512);
    let mut errors: Vec<_> = exact.iter().zip(&packed).map(|(a, b)| distance(a, b)).collect();
    errors.sort_by(f32::total_cmp);
    // E4M3 is good to 6% of each value, and these logits have a deviation of about 1.
    assert!((1e-3..0.2).contains(&errors[100]), "the median error is {}", errors[100]);
    assert!(bits(&run(CacheType::Packed, 37)) == bits(&packed));
}
