//! The checkpoints in memory, and which of them go when room runs out.

use std::collections::BTreeMap;

use super::{Checkpoint, Name, Query};
use crate::SequenceId;

/// Added to the tokens that a checkpoint saves: even one right after another spares a step.
const BASE_WORTH: usize = 256;

struct Entry {
    checkpoint: Checkpoint,
    family: SequenceId,
    /// The nearest checkpoint that a sequence would fall back to.
    parent: Option<Name>,
    used: u64,
}

pub(super) struct Shelf {
    entries: Vec<Entry>,
    max_bytes: u64,
    /// Counts uses.
    clock: u64,
    pub evictions: u64,
}

impl Shelf {
    pub fn new(max_bytes: u64) -> Self {
        Self { entries: Vec::new(), max_bytes, clock: 0, evictions: 0 }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn best(&self, query: &Query) -> Option<&Checkpoint> {
        let eligible =
            self.entries.iter().filter(|entry| query.family.is_none_or(|family| family == entry.family));
        let name = query.rank(eligible.map(|entry| entry.checkpoint.name)).pop()?;
        self.entries.iter().map(|entry| &entry.checkpoint).find(|checkpoint| checkpoint.name == name)
    }

    /// Marks a checkpoint as just used by this request, if it is there.
    pub fn renew(&mut self, name: Name, family: SequenceId) -> Option<&Checkpoint> {
        let entry = self.entries.iter_mut().find(|entry| entry.checkpoint.name == name)?;
        self.clock += 1;
        (entry.used, entry.family) = (self.clock, family);
        Some(&entry.checkpoint)
    }

    /// Checkpoints thin out with age: one is worth the tokens that it saves over its parent, over its age.
    pub fn insert(&mut self, checkpoint: Checkpoint, family: SequenceId, parent: Option<Name>) {
        self.clock += 1;
        let now = self.clock;
        self.entries.push(Entry { checkpoint, family, parent, used: now });
        while self.entries.iter().map(|entry| entry.checkpoint.tail.len() as u64).sum::<u64>()
            > self.max_bytes
        {
            let worth = |entry: &Entry| {
                let saved = entry.checkpoint.name.len - entry.parent.map_or(0, |parent| parent.len);
                (saved + BASE_WORTH) as f64 / (now - entry.used) as f64
            };
            let older = &self.entries[..self.entries.len() - 1];
            let Some(least) = (0..older.len()).min_by(|&a, &b| worth(&older[a]).total_cmp(&worth(&older[b])))
            else {
                break;
            };
            self.remove(least);
        }
    }

    /// Frees at least one page, if dropping checkpoints can. Those go that were used longest ago, of the ones whose last
    /// page nothing else holds: so a shared start outlives the conversations that grew from it.
    pub fn free_a_page(&mut self) -> bool {
        let last_page =
            |entry: &Entry| entry.checkpoint.pages.last().map(|page| (page.number(), page.holders()));
        let mut ending_in: BTreeMap<(u32, usize), (usize, u64)> = BTreeMap::new();
        for (page, entry) in self.entries.iter().filter_map(|entry| Some((last_page(entry)?, entry))) {
            let (count, used) = ending_in.entry(page).or_default();
            (*count, *used) = (*count + 1, entry.used.max(*used));
        }
        let loose = ending_in.into_iter().filter(|((_, holders), (count, _))| holders == count);
        let Some(((number, _), _)) = loose.min_by_key(|&(_, (_, used))| used) else { return false };
        while let Some(index) =
            self.entries.iter().position(|entry| last_page(entry).is_some_and(|(own, _)| own == number))
        {
            self.remove(index);
        }
        true
    }

    fn remove(&mut self, index: usize) {
        let gone = self.entries.remove(index);
        self.entries
            .iter_mut()
            .filter(|entry| entry.parent == Some(gone.checkpoint.name))
            .for_each(|child| child.parent = gone.parent);
        self.evictions += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Token;
    use crate::prefix::{Namer, Origin};

    #[test]
    fn a_long_conversation_keeps_checkpoints_all_along_and_most_near_its_end() {
        let (tokens, mut shelf, mut parent) = (Token::prompt(&[0; 100_000]), Shelf::new(12), None);
        let mut namer = Namer::new(Default::default(), Origin::MIXED);
        for name in (1..=100).map(|turn| namer.name(&tokens[..1000 * turn])) {
            let checkpoint = Checkpoint {
                name,
                origin: Origin::MIXED,
                outputs: Vec::new(),
                pages: Vec::new(),
                tail: vec![0].into(),
            };
            shelf.insert(checkpoint, SequenceId(0), parent.replace(name));
        }
        let lengths: Vec<_> = shelf.entries.iter().map(|entry| entry.checkpoint.name.len).collect();
        assert!(
            lengths.len() == 12 && lengths[0] <= 60_000 && lengths.ends_with(&[98_000, 99_000, 100_000]),
            "{lengths:?}"
        );
    }
}
