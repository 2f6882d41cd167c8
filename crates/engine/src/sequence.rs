use minke_graph::{Class, Executor, SequenceMap};

use crate::pages::{Page, PagePool};
use crate::{Finish, Generation, Result, Snapshot, Token, Want, sampler};

/// A list of tokens, and the cache of those that are computed.
#[derive(Debug)]
pub(crate) struct Sequence {
    pub slot: usize,
    pub tokens: Vec<Token>,
    /// The tokens from here on wait for a step.
    pub computed: usize,
    /// The shortest length, 0 apart, whose rows are still in the rings.
    pub floor: usize,
    pub pages: Vec<Page>,
    pub answer: Option<Answer>,
    /// From just before the last prompt's last token. The next turn of a conversation parts from this one there,
    /// if its template drops the reasoning.
    pub turn: Option<Snapshot>,
}

/// A generation in progress.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub generation: Generation,
    pub prompt_len: usize,
}

impl Sequence {
    pub fn new(slot: usize) -> Self {
        Self { slot, tokens: Vec::new(), computed: 0, floor: 0, pages: Vec::new(), answer: None, turn: None }
    }

    pub fn pending(&self) -> &[Token] {
        &self.tokens[self.computed..]
    }

    pub fn map(&self) -> SequenceMap {
        SequenceMap { slot: self.slot, pages: self.pages.iter().map(Page::number).collect() }
    }

    /// Whether the token at a position needs its logits computed.
    pub fn wants(&self, position: usize) -> bool {
        self.tokens[position].want != Want::Nothing
            || (self.answer.is_some() && position + 1 == self.tokens.len())
    }

    /// Prepares for a step that writes up to `end`, whether or not it then succeeds.
    pub fn reserve(&mut self, end: usize, pool: &PagePool, executor: &Executor) -> Result<()> {
        let capacity = executor.capacity();
        while self.pages.len() * capacity.page_tokens < end {
            self.pages.push(pool.take()?);
        }
        if executor.resources().has_rings() {
            self.floor = self.floor.max(end.saturating_sub(capacity.slack));
        }
        Ok(())
    }

    /// Forgets the answer and every token that is not computed.
    pub fn cancel(&mut self) {
        self.answer = None;
        self.tokens.truncate(self.computed);
    }

    /// Goes back to the longest state within reach that has at most `len` tokens.
    pub async fn rewind(&mut self, len: usize, pool: &PagePool, executor: &mut Executor) -> Result<()> {
        self.cancel();
        let page_tokens = executor.capacity().page_tokens;
        self.turn.take_if(|turn| turn.len() > len);
        if len < self.floor {
            return match self.turn.take() {
                Some(turn) => {
                    turn.restore(self, pool, executor)?;
                    self.turn = Some(turn);
                    Ok(())
                }
                None => {
                    *self = Self::new(self.slot);
                    Ok(())
                }
            };
        }
        self.computed = len;
        self.tokens.truncate(len);
        self.pages.truncate(len.div_ceil(page_tokens));
        // Copy on write: the next token would go into a page that a snapshot holds.
        if !len.is_multiple_of(page_tokens) && self.pages.last().is_some_and(Page::is_shared) {
            let turn = self.turn.take();
            Snapshot::take(self, len, pool, executor).await?.restore(self, pool, executor)?;
            self.turn = turn;
        }
        Ok(())
    }

    /// Why the answer cannot have another token, if so.
    pub fn exhausted(&self, context: usize) -> Option<Finish> {
        let Answer { generation, prompt_len } = self.answer?;
        if generation.max_tokens.is_some_and(|max| self.tokens.len() - prompt_len >= max) {
            return Some(Finish::MaxTokens);
        }
        (self.tokens.len() >= context).then_some(Finish::ContextFull)
    }

    /// Picks the next token from the last one's logits and queues it, or says why the answer ends here.
    pub fn extend(
        &mut self,
        generation: &Generation,
        logits: &[f32],
        stop_tokens: &[u32],
    ) -> Result<u32, Finish> {
        let token = sampler::sample(logits, &generation.sampling, generation.seed, self.tokens.len());
        let token = token.ok_or(Finish::NotFinite)?;
        if !generation.ignore_eos && stop_tokens.contains(&token) {
            return Err(Finish::Stop);
        }
        self.tokens.push(Token::new(token, Class::Output, Want::Nothing));
        Ok(token)
    }
}
