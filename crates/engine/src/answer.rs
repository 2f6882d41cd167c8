use std::collections::HashMap;

use crate::loop_guard::LoopGuard;
use crate::{Choice, Error, Event, Finish, Logprobs, Result, sampler};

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

impl Answer {
    pub fn new(choice: Choice, ids: Vec<u32>) -> Self {
        let guard = (choice.generation.loop_guard && !choice.generation.ignore_eos).then(LoopGuard::new);
        Self { choice, prompt_len: ids.len(), ids, counts: HashMap::new(), guard, looping: false }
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

    /// Picks the next token from the last one's logits, which are finite. `None` for a stop token.
    pub fn extend(&mut self, own_logits: &[f32], stop_tokens: &[u32]) -> Result<Option<(u32, Event)>> {
        let (Choice { generation, guide, breakers }, mut logits) = (&mut self.choice, own_logits.to_vec());
        sampler::penalise(&mut logits, &generation.penalties, &self.ids, &self.counts);
        sampler::dry(&mut logits, &generation.dry, &self.ids, breakers);
        generation.logit_bias.iter().for_each(|&(token, bias)| logits[token as usize] += bias);
        if let Some(guide) = guide {
            guide.constrain(&mut logits).map_err(Error::Guide)?;
        }
        let token = sampler::draw(&logits, generation, self.ids.len());
        if !generation.ignore_eos && stop_tokens.contains(&token) {
            return Ok(None);
        }

        guide.iter_mut().for_each(|guide| guide.accept(token));
        self.ids.push(token);
        *self.counts.entry(token).or_default() += 1;
        let (prompt, answer) = self.ids.split_at(self.prompt_len);
        self.looping = self.guard.as_mut().is_some_and(|guard| guard.trips(prompt, answer));
        let logprobs = generation.logprobs.map(|count| Logprobs::of(own_logits, token, count));
        Ok(Some((token, Event::Token { token, logprobs })))
    }
}
