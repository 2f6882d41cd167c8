use std::sync::Arc;

use llguidance::Matcher;
use minke_engine::LogitsProcessor;
use minke_tokenizer::Tokenizer;

use crate::dsml::{MARK, OPENER};
use crate::grammar::cause;
use crate::parser::CLOSE;
use crate::{AnswerParser, Grammar};

/// Tokens for which the end of a character is waited for, when the budget is spent.
const GRACE: usize = 3;

/// Holds an answer to a reasoning budget and a grammar.
///
/// A grammar that binds the whole answer starts after the reasoning. Otherwise the model is free until it begins a call.
pub struct Constrainer {
    parser: AnswerParser,
    tokenizer: Arc<Tokenizer>,
    budget: usize,
    spent: usize,
    grammar: Option<Arc<Grammar>>,
    /// From where the grammar starts. It keeps its own errors.
    matcher: Option<Matcher>,
    /// The last bytes before that.
    tail: Vec<u8>,
    guards_markup: bool,
}

impl Constrainer {
    /// `parser` is the one that will read the same answer.
    pub fn new(parser: &AnswerParser, tokenizer: Arc<Tokenizer>, budget: Option<usize>) -> Self {
        Self {
            parser: parser.clone(),
            tokenizer,
            budget: budget.unwrap_or(usize::MAX),
            spent: 0,
            grammar: None,
            matcher: None,
            tail: Vec::new(),
            guards_markup: false,
        }
    }

    /// With a grammar, if there is one. `guards_markup` keeps DSML's token out of all but a call.
    pub fn with(self, grammar: Option<Arc<Grammar>>, guards_markup: bool) -> Self {
        Self { grammar, guards_markup, ..self }
    }
}

impl LogitsProcessor for Constrainer {
    fn mask(&mut self, logits: &mut [f32]) -> Result<(), String> {
        let (reasoning, control) = (self.parser.is_reasoning(), |spelling| self.tokenizer.control(spelling));
        if let Some(grammar) = self.grammar.as_ref().filter(|grammar| grammar.binds_all && !reasoning) {
            self.matcher.get_or_insert_with(|| grammar.start());
        }
        let grace = if self.parser.is_within_character() { GRACE } else { 0 };
        if let Some(matcher) = &mut self.matcher {
            let mask = matcher.compute_mask_or_eos().map_err(cause)?;
            keep(logits, |token| mask.is_allowed(token));
        } else if let Some(close) =
            control(CLOSE).filter(|_| reasoning && self.spent >= self.budget.saturating_add(grace))
        {
            keep(logits, |token| token == close);
        } else {
            let may_call = self.parser.reads_calls() && self.tail.ends_with(b"<");
            let markup = control(MARK).filter(|_| self.guards_markup && !may_call);
            // An answer that ended in its reasoning would be empty.
            let ends = self.grammar.iter().filter(|_| reasoning).flat_map(|grammar| &grammar.stop_tokens);
            for &token in ends.chain(&markup) {
                logits.get_mut(token as usize).into_iter().for_each(|logit| *logit = f32::NEG_INFINITY);
            }
        }
        Ok(())
    }

    fn accept(&mut self, token: u32) {
        self.spent += usize::from(self.parser.is_reasoning());
        self.parser.push(token, &self.tokenizer);
        match (&mut self.matcher, &self.grammar) {
            // Only an answer that ignores stop tokens goes on after one.
            (Some(_), Some(grammar)) if grammar.stop_tokens.contains(&token) => {
                (self.matcher, self.grammar) = (None, None)
            }
            (Some(matcher), _) => drop(matcher.consume_token(token)),
            (None, Some(grammar)) if self.parser.reads_calls() => {
                self.tail.drain(..self.tail.len().saturating_sub(OPENER.len()));
                self.tail.extend(self.tokenizer.bytes(token));
                let call = self.tail.windows(OPENER.len()).position(|window| window == OPENER.as_bytes());
                self.matcher = call.and_then(|at| grammar.resume(&std::mem::take(&mut self.tail)[at..]));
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

/// A rule outranks a bias: if that has banned all that is allowed, the ban is lifted.
fn keep(logits: &mut [f32], allowed: impl Fn(u32) -> bool) {
    let any_left = (0..).zip(&*logits).any(|(token, logit)| logit.is_finite() && allowed(token));
    for (token, logit) in (0..).zip(logits) {
        *logit = match (allowed(token), any_left) {
            (true, true) => *logit,
            (true, false) => 0.0,
            (false, _) => f32::NEG_INFINITY,
        };
    }
}
