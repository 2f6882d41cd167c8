//! Whatever is guessed, an answer has the tokens and the probabilities that it has without drafts.

use std::path::Path;

use minke_engine::{
    Draft, DraftRunner, DraftToken, Drafter, Engine, Event, Generation, Logprobs, Request, Reuse,
};
use minke_formats::Rng;
use minke_graph::{BoxFuture, CacheType, Precision};
use minke_models::{MAX_DRAFT_TOKENS, Sampling};

use crate::support::{
    Device, Driver, Outcome, drafting, engine, fixture, greedy, random_tokens, scratch, settings, synth,
};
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
    tests!(suite.on_both([]): checking_a_draft_reads_each_dense_matrix_once);
    tests!(suite.add([]): an_answer_ends_within_a_draft_where_it_would_have, a_drafter_shares_the_samplers_noise);
}

/// Knows every answer, and is right with some probability.
struct Oracle {
    answers: Vec<Vec<u32>>,
    right: f32,
    rng: Rng,
}

impl Oracle {
    fn new(answers: Vec<Vec<u32>>, right: f32) -> Box<Self> {
        Box::new(Self { answers, right, rng: Rng::new(7) })
    }
}

impl Drafter for Oracle {
    fn draft<'a>(&'a mut self, drafts: &'a mut [Draft], _: DraftRunner<'a>) -> BoxFuture<'a, ()> {
        for draft in drafts {
            let answer = self
                .answers
                .iter()
                .find(|answer| answer.starts_with(draft.ids()))
                .expect("the answer is as it was");
            let count = if self.right.fract() == 0.0 {
                MAX_DRAFT_TOKENS
            } else {
                self.rng.below(MAX_DRAFT_TOKENS + 1)
            };
            for &token in answer[draft.ids().len()..].iter().take(count) {
                let token = if self.rng.uniform(0.0..1.0) < self.right { token } else { (token + 1) % 290 };
                if draft.wants_more() {
                    draft.push(DraftToken { token, confidence: 0.5, logits: Vec::new() });
                }
            }
        }
        Box::pin(async { Ok(()) })
    }
}

/// A prompt and how it is answered.
type Question = (Vec<u32>, Generation);

/// Each answer, with its probabilities.
fn answers(
    engine: &mut Engine,
    questions: &[Question],
    one_row_per_step: bool,
) -> Vec<(Outcome, Vec<Logprobs>)> {
    let request = |(prompt, generation): &Question| Request {
        one_row_per_step,
        ..Request::answer(prompt, generation.clone())
    };
    let sequences = Vec::from_iter(questions.iter().map(|question| engine.start(request(question))));
    let events = engine.drain();
    let answer = |sequence| {
        let logprobs = events.iter().filter_map(|(id, event)| match event {
            Event::Token { logprobs, .. } if *id == sequence => logprobs.clone(),
            _ => None,
        });
        (Outcome::of(sequence, &events), logprobs.collect())
    };
    sequences.into_iter().map(answer).collect()
}

/// A wrong drafter has a rejection at every position. So the answers, which cross position 128 or 256, have some across each
/// edge: of blocks of 2, 4 and 128, of a bucket's depth and of a page. The longest outlasts the ring of every window.
fn check(model: &Path, device: &Device) {
    let settings = settings(|s| {
        (s.precision, s.cache_type, s.reuse) = (Precision::Fast, CacheType::F16, Reuse::Off);
        (s.drafts, s.sequences, s.pool, s.chunk) = (true, 3, 3 * 512, 32);
    });
    let mut engine = engine(model, [device.open()], &settings);
    let (last_edge, is_cpu) = (256.min(engine.context() - 8), matches!(device, Device::Cpu));
    let question = |(seed, (len, count)): (u64, (usize, usize))| {
        let mut generation = greedy(count);
        if seed > 0 {
            (generation.sampling, generation.seed, generation.logprobs) = (Sampling::at(1.0), seed, Some(2));
            (generation.penalties.frequency, generation.dry.multiplier) = (0.3, 0.5);
        }
        (random_tokens(seed, len), generation)
    };
    let lengths = [(122, 10), (last_edge - 5, 10), (1, if is_cpu { 80 } else { 10 })];
    let questions = Vec::from_iter((0..).zip(lengths).map(question));
    let plain = answers(&mut engine, &questions, true);
    let known =
        questions.iter().zip(&plain).map(|((prompt, _), (own, _))| [&prompt[..], &own.tokens].concat());

    for (right, batch) in [0.0, 0.7, 1.0].into_iter().flat_map(|right| [(right, 1), (right, 3)]) {
        // A software adapter takes only half of the ways.
        if !is_cpu && (batch == 1) != (right == 0.7) {
            continue;
        }
        engine.set_drafter(Oracle::new(known.clone().collect(), right));
        let drafted =
            Vec::from_iter(questions.chunks(batch).flat_map(|some| answers(&mut engine, some, false)));
        for ((own, logprobs), (expected, of_expected)) in drafted.iter().zip(&plain) {
            assert_eq!(
                (&own.tokens, &own.end, logprobs),
                (&expected.tokens, &expected.end, of_expected),
                "{right} {batch}"
            );
        }
        let total = |part: usize| {
            drafted.iter().flat_map(|(own, _)| &own.drafts).map(|counts| counts[part]).sum::<usize>()
        };
        let (checked, accepted) = (total(0), total(1));
        assert!(checked > 20 && (accepted == 0) == (right == 0.0) && (accepted == checked) == (right == 1.0));
    }
}

