//! What only V4.1 has: Engram tables that stay on disk, and prefill steps that exit early.

use minke_engine::Reuse;
use minke_testing::{
    Device, Driver, Outcome, Recorded, bits, engine, random_tokens, scoring, scratch, settings, synth,
};

use crate::common::minke;
use crate::references::compute;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): early_exit_changes_no_bit);
    tests!(suite.add([Need::Reference]): what_convert_writes_gives_the_same_logits, a_last_part_may_have_any_name);
}

fn early_exit_changes_no_bit(device: &Device) {
    let folder = scratch();
    let ids = random_tokens(1, 150);
    let settings = settings(|s| {
        s.reuse = Reuse::Off;
        s.chunk = 20;
    });
    let mut engine = engine(&synth(folder.path(), "--preset v41-tiny"), [device.open()], &settings);
    // This request leaves NaN in every ring buffer, where the first full rows after an early exit look.
    let mut poisoned = scoring(&ids[..100], 100, 0);
    for token in &mut poisoned.tokens {
        token.embedding = Some([f32::NAN; 256].into());
    }
    let error = Outcome::of(engine.start(poisoned), &engine.drain()).end.unwrap().unwrap_err();
    assert!(error.contains("not finite"), "{error}");
    let skipping = engine.serve(scoring(&ids, 140, 139)).logits;
    assert_eq!(bits(&skipping), bits(&engine.serve(scoring(&ids, 140, 0)).logits[139..]));
}

fn what_convert_writes_gives_the_same_logits() {
    let folder = scratch();
    let mut recorded = Recorded::v41_tiny("safetensors");
    let out = folder.path().join("converted.gguf");
    minke("convert --type bf16 --out").arg(&out).model(&recorded.model).stdout();
    recorded.model = out;
    recorded.assert_exact(&compute(&recorded, "--backend cpu --precision exact"));
}

fn a_last_part_may_have_any_name() {
    let folder = scratch();
    let mut recorded = Recorded::v41_tiny("gguf-split-mxfp8");
    for part in 1..=3 {
        let name = format!("model-0000{part}-of-00003.gguf");
        let copy = folder.path().join(if part == 3 { "engram.gguf" } else { &name });
        std::fs::copy(recorded.model.join(&name), copy).unwrap();
    }
    recorded.model = folder.path().to_owned();
    recorded.assert_exact(&compute(&recorded, "--backend cpu --precision exact"));
}
