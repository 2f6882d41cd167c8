use minke_tokenizer::{TextStream, Tokenizer};

pub(crate) const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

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
#[derive(Debug)]
pub struct AnswerParser {
    stream: TextStream,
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
            state: if prompt.opens_reasoning() { State::Reasoning } else { State::Undecided },
        }
    }

    /// For the continuation of a raw prompt, all of which is text.
    pub fn raw() -> Self {
        Self { stream: TextStream::default(), state: State::Text }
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
        self.piece(text)
    }

    /// What is left when the answer ends.
    pub fn finish(&mut self) -> Option<Piece> {
        let text = self.stream.finish();
        self.piece(text)
    }

    fn piece(&self, text: String) -> Option<Piece> {
        (!text.is_empty())
            .then(|| if self.state == State::Reasoning { Piece::Reasoning(text) } else { Piece::Text(text) })
    }
}