fn checking_a_draft_reads_each_dense_matrix_once(device: &Device) {
    let mut engine = engine(&fixture("v4"), [device.open()], &settings(|s| s.drafts = true));
    let prompt = random_tokens(0, 9);
    let tokens = answers(&mut engine, &[(prompt.clone(), greedy(8))], true).remove(0).0.tokens;
    engine.set_drafter(Oracle::new(vec![[&prompt[..], &tokens[..6]].concat()], 1.0));
    engine.start(Request::answer(&prompt, greedy(8)));
    engine.steps(1);
    let [(six, of_six), (one, of_one)] = [(); 2].map(|()| {
        let before = engine.counters();
        let tokens = engine.steps(1).iter().filter(|(_, event)| matches!(event, Event::Token { .. })).count();
        (tokens, engine.counters().since(before))
    });
    assert_eq!((six, one), (6, 1));
    assert!(of_one.dense_bytes > 0 && (of_six.dense_bytes, of_six.read_backs) == (of_one.dense_bytes, 1));
}

/// At a stop token, a limit or the end of the context. The next turn then finds as much cached.
fn an_answer_ends_within_a_draft_where_it_would_have() {
    let (model, prompt) = (fixture("v4"), random_tokens(0, 20));
    let open = |context| {
        engine(&model, [Device::Cpu.open()], &settings(|s| (s.drafts, s.context) = (true, Some(context))))
    };
    let mut stopping = Generation::new(Sampling::at(1.0));
    stopping.logit_bias = vec![(open(64).model().stop_tokens[0], 6.0)];
    let stops = (0..6).map(|seed| {
        stopping.seed = seed;
        (stopping.clone(), 256)
    });
    let mut stops_within = 0;
    for (generation, context) in stops.chain([(greedy(4), 256), (greedy(100), 32)]) {
        let (mut endless, question) = (generation.clone(), [(prompt.clone(), generation)]);
        (endless.ignore_eos, endless.max_tokens) = (true, Some(200));
        let whole =
            [prompt.clone(), answers(&mut open(256), &[(prompt.clone(), endless)], true).remove(0).0.tokens]
                .concat();
        let [plain, drafted] = [true, false].map(|one_row_per_step| {
            let mut engine = open(context);
            engine.set_drafter(Oracle::new(vec![whole.clone()], 1.0));
            let Outcome { tokens, end, drafts, .. } =
                answers(&mut engine, &question, one_row_per_step).remove(0).0;
            let was_cut = drafts.last().is_some_and(|&[checked, accepted]| (1..checked).contains(&accepted));
            stops_within += usize::from(was_cut);
            let next = Request::answer(&whole[..context.min(prompt.len() + tokens.len() + 9)], greedy(0));
            (tokens, end, engine.serve(Request { choices: Vec::new(), ..next }).cached)
        });
        assert!(plain == drafted && plain.2 + 1 >= prompt.len() + plain.0.len(), "{plain:?} {drafted:?}");
    }
    assert!(stops_within > 0);
}

/// At this temperature the model and its drafter both think all 384 tokens about equally likely, so only the noise tells.
fn a_drafter_shares_the_samplers_noise() {
    for kind in ["dspark", "mtp"] {
        let folder = scratch();
        let model = synth(folder.path(), &format!("--drafter {kind}"));
        let mut engine = drafting([&model; 2], &Device::Cpu, &settings(|s| s.drafts = true));
        let mut generation = greedy(60);
        generation.sampling = Sampling::at(100.0);
        let drafts = engine.serve(Request::answer(&[5, 6], generation)).drafts;
        let [checked, accepted] = [0, 1].map(|part| drafts.iter().map(|counts| counts[part]).sum::<usize>());
        assert!(checked > 40 && 10 * accepted > 8 * checked, "{accepted} of {checked}");
    }
}
