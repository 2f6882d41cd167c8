//! What the plan chooses for V4-Flash in 2 bits, and what it refuses.

use minke_engine::{DeviceBudget, MAX_CHUNK, MemoryPlan, PlacementPreferences, Planner, Settings};
use minke_formats::{Bytes, Checkpoint};
use minke_graph::{Bucket, DeviceKind, Home, Placement, Resources};
use minke_models::synth::{Preset, Synth};
use minke_models::{Model, synth};

const GB: u64 = 1_000_000_000;

/// A model at its real shapes, whose weights are never read.
fn without_weights(preset: Preset, layers: usize) -> (Model, Resources) {
    let settings = synth::Settings { preset, layers: preset.ratios(layers), ..Default::default() };
    let (header, size) = Synth::new(&settings).unwrap().header().unwrap();
    let checkpoint =
        Checkpoint::from_gguf(&[(String::new(), Bytes::padded(&header, size).unwrap())]).unwrap();
    Model::load(&checkpoint).unwrap()
}

fn card(budget: u64) -> DeviceBudget {
    DeviceBudget {
        kind: DeviceKind::Hardware,
        budget,
        free: budget,
        is_explicit: false,
        block_bytes: 1 << 31,
        pool_bytes: u64::MAX,
    }
}

/// The placement for devices, and perhaps a host, with these budgets in GB.
fn place(devices: &[u64], host: Option<u64>) -> Placement {
    let (model, resources) = without_weights(Preset::Flash, 43);
    let room = |&gb: &u64| card(gb * GB);
    let devices = &Vec::from_iter(devices.iter().map(room));
    let planner = Planner { model: &model, resources: &resources, devices, host: host.as_ref().map(room) };
    let settings = planner.place(&Settings::default(), &PlacementPreferences::default()).unwrap();
    let plan = planner.plan(&settings).unwrap();
    assert!(plan.fits() && plan.context() >= 1 << 16, "{plan:?}");
    let is_full = |part: &MemoryPlan| part.budget - part.total() - part.headroom < 4_000_000_000;
    assert!(settings.placement.is_resident() || is_full(&plan.0[0]), "{plan:?}");
    settings.placement
}

#[test]
fn the_fastest_placement_that_fits_is_chosen() {
    assert!(place(&[103], None).is_resident());
    let two = place(&[36, 72], None);
    assert!(two.is_resident() && two.cuts == [14], "{two:?}");

    let hosted = place(&[24], Some(96)).homes;
    assert!((36..42).contains(&hosted.iter().filter(|&&home| home == Home::Host).count()), "{hosted:?}");
    for (placement, least) in
        [(place(&[24], Some(32)), 25), (place(&[51], None), 100), (place(&[27, 27], None), 100)]
    {
        assert!(
            placement.homes.iter().all(|home| matches!(home, Home::Slots(slots) if *slots >= least)),
            "{placement:?}"
        );
    }
}

/// The default settings and the first device's plan. The context must be that of the small chunk.
fn by_default(
    (model, resources): &(Model, Resources),
    devices: &[DeviceBudget],
    context: Option<usize>,
    max_chunk: usize,
) -> (Settings, MemoryPlan) {
    let planner = Planner { model, resources, devices, host: Some(card(32 * GB)) };
    let mut settings = Settings::default();
    settings.context = context;
    settings.prefill_logits = 0;
    let small = planner.place(&settings, &PlacementPreferences::default()).unwrap();
    let chosen = planner.with_larger_chunk(small.clone(), max_chunk).unwrap();
    let plan = planner.plan(&chosen).unwrap();
    assert!(plan.fits() && plan.context() == planner.plan(&small).unwrap().context(), "{plan:?}");
    (chosen, plan.0[0])
}

#[test]
fn the_default_chunk_follows_the_device() {
    let flash = without_weights(Preset::Flash, 4);
    let chunk = |devices: &[DeviceBudget], max_chunk| by_default(&flash, devices, None, max_chunk).1.chunk;
    let kinds = [DeviceKind::Hardware, DeviceKind::Software, DeviceKind::Cpu];
    assert_eq!(
        kinds.map(|kind| chunk(&[DeviceBudget { kind, ..card(24 * GB) }], MAX_CHUNK)),
        [2048, 512, 512]
    );
    assert_eq!(chunk(&[card(24 * GB); 2], MAX_CHUNK), 512, "a pipeline's step has four chunks");
    assert_eq!(chunk(&[card(24 * GB)], 1500), 1500);
}

#[test]
fn the_default_chunk_takes_only_spare_memory() {
    let flash = without_weights(Preset::Flash, 4);
    let chunk = |device, context| by_default(&flash, &[device], context, MAX_CHUNK).1.chunk;
    let context = Some(1 << 16);
    let [small, medium, large] =
        [512, 1024, 2048].map(|max| by_default(&flash, &[card(24 * GB)], context, max).1);
    // Room for a few snapshots is all that a plan insists on.
    let barely = |plan: MemoryPlan| card(MemoryPlan { snapshots: GB / 50, ..plan }.least_budget());
    assert_eq!([small, medium, large].map(|plan| chunk(barely(plan), context)), [512, 1024, 2048]);
    let busy = DeviceBudget { free: small.total() + small.headroom, ..card(24 * GB) };
    assert_eq!(chunk(busy, context), 512, "other processes hold the memory");
    assert_eq!(chunk(barely(medium), None), 512, "the context takes the memory");
    assert_eq!(chunk(card(8 * GB), None), 512, "experts are offloaded");
}

#[test]
fn v4_flash_gets_the_large_chunk_on_a_mac_of_128_gb() {
    let working_set = 96 << 30;
    let (settings, plan) =
        by_default(&without_weights(Preset::Flash, 43), &[card(working_set)], None, MAX_CHUNK);
    assert_eq!((plan.chunk, plan.context, settings.large_chunk_depth), (2048, 1 << 20, 1 << 20), "{plan:?}");
}

/// With no budget to tile them, the index scores grow with the depth, as dense attention does.
#[test]
fn the_default_chunk_shrinks_before_an_op_outgrows_a_submission() {
    let (model, resources) = without_weights(Preset::Flash, 4);
    let planner = Planner { model: &model, resources: &resources, devices: &[card(24 * GB)], host: None };
    let mut settings = Settings::default();
    settings.context = Some(1 << 16);
    settings.prefill_logits = 0;
    settings.score_budget = 1 << 30;
    let chosen = planner.with_larger_chunk(settings, MAX_CHUNK).unwrap();
    assert_eq!((chosen.chunk, chosen.large_chunk_depth), (2048, 8192));
}

/// V4.1's cut also carries the four weights of the next fold.
#[test]
fn a_cut_carries_only_the_residual_streams() {
    for (preset, bytes) in [(Preset::Flash, 4 * 4 * 4096), (Preset::V41Flash, 4 * 4 * 5120 + 16)] {
        let (model, resources) = without_weights(preset, 4);
        for cut in 1..4 {
            let graph =
                model.graph(Bucket::one_row(128), &resources.clone().placed(Placement::cut_at(&[cut])));
            let crossing = graph.stages[0].outputs.iter().map(|value| 4 * value.stride);
            assert_eq!(crossing.sum::<usize>(), bytes, "{graph}");
        }
    }
}
