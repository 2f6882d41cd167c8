//! One choice, from the engine's events to pieces and an end.

use minke_chat::{AnswerParser, Call, Opening, Piece, Turn};
use minke_engine::{Finish, Logprobs};

use crate::Shared;
use crate::job::{End, Update, Usage};

pub(crate) struct Answer {
    choice: usize,
    parser: AnswerParser,
    /// Whether it is the first of its prompt. The others start from what it has computed.
    pub leads: bool,
    /// The prompt that a completion repeats, until it has been sent.
    pub repeats: Option<Vec<u32>>,
    /// Candidates to report for each token, if any scores are wanted.
    pub top: Option<usize>,
    /// Where the answer may be sent back.
    pub opening: Option<Opening>,
    /// Of the tokens since the last piece.
    scores: Vec<Logprobs>,
    pub tokens: Vec<u32>,
    turn: Turn,
    pub end: Option<End>,
}

impl Answer {
    pub fn new(choice: usize, parser: AnswerParser) -> Self {
        Self {
            choice,
            parser,
            leads: false,
            repeats: None,
            top: None,
            opening: None,
            scores: Vec::new(),
            tokens: Vec::new(),
            turn: Turn::default(),
            end: None,
        }
    }

    /// Scores the prompt's token after `position`. The logits are not kept.
    pub fn score(&mut self, position: usize, logits: &[f32]) {
        let next = self.repeats.as_ref().and_then(|ids| ids.get(position + 1));
        self.scores.extend(next.zip(self.top).map(|(&next, top)| Logprobs::of(logits, next, top)));
    }

    pub fn push(
        &mut self,
        token: u32,
        scores: Option<Logprobs>,
        usage: &mut Usage,
        shared: &Shared,
    ) -> Vec<Update> {
        let (mut updates, was_reasoning) = (self.prompt(), self.parser.is_reasoning());
        usage.decoded += usize::from(!self.tokens.is_empty());
        (usage.answer, usage.reasoning) = (usage.answer + 1, usage.reasoning + usize::from(was_reasoning));
        self.tokens.push(token);
        self.scores.extend(scores);
        let pieces = self.parser.push(token, &shared.model.tokenizer);
        updates.extend(pieces.into_iter().map(|piece| self.update(piece)));
        if was_reasoning != self.parser.is_reasoning() {
            self.scores.clear();
        }
        let stop = self.parser.stopped_at().map(|stop| End::StopString(stop.to_owned()));
        self.end = stop.or(self.parser.is_broken().then_some(End::BROKEN));
        if self.end.is_some() {
            updates.extend(self.last_scores());
        }
        updates
    }

    /// The token that ends the answer has a logprob, and no text.
    pub fn push_stop_token(&mut self, scores: Logprobs) -> Vec<Update> {
        let updates = self.prompt();
        self.scores.push(scores);
        updates
    }

    /// The logprobs of the tokens that made no text. A call has no place for any.
    fn last_scores(&mut self) -> Option<Update> {
        let piece = if self.parser.is_reasoning() { Piece::Reasoning } else { Piece::Text };
        (!self.scores.is_empty() && self.turn.calls.is_empty()).then(|| self.update(piece(String::new())))
    }

    pub fn finish(&mut self, finish: Finish, usage: &mut Usage, shared: &Shared) -> Vec<Update> {
        usage.decoded += usize::from(finish == Finish::Stop && !self.tokens.is_empty());
        let (mut updates, pieces) = (self.prompt(), self.parser.finish());
        updates.extend(pieces.into_iter().map(|piece| self.update(piece)));
        updates.extend(self.last_scores());
        let is_whole = !self.parser.is_broken() && !self.parser.is_reasoning();
        if let Some((echoes, opening)) =
            shared.echoes.as_ref().zip(self.opening).filter(|_| is_whole && finish != Finish::Cancelled)
        {
            echoes.remember(opening, &self.turn, self.tokens.clone());
        }
        self.end = Some(match End::of(finish) {
            End::Stop if self.parser.is_broken() => End::BROKEN,
            End::Stop if !self.turn.calls.is_empty() => End::Calls,
            end => end,
        });
        updates
    }

    fn prompt(&mut self) -> Vec<Update> {
        let update =
            |ids| Update::Prompt { choice: self.choice, ids, scores: std::mem::take(&mut self.scores) };
        Vec::from_iter(self.repeats.take().map(update))
    }

    fn update(&mut self, piece: Piece) -> Update {
        match &piece {
            Piece::Reasoning(text) => self.turn.reasoning += text,
            Piece::Text(text) => self.turn.text += text,
            Piece::Call(name) => self.turn.calls.push(Call { name: name.clone(), ..Call::default() }),
            Piece::Arguments(text) => {
                self.turn.calls.last_mut().into_iter().for_each(|call| call.arguments += text)
            }
            Piece::CallEnd => {}
        }
        Update::Piece { choice: self.choice, piece, scores: std::mem::take(&mut self.scores) }
    }
}
