//! What the plan chooses for V4-Flash in 2 bits, and what it refuses.

use minke_engine::{DeviceBudget, PlacementPreferences, Planner, Settings};
use minke_formats::{Bytes, Checkpoint};
use minke_graph::{Home, Placement};
use minke_models::synth::{Preset, Synth};
use minke_models::{Model, synth};

/// The placement for devices, and perhaps a host, with these budgets in GB.
fn place(devices: &[u64], host: Option<u64>) -> Placement {
    let flash =
        synth::Settings { preset: Preset::Flash, layers: Preset::Flash.ratios(43), ..Default::default() };
    let (header, size) = Synth::new(&flash).unwrap().header().unwrap();
    let checkpoint =
        Checkpoint::from_gguf(&[(String::new(), Bytes::padded(&header, size).unwrap())]).unwrap();
    let (model, resources) = Model::load(&checkpoint).unwrap();
    let room = |&gb: &u64| {
        let budget = gb * 1_000_000_000;
        DeviceBudget { budget, free: budget, is_explicit: false, block_bytes: 1 << 31, pool_bytes: u64::MAX }
    };
    let devices = &Vec::from_iter(devices.iter().map(room));
    let planner = Planner { model: &model, resources: &resources, devices, host: host.as_ref().map(room) };
    let settings = planner.place(&Settings::default(), &PlacementPreferences::default()).unwrap();
    let plan = planner.plan(&settings).unwrap();
    assert!(plan.fits() && plan.context() >= 1 << 16, "{plan:?}");
    let is_full =
        |part: &minke_engine::MemoryPlan| part.budget - part.total() - part.headroom < 4_000_000_000;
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
