//! Determinism and batch invariance: the same tokens in the same phases (prefill or decode) give the same logits, bit for bit,
//! whatever the chunk size, the other sequences in the batch and the layout in memory.

use minke_engine::Settings;
use minke_gpu::{Kernels, Stress};
use minke_graph::{CacheType, Precision};
use minke_testing::{Device, Driver, Outcome, bits, engine, fixture, random_tokens, scoring, settings};

use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_all([]): neighbours_change_no_bit);
    tests!(suite.on_both([]): runs_and_chunks_change_no_bit, score_tiles_and_skipped_selection_change_no_bit);
    tests!(suite.add([Need::Adapter]): placement_changes_no_bit, banks_change_no_bit, cutting_the_experts_changes_no_bit);
}

/// Adds the test of chunk sizes for a hardware GPU's variants too. There a prefill step of one row costs a whole GEMM tile, so it
/// takes minutes on a software adapter. 156 tokens are enough for a compressed block of 128, and for top-k selection.
pub fn register_matrix(suite: &mut Suite) {
    suite.on_all("matrix::chunks_change_no_bit", &[], |device| chunks_agree(device, 156, &[128, 43, 3, 1]));
}

/// The bits of the V4 fixture's logits for random tokens, of which the last four are decoded and the others prefilled. The
/// precision and the KV cache's type are the defaults that users get.
fn logits(device: &Device, stress: Stress, tokens: usize, adjust: impl FnOnce(&mut Settings)) -> Vec<u32> {
    let mut settings = settings(adjust);
    settings.precision = Precision::Fast;
    settings.cache_type = CacheType::F16;
    bits(
        &engine(&fixture("v4"), [device.open_under(stress)], &settings)
            .logits(&random_tokens(1, tokens), tokens - 4),
    )
}

fn runs_and_chunks_change_no_bit(device: &Device) {
    chunks_agree(device, 530, &[512, 128, 3, 1]);
}

fn chunks_agree(device: &Device, tokens: usize, chunks: &[usize]) {
    let run = |chunk| logits(device, Stress::default(), tokens, |settings| settings.chunk = chunk);
    let first = run(512);
    for &chunk in chunks {
        assert!(run(chunk) == first, "chunks of {chunk}");
    }
}

fn score_tiles_and_skipped_selection_change_no_bit(device: &Device) {
    let run = |adjust: fn(&mut Settings)| logits(device, Stress::default(), 200, adjust);
    let whole = run(|_| {});
    assert!(run(|settings| settings.score_budget = 512 * 13) == whole, "tiles of 13 entries");
    // The fixture's indexer selects 35 compressed entries, so steps that end within 128 tokens skip top-k selection.
    assert!(run(|settings| settings.chunk = 64) == whole, "selection skipped at first");
}

fn placement_changes_no_bit() {
    // The baseline variants have only eight bindings, so with small weight windows the experts also take several dispatches.
    for device in [Kernels::Auto, Kernels::Named("baseline".to_owned())].map(Device::Wgpu) {
        let scattered =
            Stress { window_bytes: Some(128 << 10), shuffle: Some(1), guards: true, ..Stress::default() };
        assert!(
            logits(&device, scattered, 12, |_| {}) == logits(&device, Stress::default(), 12, |_| {}),
            "{}",
            device.name()
        );
    }
}

/// The fixture's experts are allowed so little work in a submission that their GEMMs are cut.
fn cutting_the_experts_changes_no_bit() {
    let [whole, cut] = [None, Some(1 << 21)].map(|submission_work| {
        let backend = minke_testing::WGPU.open_under(Stress { submission_work, ..Stress::default() });
        let mut engine = engine(&fixture("v4"), [backend], &settings(|_| {}));
        (bits(&engine.logits(&random_tokens(1, 12), 12)), engine.counters())
    });
    assert!(whole.0 == cut.0);
    let added = cut.1.since(whole.1);
    // Each further submission has a `tick`, so the other dispatches are slices of a GEMM.
    assert!(added.submissions >= 8 && added.dispatches > added.submissions, "{added:?}");
}

/// Splits the KV cache into two banks (buffers), which is the most that the baseline variants can bind. A page of compressed
/// entries is 12 KiB.
fn banks_change_no_bit() {
    for (kernels, pages) in [(Kernels::Auto, 1), (Kernels::Named("baseline".to_owned()), 2)] {
        let device = Device::Wgpu(kernels);
        let run = |bank_bytes| {
            logits(&device, Stress { bank_bytes, ..Stress::default() }, 256 * pages + 20, |_| {})
        };
        assert!(run(Some(pages as u64 * (12 << 10))) == run(None), "{}", device.name());
    }
}

/// Steps here mix prefill rows with up to 12 decode rows of several sequences.
fn neighbours_change_no_bit(device: &Device) {
    // Each sequence's numbers of prefilled and decoded tokens.
    let shapes = [(3, 12), (41, 5), (1, 9), (7, 2)];
    let tokens = |index: usize| random_tokens(index as u64, shapes[index].0 + shapes[index].1);
    let settings = settings(|settings| {
        settings.sequences = 9;
        settings.chunk = 16;
    });
    let mut engine = engine(&fixture("v4"), [device.open()], &settings);

    let sequences = [0, 1, 2, 3].map(|index| engine.start(scoring(&tokens(index), shapes[index].0, 0)));
    let events = engine.steps(6);
    assert!(engine.is_idle(), "the sequences share their steps");
    for (index, (prompt, _)) in shapes.into_iter().enumerate() {
        let batched = Outcome::of(sequences[index], &events).logits;
        assert!(bits(&batched) == bits(&engine.logits(&tokens(index), prompt)), "sequence {index}");
    }
}
