//! From one sequence's tokens to an answer: detokenizing, stop strings, and the split into reasoning, text and tool calls.

use minke_chat::{AnswerParser, Call, Piece, PromptHash, Turn};
use minke_engine::{Event as EngineEvent, Logprobs};

use crate::{Event, Finish, InputProcessor, Usage};

pub(crate) struct OutputProcessor {
    choice: usize,
    parser: AnswerParser,
    /// Whether it is the first answer to its prompt. The others are forks, whose progress and cache hits are not reported.
    pub is_first: bool,
    /// The prompt, if it is echoed and has not been sent yet.
    pub echo: Option<Vec<u32>>,
    /// How many alternatives each logprob has, if logprobs are wanted.
    pub top_logprobs: Option<usize>,
    /// The key under which the answer cache keeps the answer.
    pub prompt_hash: Option<PromptHash>,
    /// Whether a space at the start of the next piece is SentencePiece's prefix, and so no part of the answer.
    pub drops_leading_space: bool,
    /// The logprobs of the tokens since the last piece.
    pending_logprobs: Vec<Logprobs>,
    tokens: Vec<u32>,
    turn: Turn,
    events: Vec<Event>,
}

impl OutputProcessor {
    pub fn new(choice: usize, parser: AnswerParser) -> Self {
        Self {
            choice,
            parser,
            is_first: false,
            echo: None,
            top_logprobs: None,
            prompt_hash: None,
            drops_leading_space: false,
            pending_logprobs: Vec::new(),
            tokens: Vec::new(),
            turn: Turn::default(),
            events: Vec::new(),
        }
    }

    /// If the answer ends, the last event is `Finished` or `Failed`. `is_last` says that the request has no other answer left.
    pub fn process(
        &mut self,
        event: EngineEvent,
        is_last: bool,
        usage: &mut Usage,
        input: &InputProcessor,
    ) -> Vec<Event> {
        let mut finish = None;
        match event {
            EngineEvent::Started { cached } if self.is_first => {
                usage.cached_tokens += cached;
                self.events.push(Event::Progress { computed: cached, usage: *usage });
            }
            EngineEvent::Prefilled { done } if self.is_first => {
                self.events.push(Event::Progress { computed: done, usage: *usage });
            }
            EngineEvent::Started { .. } | EngineEvent::Prefilled { .. } => {}
            EngineEvent::Embedding(_) => unreachable!("an answer is not embedded"),
            EngineEvent::Logits { position, logits, .. } => self.score_prompt_token(position, &logits),
            EngineEvent::Drafted { verified, accepted } => {
                usage.drafted_tokens += verified;
                usage.accepted_tokens += accepted;
            }
            EngineEvent::Token { token, logprobs } => finish = self.push_token(token, logprobs, usage, input),
            EngineEvent::StopToken { logprobs } => {
                self.send_prompt();
                self.push_logprobs(logprobs);
            }
            EngineEvent::Finished(reason) => finish = Some(self.finish(reason.into(), usage, input)),
            EngineEvent::Failed(error) => {
                self.events.push(Event::Failed { error: error.into(), usage: *usage })
            }
        }
        if let Some(finish) = finish {
            self.flush_logprobs();
            let stop_string = self.parser.stopped_at().filter(|_| finish == Finish::Stop).map(str::to_owned);
            self.events.push(Event::Finished {
                choice: self.choice,
                finish,
                stop_string,
                usage: *usage,
                is_last,
            });
        }
        std::mem::take(&mut self.events)
    }

    /// Scores the echoed prompt's token after `position`. The logits are not kept.
    fn score_prompt_token(&mut self, position: usize, logits: &[f32]) {
        let next = self.echo.as_ref().and_then(|ids| ids.get(position + 1));
        if let Some((&next, top)) = next.zip(self.top_logprobs) {
            self.pending_logprobs.push(Logprobs::of(logits, next, top));
        }
    }

    fn send_prompt(&mut self) {
        if let Some(ids) = self.echo.take() {
            let logprobs = std::mem::take(&mut self.pending_logprobs);
            self.events.push(Event::Prompt { choice: self.choice, ids, logprobs });
        }
    }

    /// Returns why the answer ends, if its text does so before the engine knows.
    fn push_token(
        &mut self,
        token: u32,
        logprobs: Option<Logprobs>,
        usage: &mut Usage,
        input: &InputProcessor,
    ) -> Option<Finish> {
        self.send_prompt();
        let was_reasoning = self.parser.is_reasoning();
        usage.answer_tokens += 1;
        usage.reasoning_tokens += usize::from(was_reasoning);
        usage.decoded_tokens += usize::from(!self.tokens.is_empty());
        self.tokens.push(token);
        self.events.push(Event::Token { choice: self.choice, id: token });
        if let Some(logprobs) = logprobs {
            self.push_logprobs(logprobs);
        }
        for piece in self.parser.push(token, input.tokenizer()) {
            self.push_piece(piece);
        }
        // The token that opens or closes the reasoning belongs to no piece.
        if was_reasoning != self.parser.is_reasoning() {
            self.pending_logprobs.clear();
        }
        if self.parser.stopped_at().is_some() {
            Some(Finish::Stop)
        } else {
            self.parser.is_broken().then_some(Finish::BrokenCall)
        }
    }

    fn finish(&mut self, reason: Finish, usage: &mut Usage, input: &InputProcessor) -> Finish {
        self.send_prompt();
        usage.decoded_tokens += usize::from(reason == Finish::Stop && !self.tokens.is_empty());
        for piece in self.parser.finish() {
            self.push_piece(piece);
        }
        let is_whole = reason != Finish::Cancelled && !self.parser.is_broken() && !self.parser.is_reasoning();
        if let Some((answer_cache, prompt_hash)) =
            input.answer_cache().zip(self.prompt_hash).filter(|_| is_whole)
        {
            answer_cache.remember(prompt_hash, &self.turn, self.tokens.clone());
        }
        match reason {
            Finish::Stop if self.parser.is_broken() => Finish::BrokenCall,
            Finish::Stop if !self.turn.calls.is_empty() => Finish::ToolCalls,
            reason => reason,
        }
    }

    fn push_logprobs(&mut self, logprobs: Logprobs) {
        self.events.push(Event::Logprobs { choice: self.choice, logprobs: logprobs.clone() });
        self.pending_logprobs.push(logprobs);
    }

    /// Sends the logprobs of the last tokens that made no text, with an empty piece. A tool call has no place for any.
    fn flush_logprobs(&mut self) {
        if !self.pending_logprobs.is_empty() && self.turn.calls.is_empty() {
            let piece = if self.parser.is_reasoning() { Piece::Reasoning } else { Piece::Text };
            self.push_piece(piece(String::new()));
        }
    }

    fn push_piece(&mut self, mut piece: Piece) {
        if std::mem::take(&mut self.drops_leading_space)
            && let Piece::Reasoning(text) | Piece::Text(text) = &mut piece
            && text.starts_with(' ')
        {
            text.remove(0);
            if text.is_empty() {
                return;
            }
        }
        match &piece {
            Piece::Reasoning(text) => self.turn.reasoning += text,
            Piece::Text(text) => self.turn.text += text,
            Piece::Call(name) => self.turn.calls.push(Call { name: name.clone(), ..Call::default() }),
            Piece::Arguments(text) => {
                if let Some(call) = self.turn.calls.last_mut() {
                    call.arguments += text;
                }
            }
            Piece::CallEnd => {}
        }
        let logprobs = std::mem::take(&mut self.pending_logprobs);
        self.events.push(Event::Piece { choice: self.choice, piece, logprobs });
    }
}
