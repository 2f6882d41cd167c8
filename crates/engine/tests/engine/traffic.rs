//! Random arrivals, cancellations, forks, evictions, preemptions, restarts and drafts change no bit of any sequence's
//! logits.

use minke_engine::Reuse;
use minke_testing::traffic::{Drafts, check_traffic};
use minke_testing::{Device, copy_fixture, fixture, read_json, scratch, synth};

#[test]
fn traffic_changes_no_bit_in_the_other_families() {
    let folder = scratch();
    let llama = folder.path().join("llama");
    let config = "config.json";
    copy_fixture("llama", &llama);
    let mut longer = read_json(&llama.join(config));
    longer["max_position_embeddings"] = 1024.into();
    std::fs::write(llama.join(config), longer.to_string()).unwrap();
    for model in [synth(folder.path(), "--preset v41-tiny"), fixture("v2"), llama] {
        check_traffic(&model, &Device::Cpu, Reuse::Matching, Drafts::None, 1);
    }
}

#[test]
fn traffic_changes_no_bit_with_sliding_windows_or_without_a_shared_expert() {
    for name in ["decoders/qwen2", "decoders/granite-moe"] {
        check_traffic(&fixture(name), &Device::Cpu, Reuse::Matching, Drafts::Lookup, 1);
    }
}

#[test]
fn traffic_changes_no_bit_with_any_drafter() {
    for options in ["--drafter mtp", "--drafter dspark --preset v41-tiny"] {
        let folder = scratch();
        check_traffic(&synth(folder.path(), options), &Device::Cpu, Reuse::Matching, Drafts::ModelDrafter, 1);
    }
    check_traffic(&fixture("v4"), &Device::Cpu, Reuse::Matching, Drafts::Lookup, 1);
}
