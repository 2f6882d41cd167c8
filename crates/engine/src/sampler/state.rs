use std::collections::HashMap;

use super::loop_guard::LoopGuard;
use super::{gumbel, penalties};
use crate::runner::RowOutput;
use crate::{Choice, Dry, Error, Finish, Generation, Logprobs, Penalties, Result, Token};

/// What the sampler keeps for one sequence.
pub(crate) struct SamplingState {
    choice: Choice,
    context: usize,
    prompt_len: usize,
    /// The prompt, then the generated tokens.
    ids: Vec<u32>,
    /// How often each token has been generated.
    counts: HashMap<u32, u32>,
    loop_guard: Option<LoopGuard>,
    is_looping: bool,
}

/// A sampled token, with its logprobs if they are wanted.
pub(super) enum Sampled {
    Token(u32, Option<Logprobs>),
    /// A stop token, which ends the answer and is no part of it.
    Stop(Option<Logprobs>),
}

impl SamplingState {
    pub fn new(choice: Choice, prompt: &[Token], context: usize) -> Self {
        let Generation { loop_guard, ignore_eos, .. } = choice.generation;
        Self {
            choice,
            context,
            prompt_len: prompt.len(),
            ids: prompt.iter().map(|token| token.id).collect(),
            counts: HashMap::new(),
            loop_guard: (loop_guard && !ignore_eos).then(LoopGuard::new),
            is_looping: false,
        }
    }

    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The most tokens that prompt and answer may have together.
    pub fn max_len(&self) -> usize {
        self.prompt_len
            .saturating_add(self.choice.generation.max_tokens.unwrap_or(usize::MAX))
            .min(self.context)
    }

    /// Why the sequence cannot have another token, if so.
    pub fn finish_reason(&self) -> Option<Finish> {
        let generated = self.ids.len() - self.prompt_len;
        if self.choice.generation.max_tokens.is_some_and(|max| generated >= max) {
            Some(Finish::MaxTokens)
        } else if self.ids.len() >= self.context {
            Some(Finish::ContextFull)
        } else {
            self.is_looping.then_some(Finish::Repetition)
        }
    }

    /// Whether the caller will cancel the sequence at its last token, as at a stop string.
    pub fn is_stopped_by_caller(&self) -> bool {
        self.choice.logits_processor.as_ref().is_some_and(|processor| processor.is_over())
    }

    /// Whether sampling is greedy and changes no logit, so that the device can take the argmax.
    pub fn needs_only_argmax(&self) -> bool {
        let Generation { sampling, penalties, dry, logit_bias, logprobs, .. } = &self.choice.generation;
        sampling.temperature == 0.0
            && matches!(penalties, Penalties { repeat: 1.0, presence: 0.0, frequency: 0.0, .. })
            && matches!(dry, Dry { multiplier: 0.0, .. })
            && logit_bias.is_empty()
            && logprobs.is_none()
            && self.choice.logits_processor.as_ref().is_none_or(|processor| processor.never_masks())
    }

    /// What the sampler would most likely choose at a position, if the model had a drafter's logits there.
    pub fn sample_draft(&self, mut logits: Vec<f32>, position: usize) -> u32 {
        self.apply_penalties_and_bias(&mut logits, position);
        gumbel::sample_roughly(&logits, &self.choice.generation, position)
    }

    /// Samples the next token from the last token's row, which is finite.
    pub(super) fn sample(&mut self, row: RowOutput, stop_tokens: &[u32]) -> Result<Sampled> {
        let token = match row.logits() {
            Some(logits) => self.sample_from(logits.to_vec())?,
            None => row.argmax(),
        };
        let Choice { generation, logits_processor, .. } = &mut self.choice;
        let logprobs =
            row.logits().zip(generation.logprobs).map(|(logits, count)| Logprobs::of(logits, token, count));
        if !generation.ignore_eos && stop_tokens.contains(&token) {
            return Ok(Sampled::Stop(logprobs));
        }

        if let Some(processor) = logits_processor {
            processor.accept(token);
        }
        self.ids.push(token);
        *self.counts.entry(token).or_default() += 1;
        let (prompt, answer) = self.ids.split_at(self.prompt_len);
        self.is_looping = self.loop_guard.as_mut().is_some_and(|guard| guard.trips(prompt, answer));
        Ok(Sampled::Token(token, logprobs))
    }

    fn sample_from(&mut self, mut logits: Vec<f32>) -> Result<u32> {
        let position = self.ids.len();
        self.apply_penalties_and_bias(&mut logits, position);
        if let Some(processor) = &mut self.choice.logits_processor {
            processor.mask(&mut logits).map_err(Error::LogitsProcessor)?;
        }
        Ok(gumbel::sample(&logits, &self.choice.generation, position))
    }

    /// For a later draft token, penalties count only the tokens so far, and DRY is left out: it needs the token just before.
    fn apply_penalties_and_bias(&self, logits: &mut [f32], position: usize) {
        let Choice { generation, dry_breakers, .. } = &self.choice;
        penalties::penalise(logits, &generation.penalties, &self.ids, &self.counts);
        if position == self.ids.len() {
            penalties::dry(logits, &generation.dry, &self.ids, dry_breakers);
        }
        for &(token, bias) in &generation.logit_bias {
            logits[token as usize] += bias;
        }
    }
}
