//! Constrained decoding: the logits processor that enforces grammars and the reasoning budget.

use std::sync::Arc;

use llguidance::Matcher;
use minke_engine::LogitsProcessor;
use minke_tokenizer::Tokenizer;

use crate::dsml::{MARK, OPENER};
use crate::grammar::cause;
use crate::parser::CLOSE;
use crate::{AnswerParser, Grammar};

/// Tokens by which reasoning may exceed its budget, to finish a UTF-8 character.
const GRACE_TOKENS: usize = 3;

/// Masks logits, so that an answer keeps to a reasoning budget and a grammar.
///
/// A grammar that constrains the whole answer starts after the reasoning. Any other is lazy, as in llama.cpp: the model is
/// free until it begins a tool call.
pub struct Constrainer {
    parser: AnswerParser,
    tokenizer: Arc<Tokenizer>,
    budget: usize,
    reasoning_tokens: usize,
    grammar: Option<Arc<Grammar>>,
    /// The grammar's state, once it has started. It remembers its errors, and reports them with the next mask.
    matcher: Option<Matcher>,
    /// The latest bytes before the grammar starts, in which the opening of a tool call is looked for.
    recent_bytes: Vec<u8>,
    guards_markup: bool,
}

impl Constrainer {
    /// `parser` is the one that will read the same answer, and `budget` the most reasoning tokens.
    pub fn new(parser: &AnswerParser, tokenizer: Arc<Tokenizer>, budget: Option<usize>) -> Self {
        Self {
            parser: parser.clone(),
            tokenizer,
            budget: budget.unwrap_or(usize::MAX),
            reasoning_tokens: 0,
            grammar: None,
            matcher: None,
            recent_bytes: Vec::new(),
            guards_markup: false,
        }
    }

    /// Adds a grammar, if there is one. `guards_markup` bans the `｜DSML｜` token everywhere but in a tool call.
    pub fn with(self, grammar: Option<Arc<Grammar>>, guards_markup: bool) -> Self {
        Self { grammar, guards_markup, ..self }
    }
}

impl LogitsProcessor for Constrainer {
    fn mask(&mut self, logits: &mut [f32]) -> Result<(), String> {
        let reasoning = self.parser.is_reasoning();
        let control = |spelling| self.tokenizer.control(spelling);
        if let Some(grammar) =
            self.grammar.as_ref().filter(|grammar| grammar.constrains_whole_answer && !reasoning)
        {
            self.matcher.get_or_insert_with(|| grammar.start());
        }
        let grace = if self.parser.is_within_character() { GRACE_TOKENS } else { 0 };
        if let Some(matcher) = &mut self.matcher {
            let mask = matcher.compute_mask_or_eos().map_err(cause)?;
            mask_all_but(logits, |token| mask.is_allowed(token));
        } else if let Some(close) =
            control(CLOSE).filter(|_| reasoning && self.reasoning_tokens >= self.budget.saturating_add(grace))
        {
            mask_all_but(logits, |token| token == close);
        } else {
            let may_call = self.parser.reads_calls() && self.recent_bytes.ends_with(b"<");
            let markup = control(MARK).filter(|_| self.guards_markup && !may_call);
            // An answer that ended in its reasoning would be empty.
            let ends = self.grammar.iter().filter(|_| reasoning).flat_map(|grammar| &grammar.stop_tokens);
            for &token in ends.chain(&markup) {
                if let Some(logit) = logits.get_mut(token as usize) {
                    *logit = f32::NEG_INFINITY;
                }
            }
        }
        Ok(())
    }

    fn accept(&mut self, token: u32) {
        self.reasoning_tokens += usize::from(self.parser.is_reasoning());
        self.parser.push(token, &self.tokenizer);
        match (&mut self.matcher, &self.grammar) {
            // Only an answer that ignores stop tokens goes on after one.
            (Some(_), Some(grammar)) if grammar.stop_tokens.contains(&token) => {
                self.matcher = None;
                self.grammar = None;
            }
            (Some(matcher), _) => drop(matcher.consume_token(token)),
            (None, Some(grammar)) if self.parser.reads_calls() => {
                self.recent_bytes.drain(..self.recent_bytes.len().saturating_sub(OPENER.len()));
                self.recent_bytes.extend(self.tokenizer.bytes(token));
                let call =
                    self.recent_bytes.windows(OPENER.len()).position(|window| window == OPENER.as_bytes());
                self.matcher =
                    call.and_then(|at| grammar.resume(&std::mem::take(&mut self.recent_bytes)[at..]));
            }
            _ => {}
        }
    }

    fn never_masks(&self) -> bool {
        self.grammar.is_none() && self.budget == usize::MAX && !self.guards_markup
    }

    fn is_over(&self) -> bool {
        self.parser.stopped_at().is_some() || self.parser.is_broken()
    }
}

/// Masks all but the allowed tokens. A constraint outranks `logit_bias`: if that has banned every allowed token, the ban is
/// lifted.
fn mask_all_but(logits: &mut [f32], allowed: impl Fn(u32) -> bool) {
    let any_left = (0..).zip(&*logits).any(|(token, logit)| logit.is_finite() && allowed(token));
    for (token, logit) in (0..).zip(logits) {
        *logit = match (allowed(token), any_left) {
            (true, true) => *logit,
            (true, false) => 0.0,
            (false, _) => f32::NEG_INFINITY,
        };
    }
}
