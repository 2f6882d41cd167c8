//! What the plan chooses for V4-Flash in 2 bits, and what it refuses.

use minke_testing::fixture;

use crate::common::minke;

#[test]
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

#[test]
fn impossible_expert_placements_are_named() {
    let run =
        |model: &str, options: &str| minke(&format!("run Hi --backend cpu {options}")).model(&fixture(model));
    run("llama", "--experts disk").fails("has no experts", "drop --experts");
    run("trained", "--expert-cache 1kB")
        .fails("no room for the experts of one token", "raise --expert-cache to");
    run("trained", "--experts device --expert-cache 1GB").fails("keeps them all", "drop");
    run("trained", "--experts cpu").fails("runs on the CPU", "--backend wgpu");
    run("trained", "--split-at 1").fails("several devices", "--device 0,1");
    if !cfg!(feature = "mpi") {
        run("trained", "").env("OMPI_COMM_WORLD_SIZE", "2").fails("without MPI", "--features mpi");
    }
}
