//! The streaming parser of answers: what vLLM splits into a reasoning parser, a tool call parser and stop strings.

use minke_tokenizer::{TextStream, Tokenizer};

use crate::calls::{CallParser, MarkerParser, Part, Place};
use crate::stops::{Stops, release};
use crate::{CallFormat, Conversation, Format, Grammar, Prompt, Reasoning};

pub(crate) const OPEN: &str = "<think>";
pub(crate) const CLOSE: &str = "</think>";

/// The tags around the reasoning of a model with a Jinja template.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tags {
    pub open: &'static str,
    pub close: &'static str,
}

impl Tags {
    /// The usual tags, and Mistral's.
    pub const KNOWN: [Self; 2] =
        [Self { open: OPEN, close: CLOSE }, Self { open: "[THINK]", close: "[/THINK]" }];
}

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
///
/// In DeepSeek's formats, only the control tokens open and close the reasoning, and all white space is kept. The tags of a Jinja
/// template are found in the text, since not every vocabulary has tokens for them, and the line breaks around them are dropped.
#[derive(Clone, Debug)]
pub struct AnswerParser {
    stream: TextStream,
    call_format: CallFormat,
    calls: Option<CallParser>,
    stops: Stops,
    state: State,
    tags: Option<Tags>,
    /// Text that is held back because it may turn out to be one of the `tags`.
    held: String,
    /// White space that is held back because it may be the end of the reasoning.
    space: String,
    /// Whether the reasoning, or after it the text, has got past the white space at its start.
    has_begun: bool,
    /// Whether line breaks at the start of the text are dropped.
    trims_text: bool,
    /// Whether a grammar constrains all that follows the reasoning.
    is_constrained: bool,
    wants_reasoning: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The answer may still open a reasoning block.
    Undecided,
    Reasoning,
    Text,
}

impl AnswerParser {
    /// A parser for the answer to a rendered prompt.
    pub fn after(prompt: &Prompt) -> Self {
        let opens_reasoning = prompt.opens_reasoning();
        Self {
            state: if opens_reasoning { State::Reasoning } else { State::Undecided },
            call_format: prompt.call_format,
            tags: prompt.tags,
            trims_text: prompt.tags.is_some(),
            has_begun: opens_reasoning && prompt.tags.is_some_and(|tags| !prompt.ends_with(tags.open)),
            ..Self::raw()
        }
    }

    /// A parser for the continuation of a raw prompt, all of which is text.
    pub fn raw() -> Self {
        Self {
            stream: TextStream::default(),
            call_format: CallFormat::default(),
            calls: None,
            stops: Stops::default(),
            state: State::Text,
            tags: None,
            held: String::new(),
            space: String::new(),
            has_begun: false,
            trims_text: false,
            is_constrained: false,
            wants_reasoning: false,
        }
    }

    /// Prepares for the next answer of a conversation: for calls to its tools, and for its response format.
    pub fn expect(&mut self, conversation: &Conversation) {
        let tools = Vec::from_iter(conversation.callable().map(|tool| tool.name.clone()));
        let has_format = conversation.format != Format::Text;
        self.calls = (!tools.is_empty()).then(|| CallParser::new(tools, self.call_format, has_format));
        self.is_constrained = has_format || conversation.calling.required;
        self.trims_text &= !matches!(conversation.format, Format::Regex(_));
        self.wants_reasoning = conversation.reasoning != Reasoning::Off;
    }

    /// Takes the types of the tools' parameters from the answer's grammar. Qwen3-Coder's calls do not show them.
    pub fn learn_types(&mut self, grammar: &Grammar) {
        if let Some(parser) = self.marker_parser() {
            parser.parameter_types = grammar.parameter_types.clone();
        }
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
            && self.calls.as_ref().is_none_or(|calls| calls.is_outside() && !calls.has_called())
    }

    pub(crate) fn reads_calls(&self) -> bool {
        self.calls.is_some()
    }

    pub(crate) fn is_within_call(&self) -> bool {
        self.calls.as_ref().is_some_and(|calls| !calls.is_outside())
    }

    pub(crate) fn call_format(&self) -> CallFormat {
        self.call_format
    }

    pub(crate) fn tags(&self) -> Option<Tags> {
        self.tags
    }

    /// Whether the next token is the first of the answer's text.
    pub(crate) fn is_before_text(&self) -> bool {
        self.state != State::Reasoning && !self.has_begun
    }

    pub(crate) fn trims_text(&self) -> bool {
        self.trims_text
    }

