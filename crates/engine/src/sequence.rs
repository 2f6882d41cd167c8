use minke_graph::{Class, SequenceMap};
use minke_models::Recent;

use crate::answer::Answer;
use crate::draft::Record;
use crate::prefix::{Agreement, CacheSalt, Fetch, Name, Origin, Page, PrefixHashes, Query};
use crate::{MAX_CHUNK, Reuse, SequenceId, Token, Want};

/// Of a prompt's message boundaries, so many at its end always get a checkpoint.
const RECENT_BOUNDARIES: usize = 4;
/// Earlier ones get one if they are so many tokens apart, and so does the first: the end of the system prompt.
const BOUNDARY_SPACING: usize = 2048;

/// A list of tokens that is to be computed, and perhaps extended.
pub(crate) struct Sequence {
    pub id: SequenceId,
    /// The first sequence of its request.
    pub family: SequenceId,
    pub tokens: Vec<Token>,
    /// Lengths at which it gets a checkpoint, ascending.
    pub marks: Vec<usize>,
    /// Whether its request has other sequences, which may wait for its prompt.
    pub forked: bool,
    pub singly: bool,
    pub salt: CacheSalt,
    /// Whether it may start only from the checkpoints of its own request.
    pub skips_cache: bool,
    pub answer: Option<Answer>,
    pub record: Record,
    /// The most tokens that it has had computed. After parking, those are computed again in silence.
    pub reached: usize,
    /// What computed its cache; `None` until it first runs.
    pub origin: Option<Origin>,
    pub cancelled: bool,
}

/// A sequence that has a slot in the rings, and pages.
pub(crate) struct Running {
    pub sequence: Sequence,
    pub slot: usize,
    pub pages: Vec<Page>,
    /// The tokens from here on wait for a step.
    pub computed: usize,
    /// After shallow steps, logits and states are right only for lengths from this on.
    pub sound_from: usize,
    /// Its latest checkpoint.
    pub saved: Option<Name>,
    /// The hashes of its tokens and pages so far, which its next checkpoint goes on from.
    pub hashes: Option<PrefixHashes>,
    /// While its prefix is being read from disk, it gets no rows.
    pub fetch: Option<Fetch>,
}

/// The last mark is before the prompt's last token: a repeat of the prompt needs that token's logits, and the next turn
/// of a conversation parts from this one there if its template drops the reasoning.
pub(crate) fn marks(boundaries: &[usize], prompt_len: usize) -> Vec<usize> {
    let inside: Vec<_> = boundaries.iter().copied().filter(|at| (1..prompt_len - 1).contains(at)).collect();
    let (earlier, recent) = inside.split_at(inside.len().saturating_sub(RECENT_BOUNDARIES));
    let mut marks: Vec<usize> = Vec::new();
    for &at in earlier {
        marks.extend(marks.last().is_none_or(|&last| at >= last + BOUNDARY_SPACING).then_some(at));
    }
    [&marks, recent, &[prompt_len - 1]].concat()
}

impl Sequence {
    /// Whether a position's results are still to be reported.
    pub fn reports(&self, position: usize) -> bool {
        position >= self.reached && self.tokens[position].want != Want::Nothing
    }

    /// Whether it gets a checkpoint at a length. `interval` is absent if no later request could use one.
    pub fn saves_at(&self, len: usize, interval: Option<usize>) -> bool {
        interval.is_some_and(|interval| self.marks.contains(&len) || len.is_multiple_of(interval))
            || (self.forked && self.marks.last() == Some(&len))
    }

    /// `drafted` follows its tokens.
    pub fn recent(&self, position: usize, drafted: impl Iterator<Item = u32> + Clone) -> Recent {
        let id = |token: &Token| (token.embedding.is_none() && token.pictured.is_none()).then_some(token.id);
        Recent::at(position, |at| {
            self.tokens.get(at).map_or_else(|| drafted.clone().nth(at - self.tokens.len()), id)
        })
    }

    /// What it could take from the prefix cache. `engine` is what would compute the rest.
    pub fn query(&self, reuse: Reuse, engine: Origin) -> Query<'_> {
        // The last token is always computed.
        let needed = |&position: &usize| self.reports(position) || self.tokens[position].is_nameless();
        let tokens = &self.tokens[..(0..self.tokens.len()).find(needed).unwrap_or(self.tokens.len() - 1)];
        let untouched = self.origin.is_none() && tokens.iter().all(|token| token.class == Class::Prompt);
        let reuse = if self.skips_cache { Reuse::Off } else { reuse };
        let least = match reuse {
            Reuse::All if untouched => Agreement::Ids,
            Reuse::Matching if untouched => Agreement::Origin,
            _ => Agreement::Exact,
        };
        let family = (reuse == Reuse::Off).then_some(self.family);
        Query { tokens, salt: self.salt, origin: self.origin.unwrap_or(engine), least, family }
    }
}

impl Running {
    /// The next positions below this may take shallow steps: no logits and no checkpoint lie within `reach` after them.
    pub fn shallow_until(&self, reach: usize, interval: Option<usize>) -> usize {
        let (sequence, start) = (&self.sequence, self.computed + 1);
        let horizon = sequence.tokens.len().min(start + reach + MAX_CHUNK);
        let needed =
            (start..horizon).find(|&len| sequence.reports(len - 1) || sequence.saves_at(len, interval));
        needed.unwrap_or(horizon).saturating_sub(reach)
    }

    pub fn map(&self) -> SequenceMap {
        SequenceMap { slot: self.slot, pages: self.pages.iter().map(Page::number).collect() }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_history_gets_few_marks() {
        let boundaries: Vec<_> = (0..50).map(|message| 100 * message).collect();
        assert_eq!(super::marks(&boundaries, 5000), [100, 2200, 4300, 4600, 4700, 4800, 4900, 4999]);
        assert_eq!(super::marks(&[0, 1], 1), [0]);
    }
}
