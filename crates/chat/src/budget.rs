use std::sync::Arc;

use minke_engine::Guide;
use minke_tokenizer::Tokenizer;

use crate::AnswerParser;
use crate::parser::CLOSE;

/// Tokens that the end of a character is waited for.
const GRACE: usize = 3;

/// Closes a reasoning block once it has so many tokens.
pub struct ReasoningBudget {
    parser: AnswerParser,
    tokenizer: Arc<Tokenizer>,
    budget: usize,
    spent: usize,
}

impl ReasoningBudget {
    /// `parser` is the one that will read the same answer.
    pub fn new(budget: usize, parser: &AnswerParser, tokenizer: Arc<Tokenizer>) -> Self {
        Self { parser: parser.clone(), tokenizer, budget, spent: 0 }
    }
}

impl Guide for ReasoningBudget {
    fn constrain(&mut self, logits: &mut [f32]) {
        let due = self.spent
            >= self.budget.saturating_add(if self.parser.is_within_character() { GRACE } else { 0 });
        if let Some(close) = self
            .tokenizer
            .control(CLOSE)
            .filter(|&close| due && self.parser.is_reasoning() && (close as usize) < logits.len())
        {
            logits.fill(f32::NEG_INFINITY);
            logits[close as usize] = 0.0;
        }
    }

    fn accept(&mut self, token: u32) {
        self.spent += usize::from(self.parser.is_reasoning());
        self.parser.push(token, &self.tokenizer);
    }
}
