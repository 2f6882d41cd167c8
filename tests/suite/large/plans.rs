//! What the plan chooses for V4-Flash in 2 bits, and what it refuses.

use minke_engine::{DeviceBudget, PlacementPreferences, Planner, Settings};
use minke_formats::{Bytes, Checkpoint};
use minke_graph::{Home, Placement};
use minke_models::Model;
use minke_models::synth::{self, Preset, Synth};

use crate::support::{Need, fixture, minke};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]): the_fastest_placement_that_fits_is_chosen, inspect_says_what_was_chosen, wishes_that_cannot_be_met_are_named);
    tests!(suite.add([Need::Adapter]): so_are_those_for_several_devices);
}

/// For devices and a host of so many GB.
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

fn inspect_says_what_was_chosen() {
    let inspect = |options: &str| minke(&format!("inspect synth:flash:43 --backend cpu {options}"));
    let text = inspect("--memory 48GiB").stdout();
    assert!(
        text.contains("experts   read from disk") && text.contains("to hold them all, raise --memory"),
        "{text}"
    );
    let chosen = inspect("--memory 200GB --expert-cache 20GB").json();
    let bytes = chosen["plan"]["streamed_expert_bytes"].as_u64().unwrap();
    assert!((19_900_000_000..20_400_000_000).contains(&bytes), "{chosen}");
    assert!(inspect("--memory 48GiB --graph").stdout().contains(", and supplies pool 42\n"));

    let refusal = |options: &str| inspect(options).json()["plan"]["refusal"].as_str().unwrap().to_owned();
    assert!(refusal("--memory 48GiB --experts device").ends_with("or drop --experts"));
    assert!(refusal("--memory 48GiB --expert-cache 60GB").ends_with("or lower --expert-cache"));
    let least = refusal("--memory 5GB");
    assert!(least.contains("streamed experts") && least.contains("raise --memory to 1"), "{least}");
}

fn wishes_that_cannot_be_met_are_named() {
    let run =
        |model: &str, options: &str| minke(&format!("run Hi --backend cpu {options}")).model(&fixture(model));
    run("llama", "--experts disk").fails("has no experts", "drop --experts");
    run("trained", "--expert-cache 1kB").fails("no room for the experts of one token", "raise it to");
    run("trained", "--experts device --expert-cache 1GB").fails("keeps them all", "drop");
    run("trained", "--experts cpu").fails("runs on the CPU", "--backend wgpu");
    run("trained", "--split-at 1").fails("several devices", "--device 0,1");
    if !cfg!(feature = "mpi") {
        run("trained", "").env("OMPI_COMM_WORLD_SIZE", "2").fails("without MPI", "--features mpi");
    }
}

fn so_are_those_for_several_devices() {
    let run = |options: &str| minke(&format!("{options} -m synth:tiny:2"));
    for cuts in ["0", "2", "1,1"] {
        run(&format!("run Hi --device 0,0 --split-at {cuts}"))
            .fails("does not suit 2 devices", "from 1 to 1");
    }
    run("run Hi --device 0,0,0").fails("cannot share 2 layers", "fewer");
    run("run Hi --device 0,9").fails("no adapter matches", "--device");
    run("profile --device 0,0").fails("on one device", "only one");
    run("profile --experts disk").fails("every expert on the device", "drop --experts");
}
