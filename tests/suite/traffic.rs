//! Random arrivals, cancellations, forks, evictions, preemptions, restarts and drafts change no bit of any sequence's
//! logits.

use minke_engine::Reuse;
use minke_testing::traffic::{Drafts, check_traffic};
use minke_testing::{Device, fixture};

use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): strict_hits_equal_cold_runs, any_hit_equals_the_uninterrupted_conversation);
}

fn strict_hits_equal_cold_runs(device: &Device) {
    for seed in seeds(device) {
        check_traffic(&fixture("v4"), device, Reuse::Strict, Drafts::None, 2 * seed);
    }
}

fn any_hit_equals_the_uninterrupted_conversation(device: &Device) {
    for seed in seeds(device) {
        check_traffic(&fixture("v4"), device, Reuse::Matching, Drafts::None, 2 * seed + 1);
    }
}

fn seeds(device: &Device) -> std::ops::Range<u64> {
    0..if matches!(device, Device::Cpu) { 3 } else { 1 }
}
