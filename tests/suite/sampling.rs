//! Sampling on the device: the tokens are those that the host draws from all logits, and little is read back.

use minke_chat::{AnswerParser, Constrainer};
use minke_engine::{Engine, Generation, Request, Reuse};
use minke_formats::Checkpoint;
use minke_graph::Counters;
use minke_graph::ops::ArgMax;
use minke_models::Sampling;
use minke_testing::drafting::{Oracle, Question, answers};
use minke_testing::{Device, Driver, WGPU, engine, greedy, random_tokens, scratch, settings, synth};
use minke_tokenizer::Tokenizer;

use crate::support::Need;
use crate::{Suite, tests};

const VOCABULARY: u64 = 16_387;
/// The tokens of an answer.
const TOKENS: usize = 12;

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]):
        a_shortlist_gives_the_tokens_of_all_logits_in_9_kb,
        an_undecided_row_is_sampled_from_all_logits,
    );
    tests!(suite.on_both([]): argmax_on_the_device_equals_argmax_on_the_host);
}

fn question(seed: u64, temperature: f32, adjust: fn(&mut Sampling)) -> Question {
    let mut generation = greedy(TOKENS);
    generation.seed = seed;
    generation.sampling = Sampling::at(temperature);
    adjust(&mut generation.sampling);
    (random_tokens(seed, 3), generation)
}

/// Answers the questions as one batch. Returns each answer's tokens, and what it all took.
fn ask(engine: &mut Engine, questions: &[Question], one_row_per_step: bool) -> (Vec<Vec<u32>>, Counters) {
    let before = engine.counters();
    let tokens =
        answers(engine, questions, one_row_per_step).into_iter().map(|(outcome, _)| outcome.tokens).collect();
    (tokens, engine.counters().since(before))
}

/// Asserts that the questions get the tokens that all logits give: each alone, all in one batch, and with draft tokens. Returns
/// what each took alone.
fn assert_tokens_of_all_logits(questions: &[Question]) -> Vec<Counters> {
    let folder = scratch();
    let path = synth(folder.path(), &format!("--layers 0 --vocab {VOCABULARY}"));
    let settings = settings(|s| {
        s.sequences = questions.len();
        s.pool = 512 * questions.len();
        s.reuse = Reuse::Off;
        s.drafts = true;
    });
    let mut engine = engine(&path, [WGPU.open()], &settings);

    // Asking for log-probabilities brings the logits to the host.
    let with_logprobs = |(prompt, generation): &Question| {
        let mut generation: Generation = generation.clone();
        generation.logprobs = Some(1);
        (prompt.clone(), generation)
    };
    let (expected, counters) = ask(&mut engine, &Vec::from_iter(questions.iter().map(with_logprobs)), true);
    assert!(counters.read_back_bytes >= 4 * VOCABULARY * (questions.len() * TOKENS) as u64);

    assert_eq!(ask(&mut engine, questions, true).0, expected, "in one batch");
    let whole = questions.iter().zip(&expected).map(|((prompt, _), tokens)| [&prompt[..], tokens].concat());
    engine.set_drafter(Oracle::new(whole.collect(), 0.7));
    assert_eq!(ask(&mut engine, questions, false).0, expected, "with draft tokens");
    let alone = questions.chunks(1).zip(expected.chunks(1)).map(|(question, expected)| {
        let (tokens, counters) = ask(&mut engine, question, true);
        assert_eq!(tokens, expected, "{question:?}");
        counters
    });
    alone.collect()
}

fn a_shortlist_gives_the_tokens_of_all_logits_in_9_kb() {
    let questions = [
        question(0, 0.0, |_| {}),
        question(1, 1.0, |_| {}),
        question(2, 1.0, |sampling| sampling.top_p = 0.95),
        question(3, 0.3, |sampling| sampling.top_p = 0.6),
        question(4, 0.7, |sampling| sampling.min_p = 0.05),
        question(5, 0.8, |sampling| {
            sampling.top_k = 40;
            sampling.top_p = 0.9;
        }),
    ];
    for counters in assert_tokens_of_all_logits(&questions) {
        // The first token comes from the prefill step, which reads back its logits.
        let decode_bytes = counters.read_back_bytes - 4 * VOCABULARY;
        assert!(
            counters.read_backs == TOKENS as u64 && decode_bytes <= 9000 * (TOKENS as u64 - 1),
            "{counters:?}"
        );
    }
}

/// Random weights give flat logits. Their best tokens by noise then seldom include one of so small a nucleus.
fn an_undecided_row_is_sampled_from_all_logits() {
    let questions = [question(1, 4.0, |sampling| sampling.top_p = 0.02), question(2, 1.0, |_| {})];
    let steps = assert_tokens_of_all_logits(&questions)[0].read_backs as usize;
    assert!((TOKENS + 1..=TOKENS + 2).contains(&steps), "{steps} steps: each undecided row takes one more");
}

/// Asking for log-probabilities brings the logits to the host.
fn argmax_on_the_device_equals_argmax_on_the_host(device: &Device) {
    let folder = scratch();
    let path = synth(folder.path(), &format!("--layers 0,4 --vocab {}", 2 * ArgMax::SLICE + 300));
    let [on_device, on_host] = [None, Some(1)].map(|logprobs| {
        let mut generation = greedy(24);
        generation.logprobs = logprobs;
        let mut request = Request::answer(&random_tokens(0, 9), generation);
        // As in `run` and `serve`.
        let tokenizer = Tokenizer::of(&Checkpoint::open(&path).unwrap()).unwrap();
        request.choices[0].logits_processor =
            Some(Box::new(Constrainer::new(&AnswerParser::raw(), tokenizer.into(), None)));
        let mut engine = engine(&path, [device.open()], &settings(|_| {}));
        (engine.serve(request).tokens, engine.counters().dispatches)
    });
    assert_eq!(
        (&on_device.0, on_device.1 - on_host.1),
        (&on_host.0, 23),
        "one dispatch more in each decode step"
    );
    assert!(on_device.0.iter().any(|&token| token as usize > ArgMax::SLICE));
}
