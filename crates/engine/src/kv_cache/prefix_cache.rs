//! The prefix cache in memory, and its eviction policies.

use std::collections::BTreeMap;
use std::ops::Range;

use minke_graph::Phase;

use super::copies::HostBytes;
use super::key::{Origin, PrefixKey, Query};
use super::pages::Page;
use crate::{SequenceId, Token};

/// Added to the tokens that a snapshot saves: even one right after another spares a step.
const BASE_WORTH: usize = 256;

/// A sequence's KV cache after some tokens, from which any sequence can go on.
#[derive(Clone, Debug)]
pub(super) struct Snapshot {
    pub key: PrefixKey,
    /// The arithmetic that computed it. A key of version 1 does not say.
    pub origin: Origin,
    /// The runs of positions that were computed in the decode phase.
    pub decoded: Vec<Range<usize>>,
    /// Its full pages, which are shared and never change again.
    pub pages: Vec<Page>,
    /// A host copy of the rest: the sliding-window and compressor state, and the partial last page.
    pub state: HostBytes,
    pub state_bytes: usize,
}

/// Gives prompt tokens the phases that a snapshot computed them in, so that recomputing them repeats the bits.
pub(super) fn restore_phases(tokens: &mut [Token], decoded: &[Range<usize>]) {
    for position in decoded.iter().cloned().flatten() {
        tokens[position].phase = Phase::Decode;
    }
}

struct Entry {
    snapshot: Snapshot,
    /// The request that last used it.
    request: SequenceId,
    /// The nearest shorter snapshot, which a sequence would fall back to.
    parent: Option<PrefixKey>,
    last_used: u64,
}

pub(super) struct PrefixCache {
    entries: Vec<Entry>,
    max_bytes: u64,
    /// Counts uses.
    clock: u64,
    evictions: u64,
}

impl PrefixCache {
    pub fn new(max_bytes: u64) -> Self {
        Self { entries: Vec::new(), max_bytes, clock: 0, evictions: 0 }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// The longest snapshot that suits a query.
    pub fn best(&self, query: &Query) -> Option<&Snapshot> {
        let eligible =
            self.entries.iter().filter(|entry| query.only_request.is_none_or(|only| only == entry.request));
        let key = query.rank(eligible.map(|entry| entry.snapshot.key)).pop()?;
        self.entries.iter().map(|entry| &entry.snapshot).find(|snapshot| snapshot.key == key)
    }

    /// Marks a snapshot as just used by a request, if it is there.
    pub fn touch(&mut self, key: PrefixKey, request: SequenceId) -> Option<&Snapshot> {
        let entry = self.entries.iter_mut().find(|entry| entry.snapshot.key == key)?;
        self.clock += 1;
        entry.last_used = self.clock;
        entry.request = request;
        Some(&entry.snapshot)
    }

    /// Evicts others until all fit in host memory. A snapshot is worth the tokens that it saves over its parent, divided by
    /// its age, so a conversation's snapshots thin out towards its start. The new one stays whatever its size.
    pub fn insert(&mut self, snapshot: Snapshot, request: SequenceId, parent: Option<PrefixKey>) {
        self.clock += 1;
        let now = self.clock;
        self.entries.push(Entry { snapshot, request, parent, last_used: now });
        let worth = |entry: &Entry| {
            let saved = entry.snapshot.key.len - entry.parent.map_or(0, |parent| parent.len);
            (saved + BASE_WORTH) as f64 / (now - entry.last_used) as f64
        };
        while self.entries.iter().map(|entry| entry.snapshot.state_bytes as u64).sum::<u64>() > self.max_bytes
        {
            let older = &self.entries[..self.entries.len() - 1];
            let least = (0..older.len()).min_by(|&a, &b| worth(&older[a]).total_cmp(&worth(&older[b])));
            let Some(least) = least else { break };
            self.remove(least);
        }
    }

    /// Frees at least one page, if evicting snapshots can. Of those whose last page nothing else holds, the least recently used
    /// go. So a shared start outlives the conversations that grew from it.
    pub fn evict_for_a_page(&mut self) -> bool {
        #[derive(Default)]
        struct LastPage {
            holders: usize,
            snapshots: usize,
            last_used: u64,
        }
        let mut last_pages: BTreeMap<u32, LastPage> = BTreeMap::new();
        for entry in &self.entries {
            let Some(page) = entry.snapshot.pages.last() else { continue };
            let last_page = last_pages.entry(page.number()).or_default();
            last_page.holders = page.holders();
            last_page.snapshots += 1;
            last_page.last_used = last_page.last_used.max(entry.last_used);
        }
        let freeable = last_pages.into_iter().filter(|(_, page)| page.holders == page.snapshots);
        let Some((number, _)) = freeable.min_by_key(|(_, page)| page.last_used) else { return false };
        let ends_there =
            |entry: &Entry| entry.snapshot.pages.last().is_some_and(|page| page.number() == number);
        while let Some(index) = self.entries.iter().position(ends_there) {
            self.remove(index);
        }
        true
    }

    fn remove(&mut self, index: usize) {
        let removed = self.entries.remove(index);
        for child in self.entries.iter_mut().filter(|entry| entry.parent == Some(removed.snapshot.key)) {
            child.parent = removed.parent;
        }
        self.evictions += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kv_cache::key::KeyHasher;

    #[test]
    fn a_long_conversation_keeps_snapshots_all_along_and_most_near_its_end() {
        let tokens = Token::prompt(&[0; 100_000]);
        let mut store = PrefixCache::new(12);
        let mut hasher = KeyHasher::new(Default::default(), Origin::MIXED);
        let mut parent = None;
        for turn in 1..=100 {
            let key = hasher.key(&tokens[..1000 * turn]);
            let snapshot = Snapshot {
                key,
                origin: Origin::MIXED,
                decoded: Vec::new(),
                pages: Vec::new(),
                state: vec![0].into(),
                state_bytes: 1,
            };
            store.insert(snapshot, SequenceId(0), parent.replace(key));
        }
        let lengths: Vec<_> = store.entries.iter().map(|entry| entry.snapshot.key.len).collect();
        assert_eq!(lengths.len(), 12);
        assert!(lengths[0] <= 60_000 && lengths.ends_with(&[98_000, 99_000, 100_000]), "{lengths:?}");
    }
}
