//! A drafter with a known acceptance rate, for tests of speculative decoding.

use minke_engine::{Draft, DraftRunner, DraftToken, Drafter, Engine, Event, Generation, Logprobs, Request};
use minke_formats::Rng;
use minke_graph::BoxFuture;
use minke_models::MAX_DRAFT_TOKENS;

use crate::{Driver, Outcome};

/// A drafter that knows every answer, and drafts each token correctly with the probability `right`.
pub struct Oracle {
    answers: Vec<Vec<u32>>,
    right: f32,
    rng: Rng,
}

impl Oracle {
    pub fn new(answers: Vec<Vec<u32>>, right: f32) -> Box<Self> {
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
pub type Question = (Vec<u32>, Generation);

/// Answers the questions as one batch, and returns each outcome with its logprobs. `one_row_per_step` turns drafts off.
pub fn answers(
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
