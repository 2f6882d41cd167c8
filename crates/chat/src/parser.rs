use minke_tokenizer::{TextStream, Tokenizer};

use crate::stops::Stops;

pub(crate) const OPEN: &str = "<think>";
pub(crate) const CLOSE: &str = "</think>";

/// Some whole characters of an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Piece {
    /// Part of what the model thinks first.
    Reasoning(String),
    /// Part of what it says.
    Text(String),
}

/// Splits an answer's tokens into reasoning and text.
#[derive(Clone, Debug)]
pub struct AnswerParser {
    stream: TextStream,
    stops: Stops,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The first token may still open a reasoning block.
    Undecided,
    Reasoning,
    Text,
}

impl AnswerParser {
    /// For the answer to a rendered prompt.
    pub fn after(prompt: &crate::Prompt) -> Self {
        Self {
            stream: TextStream::default(),
            stops: Stops::default(),
            state: if prompt.opens_reasoning() { State::Reasoning } else { State::Undecided },
        }
    }

    /// For the continuation of a raw prompt, all of which is text.
    pub fn raw() -> Self {
        Self { stream: TextStream::default(), stops: Stops::default(), state: State::Text }
    }

    /// Ends the text, though not the reasoning, before this string.
    pub fn stop_at(&mut self, string: String) {
        self.stops.add(string);
    }

    /// Whether the text has reached a stop string.
    pub fn is_stopped(&self) -> bool {
        self.stops.reached
    }

    pub(crate) fn is_reasoning(&self) -> bool {
        self.state == State::Reasoning
    }

    pub(crate) fn is_within_character(&self) -> bool {
        self.stream.is_within_character()
    }

    /// What a token completes, if anything.
    pub fn push(&mut self, token: u32, tokenizer: &Tokenizer) -> Option<Piece> {
        let is = |spelling| tokenizer.control(spelling) == Some(token);
        match self.state {
            State::Undecided if is(OPEN) => {
                self.state = State::Reasoning;
                return None;
            }
            State::Reasoning if is(CLOSE) => {
                let rest = self.finish();
                self.state = State::Text;
                return rest;
            }
            State::Undecided => self.state = State::Text,
            State::Reasoning | State::Text => {}
        }
        let text = self.stream.push(&tokenizer.bytes(token));
        let text = self.before_stop(text);
        self.piece(text)
    }

    /// What is left when the answer ends.
    pub fn finish(&mut self) -> Option<Piece> {
        let text = self.stream.finish();
        let text = self.before_stop(text) + &self.stops.finish();
        self.piece(text)
    }

    fn before_stop(&mut self, text: String) -> String {
        if self.is_reasoning() { text } else { self.stops.push(&text) }
    }

    fn piece(&self, text: String) -> Option<Piece> {
        (!text.is_empty())
            .then(|| if self.is_reasoning() { Piece::Reasoning(text) } else { Piece::Text(text) })
    }
}
