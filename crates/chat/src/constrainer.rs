//! Constrained decoding: the logits processor that enforces grammars and the reasoning budget.

use std::sync::Arc;

use llguidance::Matcher;
use minke_engine::LogitsProcessor;
use minke_tokenizer::Tokenizer;

use crate::calls::dsml::OPENER;
use crate::grammar::cause;
use crate::parser::CLOSE;
use crate::{AnswerParser, CallFormat, Grammar};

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
    /// The tokens of the closing tag that the spent budget has forced so far.
    forced_tokens: usize,
    grammar: Option<Arc<Grammar>>,
    /// The grammar's state, once it has started. It remembers its errors, and reports them with the next mask.
    matcher: Option<Matcher>,
    /// The latest bytes before the grammar starts, in which the opening of a DSML call is looked for.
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
            forced_tokens: 0,
            grammar: None,
            matcher: None,
            recent_bytes: Vec::new(),
            guards_markup: false,
        }
    }

    /// Adds a grammar, if there is one. `guards_markup` bans the control tokens of tool calls everywhere but in a call.
    pub fn with(mut self, grammar: Option<Arc<Grammar>>, guards_markup: bool) -> Self {
        if let Some(grammar) = &grammar {
            self.parser.learn_types(grammar);
        }
        Self { grammar, guards_markup, ..self }
    }

    /// The next token of the tag that closes the reasoning, once the budget is spent.
    fn forced_token(&self) -> Option<u32> {
        let grace = if self.parser.is_within_character() { GRACE_TOKENS } else { 0 };
        if !self.parser.is_reasoning() || self.reasoning_tokens < self.budget.saturating_add(grace) {
            return None;
        }
        let Some(tags) = self.parser.tags() else { return self.tokenizer.control(CLOSE) };
        let spelled = || self.tokenizer.encode_marked(tags.close, &[]).ok()?.get(self.forced_tokens).copied();
        self.tokenizer.control(tags.close).or_else(spelled)
    }

    /// The control tokens of tool calls that may not come next.
    fn stray_markers(&self) -> Vec<u32> {
        let format = self.parser.call_format();
        let (may_open, may_go_on) = match format {
            _ if !self.guards_markup => (true, true),
            CallFormat::Dsml(_) => (self.parser.reads_calls() && self.recent_bytes.ends_with(b"<"), false),
            // Reasoning may mention markers.
            _ => (self.parser.reads_calls(), self.parser.is_within_call() || self.parser.is_reasoning()),
        };
        let openers = format.openers().iter().filter(|_| !may_open);
        let markers = openers.chain(format.inner_markers().iter().filter(|_| !may_go_on));
        markers.filter_map(|marker| self.tokenizer.control(marker)).collect()
    }

    /// If no tool may be called: the first token of a call that is ordinary text, at the start of the answer. Earlier calls in the
    /// prompt would make the model write another there, which would reach the client as text.
    fn plain_opener(&self) -> Option<u32> {
        let is_banned = self.guards_markup && !self.parser.reads_calls() && self.parser.is_before_text();
        let start = self.parser.call_format().plain_start().filter(|_| is_banned)?;
        self.tokenizer.encode_marked(start, &[]).ok()?.first().copied()
    }

    /// The tokens that would complete the start of a call, and go on in a way that the grammar forbids.
    fn overshooting_tokens(&mut self) -> Vec<u32> {
        let place = self.parser.place();
        let Some((grammar, calls)) = self.grammar.as_ref().zip(self.parser.marker_parser()) else {
            return Vec::new();
        };
        let starts = calls.unfinished_starts(place);
        starts.iter().flat_map(|(rest, opening)| grammar.forbidden_completions(rest, opening)).collect()
    }
}

impl LogitsProcessor for Constrainer {
    fn mask(&mut self, logits: &mut [f32]) -> Result<(), String> {
        let reasoning = self.parser.is_reasoning();
        if let Some(grammar) =
            self.grammar.as_ref().filter(|grammar| grammar.constrains_whole_answer && !reasoning)
        {
            self.matcher.get_or_insert_with(|| grammar.start());
        }
        if let Some(matcher) = &mut self.matcher {
            let mask = matcher.compute_mask_or_eos().map_err(cause)?;
            let opens_reasoning = self.parser.opening_tag().and_then(|tag| self.tokenizer.control(tag));
            mask_all_but(logits, |token| mask.is_allowed(token) || Some(token) == opens_reasoning);
        } else if let Some(forced) = self.forced_token() {
            mask_all_but(logits, |token| token == forced);
        } else {
            let mut banned = self.stray_markers();
            banned.extend(self.plain_opener());
            banned.extend(self.overshooting_tokens());
            // An answer that ended in its reasoning would be empty.
            banned.extend(self.grammar.iter().filter(|_| reasoning).flat_map(|grammar| &grammar.stop_tokens));
            for token in banned {
                if let Some(logit) = logits.get_mut(token as usize) {
                    *logit = f32::NEG_INFINITY;
                }
            }
        }
        Ok(())
    }

    fn accept(&mut self, token: u32) {
        let was_reasoning = self.parser.is_reasoning();
        self.forced_tokens += usize::from(self.forced_token() == Some(token));
        self.reasoning_tokens += usize::from(was_reasoning);
        self.parser.push(token, &self.tokenizer);
        let opening = self.parser.marker_parser().and_then(|calls| calls.opening.take());
        match (&mut self.matcher, &self.grammar) {
            // The model has opened the reasoning, after which the grammar starts again.
            (Some(_), _) if !was_reasoning && self.parser.is_reasoning() => self.matcher = None,
            // Only an answer that ignores stop tokens goes on after one.
            (Some(_), Some(grammar)) if grammar.stop_tokens.contains(&token) => {
                self.matcher = None;
                self.grammar = None;
            }
            (Some(matcher), grammar) => {
                // Llama 3's call starts as a JSON answer does. Once the parser reads a call, only a call may follow.
                let opening = opening.filter(|_| self.parser.call_format() == CallFormat::Llama3);
                let call = opening.and_then(|opening| grammar.as_ref()?.resume(opening.as_bytes()));
                match call {
                    Some(call) => *matcher = call,
                    None => drop(matcher.consume_token(token)),
                }
            }
            (None, Some(grammar)) if !matches!(self.parser.call_format(), CallFormat::Dsml(_)) => {
                self.matcher = opening.and_then(|opening| grammar.resume(opening.as_bytes()));
            }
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
