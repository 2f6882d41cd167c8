//! Long contexts, and the cache types that make them fit.

use minke_engine::{DeviceBudget, Planner};
use minke_formats::Checkpoint;
use minke_gpu::Kernels;
use minke_graph::{CacheType, Storage};
use minke_models::Model;
use pollster::block_on;

use crate::support::{
    Device, Driver, Need, bits, copy_fixture, distance, engine, fixture, minke, random_tokens, read_json,
    read_safetensors, scoring, scratch, settings, synth,
};
use crate::{Suite, tests};

const MILLION: usize = 1 << 20;
const WGPU: Device = Device::Wgpu(Kernels::Auto);

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): logits_match_transformers_at_8000_tokens, rope_is_accurate_at_a_million, a_packed_cache_is_close_and_deterministic);
    tests!(suite.add([Need::Adapter]): the_last_position_decodes_within_the_plan, a_short_soak_piles_nothing_up);
    tests!(suite.add([]): packing_rounds_as_pytorch_does, a_packed_token_of_v4_flash_takes_3_5_kb);
}

fn logits_match_transformers_at_8000_tokens(device: &Device) {
    let (folder, recorded) = (scratch(), read_safetensors(&fixture("v4-long.expected.safetensors")));
    copy_fixture("v4", folder.path());
    let mut config = read_json(&fixture("v4/config.json"));
    config["max_position_embeddings"] = 8192.into();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let numbers = |name| recorded.tensor(name).unwrap().to_i64().unwrap();
    let ids: Vec<_> = numbers("tokens").into_iter().map(|id| id as u32).collect();

    let found =
        engine(folder.path(), [device.open()], &settings(|s| s.context = Some(8000))).logits(&ids, 7990);
    let expected = recorded.tensor("logits").unwrap().to_f32();
    for (position, row) in numbers("positions").into_iter().zip(expected.chunks(found[0].len())) {
        let error = distance(row, &found[position as usize]);
        assert!(error < 1e-3, "off by {error} at {position}");
    }
}

/// One layer with only a window sees only distances, so the same tokens give the same logits anywhere.
fn rope_is_accurate_at_a_million(device: &Device) {
    let (folder, ids) = (scratch(), random_tokens(0, MILLION));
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

/// The pool of entries is 256 MiB, and so several bindings on a software adapter.
fn the_last_position_decodes_within_the_plan() {
    let (folder, ids) = (scratch(), random_tokens(0, MILLION));
    let path = synth(folder.path(), "--layers 4,128");
    let settings =
        settings(|s| (s.context, s.cache_type, s.snapshot_bytes) = (Some(MILLION), CacheType::F16, 0));
    let (model, resources) = Model::load(&Checkpoint::open(&path).unwrap()).unwrap();
    let [cpu, gpu] = [Device::Cpu, WGPU].map(|device| {
        let backend = device.open();
        let (block_bytes, pool_bytes) = (backend.info().max_block_bytes, backend.info().max_pool_bytes);
        let room =
            DeviceBudget { budget: 1 << 40, free: 1 << 40, is_explicit: false, block_bytes, pool_bytes };
        let planner = Planner { model: &model, resources: &resources, devices: &[room], host: None };
        let (plan, mut engine) = (planner.plan(&settings).unwrap(), engine(&path, [backend], &settings));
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

fn packing_rounds_as_pytorch_does() {
    let recorded = read_safetensors(&fixture("packed.safetensors"));
    for (name, storage) in [("kv", Storage::Fp8(448)), ("index", Storage::Fp4)] {
        let tensor = recorded.tensor(name).unwrap();
        let mut values = tensor.to_f32();
        values.chunks_mut(tensor.cols()).for_each(|row| storage.round(row));
        assert!(values == recorded.tensor(&format!("{name}.rounded")).unwrap().to_f32(), "{name}");
    }
}

fn a_packed_cache_is_close_and_deterministic(device: &Device) {
    let (folder, ids) = (scratch(), random_tokens(0, 200));
    let model = synth(folder.path(), "");
    let run = |cache_type, chunk| {
        engine(&model, [device.open()], &settings(|s| (s.cache_type, s.chunk) = (cache_type, chunk)))
            .logits(&ids, 196)
    };
    let (exact, packed) = (run(CacheType::F32, 512), run(CacheType::Packed, 512));
    let mut errors: Vec<_> = exact.iter().zip(&packed).map(|(a, b)| distance(a, b)).collect();
    errors.sort_by(f32::total_cmp);
    // E4M3 is good to 6% of each value, and these logits have a deviation of about 1.
    assert!((1e-3..0.2).contains(&errors[100]), "the median error is {}", errors[100]);
    assert!(bits(&run(CacheType::Packed, 37)) == bits(&packed));
}

/// The tiny preset has the real widths of heads, and these are the real layers.
fn a_packed_token_of_v4_flash_takes_3_5_kb() {
    let folder = scratch();
    let model = synth(folder.path(), &format!("--layers 0,0{},4", ",4,128".repeat(20)));
    let cache = |context: usize| {
        minke(&format!("inspect --backend cpu --cache-type packed -c {context}")).model(&model).json()["plan"]
            ["cache_bytes"]
            .as_u64()
            .unwrap()
    };
    assert_eq!((cache(8192) - cache(4096)) / 4096, 3514);
    minke("run Hi --cache-type packed").model(&fixture("llama")).fails("no packed form", "--cache-type f16");
}
