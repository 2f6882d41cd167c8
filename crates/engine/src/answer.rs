use std::collections::HashMap;

use crate::loop_guard::LoopGuard;
use crate::wanted::Wanted;
use crate::{Choice, Dry, Error, Finish, Generation, Logprobs, Penalties, Result, sampler};

/// A generation in progress.
pub(crate) struct Answer {
    choice: Choice,
    prompt_len: usize,
    /// Of the prompt, then of the answer.
    ids: Vec<u32>,
    counts: HashMap<u32, u32>,
    guard: Option<LoopGuard>,
    looping: bool,
}

/// The token that has been picked, with its logprobs if they are wanted.
pub(crate) enum Next {
    Token(u32, Option<Logprobs>),
    /// It ends the answer, and is no part of it.
    Stop(Option<Logprobs>),
}

impl Answer {
    pub fn new(choice: Choice, ids: Vec<u32>) -> Self {
        let guard = (choice.generation.loop_guard && !choice.generation.ignore_eos).then(LoopGuard::new);
        Self { choice, prompt_len: ids.len(), ids, counts: HashMap::new(), guard, looping: false }
    }

    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The most tokens that it may yet have.
    pub fn room(&self, context: usize) -> usize {
        let most =
            self.choice.generation.max_tokens.map_or(context, |max| self.prompt_len.saturating_add(max));
        most.min(context).saturating_sub(self.ids.len())
    }

    /// Whether its caller will cancel it here.
    pub fn is_over(&self) -> bool {
        self.choice.guide.as_ref().is_some_and(|guide| guide.is_over())
    }

    /// Why it cannot have another token, if so.
    pub fn exhausted(&self, context: usize) -> Option<Finish> {
        let limits = [
            (
                self.choice.generation.max_tokens.is_some_and(|max| self.ids.len() - self.prompt_len >= max),
                Finish::MaxTokens,
            ),
            (self.ids.len() >= context, Finish::ContextFull),
            (self.looping, Finish::Repetition),
        ];
        limits.into_iter().find_map(|(reached, reason)| reached.then_some(reason))
    }

    /// Whether nothing but the likeliest token is needed of its logits.
    pub fn takes_the_likeliest(&self) -> bool {
        let Generation { sampling, penalties, dry, logit_bias, logprobs, .. } = &self.choice.generation;
        matches!(penalties, Penalties { repeat: 1.0, presence: 0.0, frequency: 0.0, .. })
            && matches!((sampling.temperature, dry, logprobs), (0.0, Dry { multiplier: 0.0, .. }, None))
            && logit_bias.is_empty()
            && self.choice.guide.as_ref().is_none_or(|guide| guide.only_listens())
    }

    /// Penalties and bias. For a later guess, penalties count only the tokens so far, and DRY is left out: it needs the token just before.
    fn adjust(&self, logits: &mut [f32], position: usize) {
        let Choice { generation, breakers, .. } = &self.choice;
        sampler::penalise(logits, &generation.penalties, &self.ids, &self.counts);
        if position == self.ids.len() {
            sampler::dry(logits, &generation.dry, &self.ids, breakers);
        }
        generation.logit_bias.iter().for_each(|&(token, bias)| logits[token as usize] += bias);
    }

    /// What it would most likely pick at a position, if the model had a drafter's logits there.
    pub fn guess(&self, mut logits: Vec<f32>, position: usize) -> u32 {
        self.adjust(&mut logits, position);
        sampler::guess(&logits, &self.choice.generation, position)
    }

    fn draw(&mut self, mut logits: Vec<f32>) -> Result<u32> {
        self.adjust(&mut logits, self.ids.len());
        let Choice { generation, guide, .. } = &mut self.choice;
        if let Some(guide) = guide {
            guide.constrain(&mut logits).map_err(Error::Guide)?;
        }
        Ok(sampler::draw(&logits, generation, self.ids.len()))
    }

    /// Picks the next token from the last one's results, which are finite.
    pub fn extend(&mut self, last: &Wanted, stop_tokens: &[u32]) -> Result<Next> {
        let token =
            last.logits().map_or_else(|| Ok(last.likeliest()), |logits| self.draw(logits.to_vec()))?;
        let Choice { generation, guide, .. } = &mut self.choice;
        let logprobs =
            last.logits().zip(generation.logprobs).map(|(logits, count)| Logprobs::of(logits, token, count));
        if !generation.ignore_eos && stop_tokens.contains(&token) {
            return Ok(Next::Stop(logprobs));
        }

        guide.iter_mut().for_each(|guide| guide.accept(token));
        self.ids.push(token);
        *self.counts.entry(token).or_default() += 1;
        let (prompt, answer) = self.ids.split_at(self.prompt_len);
        self.looping = self.guard.as_mut().is_some_and(|guard| guard.trips(prompt, answer));
        Ok(Next::Token(token, logprobs))
    }
}
