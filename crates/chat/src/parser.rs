//! The streaming parser of answers: what vLLM splits into a reasoning parser, a tool call parser and stop strings.

use minke_tokenizer::{TextStream, Tokenizer};

use crate::dsml::{CallParser, Part, Spelling};
use crate::stops::Stops;

pub(crate) const OPEN: &str = "<think>";
pub(crate) const CLOSE: &str = "</think>";

/// A streamed piece of an answer. Its text is always whole characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Part of the reasoning.
    Reasoning(String),
    /// Part of the answer's text.
    Text(String),
    /// The start of a tool call, with the tool's name.
    Call(String),
    /// Part of the JSON text of the open call's arguments.
    Arguments(String),
    /// The open call's arguments are complete, and a JSON object. A call that is cut off or malformed gets no `CallEnd`.
    CallEnd,
}

/// Splits an answer's tokens into reasoning, text and calls.
#[derive(Clone, Debug)]
pub struct AnswerParser {
    stream: TextStream,
    spelling: Spelling,
    calls: Option<CallParser>,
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
    /// A parser for the answer to a rendered prompt.
    pub fn after(prompt: &crate::Prompt) -> Self {
        Self {
            state: if prompt.opens_reasoning() { State::Reasoning } else { State::Undecided },
            spelling: prompt.spelling,
            ..Self::raw()
        }
    }

    /// A parser for the continuation of a raw prompt, all of which is text.
    pub fn raw() -> Self {
        Self {
            stream: TextStream::default(),
            spelling: Spelling::default(),
            calls: None,
            stops: Stops::default(),
            state: State::Text,
        }
    }

    /// Turns on the parsing of calls to the tools with these names, in the reasoning too.
    pub fn expect_calls(&mut self, tools: Vec<String>) {
        self.calls = (!tools.is_empty()).then(|| CallParser::new(tools, self.spelling));
    }

    /// Adds a stop string. It applies to the answer's text, and not to reasoning or calls.
    pub fn stop_at(&mut self, string: String) {
        self.stops.add(string);
    }

    /// The stop string that the text has reached.
    pub fn stopped_at(&self) -> Option<&str> {
        self.stops.reached.as_deref()
    }

    /// Whether a call is malformed or, after [`finish`](Self::finish), cut off. No piece follows.
    pub fn is_broken(&self) -> bool {
        self.calls.as_ref().is_some_and(CallParser::is_broken)
    }

    /// Whether the next token is part of the reasoning.
    pub fn is_reasoning(&self) -> bool {
        self.state == State::Reasoning
            && self.calls.as_ref().is_none_or(|calls| calls.is_outside() && calls.finished == 0)
    }

    pub(crate) fn reads_calls(&self) -> bool {
        self.calls.is_some()
    }

    pub(crate) fn is_within_character(&self) -> bool {
        self.stream.is_within_character()
    }

    /// Parses the next token, and returns the pieces that it completes.
    pub fn push(&mut self, token: u32, tokenizer: &Tokenizer) -> Vec<Piece> {
        let is = |spelling| tokenizer.control(spelling) == Some(token);
        match self.state {
            State::Undecided if is(OPEN) => {
                self.state = State::Reasoning;
                return Vec::new();
            }
            State::Reasoning if is(CLOSE) && self.calls.as_ref().is_none_or(CallParser::is_outside) => {
                let rest = self.finish();
                self.state = State::Text;
                return rest;
            }
            State::Undecided => self.state = State::Text,
            State::Reasoning | State::Text => {}
        }
        self.push_bytes(&tokenizer.bytes(token))
    }

    /// Like [`push`](Self::push), for any bytes that neither open nor close the reasoning.
    pub fn push_bytes(&mut self, bytes: &[u8]) -> Vec<Piece> {
        let text = self.stream.push(bytes);
        let parts = self.parts(text);
        self.pieces(parts)
    }

    /// Ends the answer, and returns the pieces that were held back.
    pub fn finish(&mut self) -> Vec<Piece> {
        let text = self.stream.finish();
        let mut parts = self.parts(text);
        parts.extend(
            self.calls.iter_mut().filter(|_| self.stops.reached.is_none()).flat_map(CallParser::finish),
        );
        let mut pieces = self.pieces(parts);
        pieces.extend(self.held_text());
        pieces
    }

    fn parts(&mut self, text: String) -> Vec<Part> {
        match &mut self.calls {
            Some(calls) => calls.push(&text),
            None => vec![Part::Outside(text)],
        }
    }

    fn pieces(&mut self, parts: Vec<Part>) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for part in parts {
            match part {
                _ if self.stops.reached.is_some() => break,
                Part::Outside(text) if self.state == State::Reasoning => {
                    pieces.extend(non_empty(text).map(Piece::Reasoning))
                }
                Part::Outside(text) => pieces.extend(non_empty(self.stops.push(&text)).map(Piece::Text)),
                Part::Call(name) => pieces.extend(self.held_text().into_iter().chain([Piece::Call(name)])),
                Part::Arguments(text) => pieces.push(Piece::Arguments(text)),
                Part::End => pieces.push(Piece::CallEnd),
            }
        }
        pieces
    }

    fn held_text(&mut self) -> Option<Piece> {
        non_empty(self.stops.finish()).map(Piece::Text)
    }
}

fn non_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}
