//! Reading a snapshot from disk, a few pages in each step: a million tokens are gigabytes, and other sequences keep running.

use super::KvCacheManager;
use super::copies::KvCopy;
use super::disk::{StoredState, page_keys};
use super::key::{Agreement, PrefixKey, Query};
use super::prefix_cache::{Snapshot, restore_phases};
use crate::sequence::Sequence;

/// A read in progress. The pages so far are in the sequence's allocation, so that admission counts them.
pub(super) struct DiskLoad {
    /// The snapshots on disk that are longer than the best in memory, the best last.
    candidates: Vec<PrefixKey>,
    best_in_memory: Option<PrefixKey>,
    current: Option<Reading>,
}

struct Reading {
    key: PrefixKey,
    state: StoredState,
    page_keys: Vec<PrefixKey>,
}

enum Progress {
    Complete,
    /// The step's share of pages is spent.
    Paused,
    /// A page is missing on disk, or there is no free page to read it into.
    Abandoned,
}

impl KvCacheManager {
    /// Goes on to bring a sequence's best snapshot on disk into the prefix cache in memory.
    pub(super) fn load_from_disk(&mut self, sequence: &Sequence) {
        let begun = self.allocation_mut(sequence.id).disk_load.take();
        let mut load = begun.unwrap_or_else(|| self.find_on_disk(sequence));
        let mut page_budget = self.disk_pages_per_step;
        while let Some(reading) = load.current.take().or_else(|| self.next_candidate(&mut load, sequence)) {
            match self.read_pages(&reading, sequence, &mut page_budget) {
                Progress::Abandoned => {}
                Progress::Paused => {
                    load.current = Some(reading);
                    self.allocation_mut(sequence.id).disk_load = Some(load);
                    return;
                }
                Progress::Complete => {
                    let StoredState { origin, decoded, bytes } = reading.state;
                    let pages = std::mem::take(&mut self.allocation_mut(sequence.id).pages);
                    let state_bytes = bytes.len();
                    let snapshot = Snapshot {
                        key: reading.key,
                        origin,
                        decoded,
                        pages,
                        state: bytes.into(),
                        state_bytes,
                    };
                    self.prefix_cache.insert(snapshot, sequence.first_sibling, load.best_in_memory);
                    self.disk_hits += 1;
                    return;
                }
            }
        }
    }

    fn find_on_disk(&self, sequence: &Sequence) -> DiskLoad {
        let query = self.query(sequence);
        let best_in_memory = self.prefix_cache.best(&query).map(|snapshot| snapshot.key);
        let disk = self.disk.as_ref().filter(|_| query.only_request.is_none());
        let mut candidates = disk.map_or(Vec::new(), |disk| query.rank(disk.keys()));
        candidates.retain(|key| best_in_memory.is_none_or(|best| key.len > best.len));
        DiskLoad { candidates, best_in_memory, current: None }
    }

    /// Opens the best candidate whose state can be read. The sequence starts with those of its pages that are in memory.
    fn next_candidate(&mut self, load: &mut DiskLoad, sequence: &Sequence) -> Option<Reading> {
        self.allocation_mut(sequence.id).pages.clear();
        let disk = self.disk.as_ref()?;
        let mut best_first = std::iter::from_fn(|| load.candidates.pop());
        let (key, state) = best_first.find_map(|key| Some((key, disk.read_state(key)?)))?;

        let mut tokens = sequence.tokens[..key.len].to_vec();
        restore_phases(&mut tokens, &state.decoded);
        let same_bits = Query {
            tokens: &tokens,
            origin: state.origin,
            min_agreement: Agreement::Exact,
            ..self.query(sequence)
        };
        let in_memory =
            self.prefix_cache.best(&same_bits).map_or(Vec::new(), |snapshot| snapshot.pages.clone());
        self.allocation_mut(sequence.id).pages = in_memory;
        Some(Reading { key, page_keys: page_keys(key, &tokens, sequence.salt, state.origin), state })
    }

    /// A snapshot that turns out to lack a page is removed from the disk.
    fn read_pages(&mut self, reading: &Reading, sequence: &Sequence, page_budget: &mut usize) -> Progress {
        let done = self.allocations[&sequence.id].pages.len();
        for &page_key in &reading.page_keys[done..] {
            if *page_budget == 0 {
                return Progress::Paused;
            }
            let (Some(page), Some(disk)) = (self.take_page(), &self.disk) else { return Progress::Abandoned };
            let Some(bytes) = disk.read_page(page_key) else {
                disk.remove(reading.key);
                return Progress::Abandoned;
            };
            let ranges = self.layout.page_ranges(page.number());
            self.copies.push_back(KvCopy::Upload { ranges, bytes: bytes.into() });
            self.allocation_mut(sequence.id).pages.push(page);
            *page_budget -= 1;
        }
        Progress::Complete
    }
}
