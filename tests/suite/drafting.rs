//! Speculative decoding: whatever is drafted, an answer has the tokens and the logprobs that it has without drafts.

use std::path::Path;

use minke_engine::{Event, Request, Reuse};
use minke_graph::{CacheType, Precision};
use minke_models::Sampling;
use minke_testing::drafting::{Oracle, answers};
use minke_testing::{Device, Driver, engine, fixture, greedy, random_tokens, scratch, settings, synth};

use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    for family in ["v4", "v41", "v2", "llama"] {
        suite.on_both(&format!("drafting::no_drafter_changes_a_token/{family}"), &[], move |device| {
            let folder = scratch();
            check(
                &if family == "v41" { synth(folder.path(), "--preset v41-tiny") } else { fixture(family) },
                device,
            );
        });
    }
    tests!(suite.on_both([]): verifying_a_draft_reads_each_dense_matrix_once);
}

/// A drafter that is always wrong causes a rejection at every position. The answers cross position 128 or 256, so
/// rejections cross every kind of boundary: of compressed blocks of 2, 4 and 128 tokens, of a bucket's depth, and of a
/// page. The longest answer wraps the ring buffer of every sliding window.
fn check(model: &Path, device: &Device) {
    let settings = settings(|s| {
        s.precision = Precision::Fast;
        s.cache_type = CacheType::F16;
        s.reuse = Reuse::Off;
        s.drafts = true;
        s.sequences = 3;
        s.pool = 3 * 512;
        s.chunk = 32;
    });
    let mut engine = engine(model, [device.open()], &settings);
    let last_edge = 256.min(engine.context() - 8);
    let is_cpu = matches!(device, Device::Cpu);
    let question = |(seed, (len, count)): (u64, (usize, usize))| {
        let mut generation = greedy(count);
        if seed > 0 {
            generation.sampling = Sampling::at(1.0);
            generation.seed = seed;
            generation.logprobs = Some(2);
            generation.penalties.frequency = 0.3;
            generation.dry.multiplier = 0.5;
        }
        (random_tokens(seed, len), generation)
    };
    let lengths = [(122, 10), (last_edge - 5, 10), (1, if is_cpu { 80 } else { 10 })];
    let questions = Vec::from_iter((0..).zip(lengths).map(question));
    let plain = answers(&mut engine, &questions, true);
    let known = questions
        .iter()
        .zip(&plain)
        .map(|((prompt, _), (outcome, _))| [&prompt[..], &outcome.tokens].concat());

    for (right, batch) in [0.0, 0.7, 1.0].into_iter().flat_map(|right| [(right, 1), (right, 3)]) {
        // A software adapter is slow, so it runs only half of the combinations.
        if !is_cpu && (batch == 1) != (right == 0.7) {
            continue;
        }
        engine.set_drafter(Oracle::new(known.clone().collect(), right));
        let drafted =
            Vec::from_iter(questions.chunks(batch).flat_map(|batch| answers(&mut engine, batch, false)));
        for ((outcome, logprobs), (expected, expected_logprobs)) in drafted.iter().zip(&plain) {
            assert_eq!(
                (&outcome.tokens, &outcome.end, logprobs),
                (&expected.tokens, &expected.end, expected_logprobs),
                "{right} {batch}"
            );
        }
        let total = |part: usize| {
            drafted.iter().flat_map(|(outcome, _)| &outcome.drafts).map(|counts| counts[part]).sum::<usize>()
        };
        let verified = total(0);
        let accepted = total(1);
        assert!(
            verified > 20 && (accepted == 0) == (right == 0.0) && (accepted == verified) == (right == 1.0)
        );
    }
}

fn verifying_a_draft_reads_each_dense_matrix_once(device: &Device) {
    let mut engine = engine(&fixture("v4"), [device.open()], &settings(|s| s.drafts = true));
    let prompt = random_tokens(0, 9);
    let tokens = answers(&mut engine, &[(prompt.clone(), greedy(8))], true).remove(0).0.tokens;
    engine.set_drafter(Oracle::new(vec![[&prompt[..], &tokens[..6]].concat()], 1.0));
    engine.start(Request::answer(&prompt, greedy(8)));
    engine.steps(1);
    let [(six, six_counters), (one, one_counters)] = [(); 2].map(|()| {
        let before = engine.counters();
        let tokens = engine.steps(1).iter().filter(|(_, event)| matches!(event, Event::Token { .. })).count();
        (tokens, engine.counters().since(before))
    });
    assert_eq!((six, one), (6, 1));
    assert!(
        one_counters.dense_bytes > 0
            && (six_counters.dense_bytes, six_counters.read_backs) == (one_counters.dense_bytes, 1)
    );
}
