use std::collections::VecDeque;
use std::time::{Duration, Instant};

use minke_chat::AnswerParser;
use minke_engine::{Engine, Event, SequenceId};

use crate::model::Prompts;
use crate::{Error, Finish, Generation, Message, Piece, Prompt, Reasoning, Result};

/// A loaded model and its cache. A prompt that starts as the last one did, or as that and its answer, reuses it.
pub struct Session {
    engine: Engine,
    sequence: SequenceId,
    prompts: Prompts,
}

impl Session {
    pub(crate) fn new(mut engine: Engine, prompts: Prompts) -> Result<Self> {
        Ok(Self { sequence: engine.open()?, engine, prompts })
    }

    /// The checkpoint's own sampling, with seed 0 and no limit.
    pub fn generation(&self) -> Generation {
        Generation::new(self.engine.model().sampling)
    }

    /// Renders a conversation in the model's format. Nothing that a message spells becomes a control token.
    pub fn prompt(&self, messages: &[Message], reasoning: Reasoning) -> Result<Prompt> {
        self.prompts.chat(messages, reasoning)
    }

    /// Takes text as it is. Spellings of control tokens count as those tokens.
    pub fn raw_prompt(&self, text: &str) -> Result<Prompt> {
        self.prompts.raw(text)
    }

    /// Starts an answer, which is computed as it is iterated over.
    pub fn answer(
        &mut self,
        Prompt { tokens, parser }: Prompt,
        generation: Generation,
    ) -> Result<Answer<'_>> {
        let cached = pollster::block_on(self.engine.generate(self.sequence, &tokens, generation))?;
        let usage = Usage { prompt_tokens: tokens.len(), cached_tokens: cached, ..Usage::default() };
        Ok(Answer {
            session: self,
            parser,
            ready: VecDeque::new(),
            prefilled: cached,
            usage,
            finish: None,
            over: false,
        })
    }
}

/// What an answer has taken so far.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens in the prompt.
    pub prompt_tokens: usize,
    /// Those of them that the cache already had.
    pub cached_tokens: usize,
    /// Tokens in the answer, reasoning included.
    pub answer_tokens: usize,
    /// Spent on the prompt, which also gives the first token.
    pub prefill_time: Duration,
    /// Steps after that: one for each further token, and one for a stop token.
    pub decode_steps: usize,
    /// Spent on those.
    pub decode_time: Duration,
}

/// An answer in progress: an iterator over its pieces. Dropping it stops it.
pub struct Answer<'a> {
    session: &'a mut Session,
    parser: AnswerParser,
    pub(crate) ready: VecDeque<Piece>,
    /// Prompt tokens that are computed.
    pub(crate) prefilled: usize,
    usage: Usage,
    finish: Option<Finish>,
    pub(crate) over: bool,
}

impl Answer<'_> {
    /// Why it ended, once it has.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// Tokens and times so far.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// Runs one step: a chunk of the prompt, or one token.
    pub(crate) fn advance(&mut self) -> Result<()> {
        let (start, decoding) = (Instant::now(), self.prefilled == self.usage.prompt_tokens);
        let events = pollster::block_on(self.session.engine.step()).inspect_err(|_| self.over = true)?;
        *if decoding { &mut self.usage.decode_time } else { &mut self.usage.prefill_time } += start.elapsed();
        self.usage.decode_steps += usize::from(decoding);
        for event in events {
            match event {
                Event::Prefilled { done, .. } => self.prefilled = done,
                Event::Token { token, .. } => {
                    self.usage.answer_tokens += 1;
                    self.ready.extend(self.parser.push(token, &self.session.prompts.tokenizer));
                }
                Event::Finished { reason, .. } => {
                    (self.finish, self.over) = (Some(reason), true);
                    self.ready.extend(self.parser.finish());
                }
                Event::Logits { .. } => {}
            }
        }
        if self.finish == Some(Finish::NotFinite) {
            let message = "the model's logits are not finite; download it again, or try --precision exact or --backend cpu";
            return Err(Error(message.into()));
        }
        Ok(())
    }
}

impl Iterator for Answer<'_> {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.over {
            if let Err(error) = self.advance() {
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

impl Drop for Answer<'_> {
    fn drop(&mut self) {
        self.session.engine.cancel(self.session.sequence);
    }
}