    /// The tag with which the model may open the reasoning now, if it has been asked to reason.
    pub(crate) fn opening_tag(&self) -> Option<&'static str> {
        let may_open = self.wants_reasoning && self.state == State::Undecided && self.held.trim().is_empty();
        self.tags.filter(|_| may_open).map(|tags| tags.open)
    }

    /// The parser of calls, unless they are in DSML.
    pub(crate) fn marker_parser(&mut self) -> Option<&mut MarkerParser> {
        match &mut self.calls {
            Some(CallParser::Marker(parser)) => Some(parser),
            _ => None,
        }
    }

    pub(crate) fn place(&self) -> Place {
        if self.state == State::Reasoning { Place::Reasoning } else { Place::Text }
    }

    pub(crate) fn is_within_character(&self) -> bool {
        self.stream.is_within_character()
    }

    /// Parses the next token, and returns the pieces that it completes.
    pub fn push(&mut self, token: u32, tokenizer: &Tokenizer) -> Vec<Piece> {
        let is = |spelling| tokenizer.control(spelling) == Some(token);
        match self.state {
            _ if self.tags.is_some() => {}
            State::Undecided if is(OPEN) => {
                self.state = State::Reasoning;
                return Vec::new();
            }
            State::Reasoning if is(CLOSE) && !self.is_within_call() => {
                let rest = self.finish();
                self.state = State::Text;
                return rest;
            }
            State::Undecided => self.state = State::Text,
            State::Reasoning | State::Text => {}
        }
        self.push_bytes(&tokenizer.bytes(token))
    }

    /// Like [`push`](Self::push), for any bytes. They cannot open or close the reasoning of DeepSeek's formats.
    pub fn push_bytes(&mut self, bytes: &[u8]) -> Vec<Piece> {
        let text = self.stream.push(bytes);
        let mut pieces = Vec::new();
        let mut rest = text.chars();
        while let Some(tags) = self.tags.filter(|_| self.state != State::Text)
            && let Some(next) = rest.next()
        {
            self.held.push(next);
            let has_closed = self.find_tags(tags, &mut pieces);
            // The grammar starts with the next token, and so has not checked the rest of this one.
            if has_closed && self.is_constrained {
                self.stream.finish();
                return pieces;
            }
        }
        self.pass_on(rest.as_str(), &mut pieces);
        pieces
    }

    /// Ends the answer, and returns the pieces that were held back.
    pub fn finish(&mut self) -> Vec<Piece> {
        let text = std::mem::take(&mut self.held) + &self.stream.finish();
        let mut pieces = Vec::new();
        self.pass_on(&text, &mut pieces);
        self.finish_calls(&mut pieces);
        pieces.extend(self.held_text());
        pieces
    }

    /// Passes on as much of `held` as can be no tag. Returns whether it closes the reasoning.
    fn find_tags(&mut self, tags: Tags, pieces: &mut Vec<Piece>) -> bool {
        let text = match self.state {
            State::Undecided if self.held.trim_start() == tags.open => {
                self.state = State::Reasoning;
                self.held.clear();
                return false;
            }
            State::Undecided if tags.open.starts_with(self.held.trim_start()) => return false,
            State::Undecided => {
                self.state = State::Text;
                std::mem::take(&mut self.held)
            }
            _ if self.is_within_call() => std::mem::take(&mut self.held),
            _ if self.held == tags.close => {
                self.held.clear();
                self.finish_calls(pieces);
                self.state = State::Text;
                self.has_begun = false;
                return true;
            }
            _ => release(&mut self.held, &[tags.close]),
        };
        self.pass_on(&text, pieces);
        false
    }

    fn pass_on(&mut self, text: &str, pieces: &mut Vec<Piece>) {
        let place = self.place();
        let parts = match &mut self.calls {
            Some(calls) => calls.push(text, place),
            None => vec![Part::Outside(text.to_owned())],
        };
        self.add_pieces(parts, pieces);
    }

    fn finish_calls(&mut self, pieces: &mut Vec<Piece>) {
        if let Some(calls) = self.calls.as_mut().filter(|_| self.stops.reached.is_none()) {
            let parts = calls.finish();
            self.add_pieces(parts, pieces);
        }
    }

    fn add_pieces(&mut self, parts: Vec<Part>, pieces: &mut Vec<Piece>) {
        for part in parts {
            match part {
                _ if self.stops.reached.is_some() => break,
                Part::Outside(text) if self.state == State::Reasoning => {
                    let text = self.trim_reasoning(text);
                    match pieces.last_mut() {
                        Some(Piece::Reasoning(last)) => *last += &text,
                        _ => pieces.extend(non_empty(text).map(Piece::Reasoning)),
                    }
                }
                Part::Outside(text) => {
                    let is_trimmed = self.trims_text && !self.has_begun;
                    let text = if is_trimmed { text.trim_start_matches('\n') } else { &text };
                    self.has_begun |= !text.is_empty();
                    pieces.extend(non_empty(self.stops.push(text)).map(Piece::Text));
                }
                Part::Call(name) => pieces.extend(self.held_text().into_iter().chain([Piece::Call(name)])),
                Part::Arguments(text) => match pieces.last_mut() {
                    Some(Piece::Arguments(last)) => *last += &text,
                    _ => pieces.push(Piece::Arguments(text)),
                },
                Part::End => pieces.push(Piece::CallEnd),
            }
        }
    }

    /// More of the reasoning, without the white space next to its tags.
    fn trim_reasoning(&mut self, text: String) -> String {
        if self.tags.is_none() {
            return text;
        }
        let text = if self.has_begun { &text } else { text.trim_start() };
        let (words, space) = text.split_at(text.trim_end().len());
        self.has_begun |= !words.is_empty();
        let before = if words.is_empty() { String::new() } else { std::mem::take(&mut self.space) };
        self.space += space;
        before + words
    }

    fn held_text(&mut self) -> Option<Piece> {
        non_empty(self.stops.finish()).map(Piece::Text)
    }
}

fn non_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}
