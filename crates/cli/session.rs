use std::fmt;
use std::sync::Arc;

use minke_chat::{Encoded, Steering};
use minke_engine::{Choice, Engine, Request, Token};

use crate::model::Prompts;
use crate::{Answer, Generation, Image, Message, Prompt, Reasoning, Result};

/// A loaded model and its prefix cache. A prompt that starts as an earlier one did computes only what is new.
pub struct Session {
    pub(crate) engine: Engine,
    pub(crate) prompts: Prompts,
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

impl Session {
    pub(crate) fn new(engine: Engine, prompts: Prompts) -> Self {
        Self { engine, prompts }
    }

    /// The most tokens that a prompt and its answer may have together.
    pub fn context(&self) -> usize {
        self.engine.context()
    }

    /// The checkpoint's own sampling, with seed 0 and no limit.
    pub fn generation(&self) -> Generation {
        Generation::new(self.prompts.sampling)
    }

    /// Renders a conversation in the model's format. Nothing that a message spells becomes a control token.
    pub fn prompt(&self, messages: &[Message], reasoning: Reasoning) -> Result<Prompt> {
        self.prompts.chat(messages, reasoning)
    }

    /// Checks a PNG, JPEG, WebP or GIF file, for a model that has a vision tower.
    pub fn image(&self, file: impl Into<Vec<u8>>) -> Result<Image> {
        self.prompts.image(file.into())
    }

    /// Takes text as it is. Spellings of control tokens count as those tokens.
    pub fn raw_prompt(&self, text: &str) -> Result<Prompt> {
        self.prompts.raw(text)
    }

    /// Starts an answer, which is computed as it is iterated over.
    pub fn answer(&mut self, prompt: Prompt, generation: Generation) -> Result<Answer<'_>> {
        let (
            Prompt { encoded: Encoded { ids: tokens, pictures }, boundaries, parser, reasoning_budget },
            tokenizer,
        ) = (prompt, &self.prompts.tokenizer);
        // A request takes many times the memory of its ids.
        self.engine.check_length(tokens.len())?;
        let mut choice = Choice::from(generation);
        if choice.generation.dry.multiplier > 0.0 {
            choice.breakers = Arc::new(minke_chat::breakers(
                tokenizer,
                self.engine.model().vocabulary,
                &minke_chat::DRY_BREAKERS,
            ));
        }
        choice.guide = Some(Box::new(Steering::new(&parser, tokenizer.clone(), reasoning_budget)));
        let request = Request {
            tokens: Token::prompt(&tokens),
            pictures,
            boundaries,
            choices: vec![choice],
            ..Request::default()
        };
        let sequence = self.engine.submit(request)?[0];
        Ok(Answer::new(self, sequence, parser, tokens.len()))
    }
}
