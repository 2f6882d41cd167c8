//! A trained mixture of experts, with its real router. These longer checks run with the filter `granite::`.

use minke_engine::{Engine, Logprobs, Settings};
use minke_graph::{CacheType, Home, Placement, Precision};
use minke_testing::drafting::{Oracle, answers};
use minke_testing::placement::SyntheticModel;
use minke_testing::{Device, Driver, engine, fixture, greedy, read_json, settings};

use crate::support::{GRANITE, Need, cached_model};
use crate::{Suite, tests};

pub fn register_all(suite: &mut Suite) {
    tests!(suite.on_both([Need::Granite]): its_greedy_tokens_are_those_of_transformers, streaming_batching_and_drafting_change_no_bit);
}

/// The token ids of the recorded prompt, and of the answer that `transformers` gave.
pub fn recorded() -> [Vec<u32>; 2] {
    let json = read_json(&fixture("granite.json"));
    ["prompt", "continuation"].map(|key| serde_json::from_value(json[key].clone()).unwrap())
}

fn load(device: &Device, adjust: impl FnOnce(&mut Settings)) -> Engine {
    engine(&cached_model(GRANITE), [device.open()], &settings(adjust))
}

fn its_greedy_tokens_are_those_of_transformers(device: &Device) {
    let [prompt, continuation] = recorded();
    assert_eq!(load(device, |_| {}).continuation(&prompt, continuation.len()).tokens, continuation);
}

/// At the default precision, every token and logprob equals that of one sequence alone with all experts resident.
fn streaming_batching_and_drafting_change_no_bit(device: &Device) {
    let [prompt, continuation] = recorded();
    let mut generation = greedy(8);
    generation.logprobs = Some(5);
    let prompts = [prompt[..prompt.len() - 9].to_vec(), continuation[..7].to_vec(), prompt];
    let questions = prompts.map(|prompt| (prompt, generation.clone()));
    let load = |placement: Placement| {
        load(device, |settings| {
            settings.precision = Precision::Fast;
            settings.cache_type = CacheType::F16;
            settings.drafts = true;
            settings.placement = placement;
        })
    };
    let bits = |logprobs: &[Logprobs]| format!("{logprobs:?}");

    let mut plain = load(Placement::default());
    let alone = Vec::from_iter(questions.chunks(1).flat_map(|question| answers(&mut plain, question, true)));
    drop(plain);
    let texts = questions
        .iter()
        .zip(&alone)
        .map(|((prompt, _), (outcome, _))| [&prompt[..], &outcome.tokens].concat());
    let texts = Vec::from_iter(texts);

    let streamed = SyntheticModel::at(cached_model(GRANITE)).homes(|_| Home::Slots(12));
    for (name, placement, drafts) in [
        ("batched", Placement::default(), false),
        ("drafted", Placement::default(), true),
        ("streamed", streamed, true),
    ] {
        let mut engine = load(placement);
        engine.set_drafter(Oracle::new(texts.clone(), 0.7));
        let together = answers(&mut engine, &questions, !drafts);
        for ((outcome, logprobs), (expected, expected_logprobs)) in together.iter().zip(&alone) {
            assert_eq!(outcome.tokens, expected.tokens, "{name}");
            assert!(logprobs.len() == 8 && bits(logprobs) == bits(expected_logprobs), "{name}");
        }
        let accepted: usize =
            together.iter().flat_map(|(outcome, _)| &outcome.drafts).map(|[_, accepted]| accepted).sum();
        assert_eq!(accepted > 0, drafts, "{name}");
        assert_eq!(engine.counters().expert_misses > 0, name == "streamed");
    }
}
