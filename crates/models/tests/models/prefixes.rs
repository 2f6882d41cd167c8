//! The fingerprint under which a model has its disk cache.

use minke_formats::Checkpoint;
use minke_models::Model;
use minke_testing::{hex, scratch, synth};

/// A large model's fingerprint hashes only samples of its weights. If it changed, every real model would lose its disk
/// cache.
#[test]
fn a_model_with_a_sampled_fingerprint_keeps_its_key() {
    let folder = scratch();
    let checkpoint = Checkpoint::open(&synth(folder.path(), "--experts 400")).unwrap();
    let (model, resources) = Model::load(&checkpoint).unwrap();
    assert!(resources.bytes_on(0)[0] > 64 << 20);
    assert_eq!(hex(&model.identity(&resources)[..16]), "bde57322778d705130652ec562d12b52");
}
