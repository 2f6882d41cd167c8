//! The paged KV cache, and prefix caching over it.
//!
//! A sequence's KV cache has two parts. Append-only entries lie in pages, which a page table maps as vLLM's block table maps
//! blocks. Sliding-window keys and the compressors' state lie in ring buffers, in the sequence's slot, and get overwritten. So a
//! prefix cannot be cached by its pages alone: a *snapshot* is the full pages, shared, and a host copy of the rest. Prefix hits,
//! forks and preemption all start from snapshots.
//!
//! The manager touches no device. It queues the copies that its decisions need, and [`KvCacheManager::run_copies`] makes them.

mod copies;
mod disk;
mod disk_load;
mod hashes;
mod key;
mod layout;
mod pages;
mod prefix_cache;
mod seeded;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use minke_formats::ModelFile;
use minke_graph::{PageTable, Phase};

pub(crate) use self::copies::KvMemory;
use self::copies::{HostBytes, KvCopy};
use self::disk::DiskCache;
pub use self::disk::{Store, WeightsKey};
use self::disk_load::DiskLoad;
use self::hashes::PrefixHashes;
pub use self::key::CacheSalt;
pub(crate) use self::key::Origin;
use self::key::{Agreement, PrefixKey, Query};
pub(crate) use self::layout::KvLayout;
use self::pages::{Page, PagePool};
use self::prefix_cache::{PrefixCache, Snapshot};
use crate::limits::PAGE_TOKENS;
use crate::sequence::Sequence;
use crate::{Reuse, SequenceId, Settings};

pub(crate) struct KvCacheManager {
    layout: KvLayout,
    pool: PagePool,
    /// What each running sequence holds.
    allocations: BTreeMap<SequenceId, Allocation>,
    /// The cached prefixes in memory.
    prefix_cache: PrefixCache,
    /// The prefix cache on disk.
    disk: Option<Arc<DiskCache>>,
    /// Copies that must be made, in this order, before the next forward pass.
    copies: VecDeque<KvCopy>,
    /// The arithmetic that the devices compute with now.
    origin: Origin,
    /// The arithmetic that computed each started sequence's KV cache. It outlives a preemption.
    origins: HashMap<SequenceId, Origin>,
    reuse: Reuse,
    has_snapshot_memory: bool,
    snapshot_interval: usize,
    disk_pages_per_step: usize,
    disk_hits: u64,
}

struct Allocation {
    /// The sequence's place in every ring buffer.
    slot: usize,
    pages: Vec<Page>,
    last_snapshot: Option<PrefixKey>,
    /// The hashes of its tokens so far, which its next snapshot goes on from.
    hashes: Option<PrefixHashes>,
    /// While its prefix is being read from disk, it gets no rows.
    disk_load: Option<DiskLoad>,
}

impl KvCacheManager {
    pub fn new(layout: KvLayout, settings: &Settings, origin: Origin) -> Self {
        Self {
            pool: PagePool::new(layout.capacity.pages),
            layout,
            allocations: BTreeMap::new(),
            prefix_cache: PrefixCache::new(settings.snapshot_bytes),
            disk: None,
            copies: VecDeque::new(),
            origin,
            origins: HashMap::new(),
            reuse: settings.reuse,
            has_snapshot_memory: settings.snapshot_bytes > 0,
            snapshot_interval: settings.snapshot_interval,
            disk_pages_per_step: settings.disk_pages_per_step.max(1),
            disk_hits: 0,
        }
    }

    pub fn attach(&mut self, store: Arc<dyn Store>, key: WeightsKey, files: &[Arc<ModelFile>]) {
        if self.reuse != Reuse::Off {
            self.disk = Some(Arc::new(DiskCache::new(store, key, files, self.layout.clone())));
        }
    }

    /// Whether the pool holds a sequence's tokens so far, beside those of the running sequences. Tokens yet to be generated are
    /// not counted: most answers end long before their limit.
    pub fn can_admit(&self, sequence: &Sequence, running: &[Sequence]) -> bool {
        let pages_of = |sequence: &Sequence| sequence.tokens.len().div_ceil(PAGE_TOKENS);
        let missing_pages =
            |other: &Sequence| pages_of(other).saturating_sub(self.allocations[&other.id].pages.len());
        let held = self.held_pages();
        let owed: usize = running.iter().map(missing_pages).sum();
        let shortfall = (held.len() + owed + pages_of(sequence)).saturating_sub(self.layout.capacity.pages);
        if shortfall == 0 {
            return true;
        }
        let cached =
            self.prefix_cache.best(&self.query(sequence)).map_or(&[][..], |snapshot| &snapshot.pages);
        shortfall <= cached.iter().filter(|page| held.contains(&page.number())).count()
    }

    /// Gives a sequence a slot, and no pages yet. Panics if all slots are taken.
    pub fn admit(&mut self, id: SequenceId) {
        let is_free = |slot: &usize| self.allocations.values().all(|allocation| allocation.slot != *slot);
        let slot = (0..self.layout.capacity.sequences).find(is_free).expect("a slot is free");
        let allocation =
            Allocation { slot, pages: Vec::new(), last_snapshot: None, hashes: None, disk_load: None };
        self.allocations.insert(id, allocation);
    }

    /// Looks up the prefix cache for a sequence that has been admitted, and starts it from the longest hit. A hit on disk may
    /// take several calls, and the sequence [is loading](Self::is_loading) until the last.
    pub fn restore_prefix(&mut self, sequence: &mut Sequence) {
        self.load_from_disk(sequence);
        if self.is_loading(sequence.id) {
            return;
        }
        let best = self.prefix_cache.best(&self.query(sequence)).map(|snapshot| snapshot.key);
        let hit = best.and_then(|key| self.prefix_cache.touch(key, sequence.first_sibling)).cloned();
        self.origins.entry(sequence.id).or_insert(self.origin);
        let Some(Snapshot { key, origin, decoded, mut pages, state, .. }) = hit else { return };
        if pages.len() * PAGE_TOKENS < key.len {
            let Some(partial_page) = self.take_page() else { return };
            pages.push(partial_page);
        }

        prefix_cache::restore_phases(&mut sequence.tokens, &decoded);
        sequence.computed = key.len;
        self.origins.insert(sequence.id, if key.origin == self.origin { self.origin } else { Origin::MIXED });
        let allocation = self.allocation_mut(sequence.id);
        allocation.pages = pages;
        allocation.last_snapshot = Some(key);
        let ranges = self.layout.state_ranges(&self.page_table(sequence.id), key.len);
        self.copies.push_back(KvCopy::Upload { ranges, bytes: state });
        // A hit counts as a use on disk too.
        if let Some(disk) = &self.disk {
            disk.renew(key, &disk::page_keys(key, &sequence.tokens, sequence.salt, origin));
        }
    }

    /// What a sequence could take from the prefix cache.
    fn query<'a>(&self, sequence: &'a Sequence) -> Query<'a> {
        let must_compute = |&position: &usize| {
            sequence.reports_logits(position) || sequence.tokens[position].is_unhashable()
        };
        // The last token is always computed, for its logits.
        let len = (0..sequence.tokens.len()).find(must_compute).unwrap_or(sequence.tokens.len() - 1);
        let tokens = &sequence.tokens[..len];
        let origin = self.origins.get(&sequence.id).copied();
        let is_new = origin.is_none() && tokens.iter().all(|token| token.phase == Phase::Prefill);
        let reuse = if sequence.skips_cache { Reuse::Off } else { self.reuse };
        let min_agreement = match reuse {
            Reuse::All if is_new => Agreement::Ids,
            Reuse::Matching if is_new => Agreement::Origin,
            _ => Agreement::Exact,
        };
        let only_request = (reuse == Reuse::Off).then_some(sequence.first_sibling);
        Query {
            tokens,
            salt: sequence.salt,
            origin: origin.unwrap_or(self.origin),
            min_agreement,
            only_request,
        }
    }

    /// Gives a running sequence pages for so many tokens. Returns false if running sequences hold all that there are.
    pub fn allocate(&mut self, id: SequenceId, tokens: usize) -> bool {
        while self.allocations[&id].pages.len() * PAGE_TOKENS < tokens {
            let Some(page) = self.take_page() else { return false };
            self.allocation_mut(id).pages.push(page);
        }
        true
    }

    /// A free page, for which cached prefixes are evicted if need be.
    fn take_page(&mut self) -> Option<Page> {
        loop {
            match self.pool.take() {
                None if self.prefix_cache.evict_for_a_page() => {}
                taken => return taken,
            }
        }
    }

    /// Takes the snapshots that fall within the positions that a step has just computed.
    pub fn take_due_snapshots(&mut self, sequence: &Sequence, positions: Range<usize>) {
        for len in positions.start + 1..=positions.end {
            if sequence.has_snapshot_at(len, self.snapshot_interval()) {
                self.take_snapshot(sequence, len, false);
            }
        }
    }

    /// Frees a sequence's slot and pages, and keeps its state as a cached prefix, from which it resumes.
    pub fn preempt(&mut self, sequence: &Sequence) {
        self.take_snapshot(sequence, sequence.computed, true);
        self.allocations.remove(&sequence.id);
    }

    /// Frees a sequence that has ended, and keeps its state for the next turn of its conversation.
    pub fn finish(&mut self, sequence: &Sequence) {
        if self.caches_prefixes() && !sequence.is_embedded() {
            self.take_snapshot(sequence, sequence.computed, true);
        }
        self.free(sequence.id);
    }

    /// Forgets a sequence, running or not, and caches nothing more of it.
    pub fn free(&mut self, id: SequenceId) {
        self.allocations.remove(&id);
        self.origins.remove(&id);
    }

    /// `len` must lie within the positions that the last step computed, since the ring buffers hold nothing older. `is_last` says that the
    /// sequence is about to leave its slot.
    fn take_snapshot(&mut self, sequence: &Sequence, len: usize, is_last: bool) {
        if len < sequence.valid_from.max(1) {
            return;
        }
        let origin = self.origins[&sequence.id];
        let page_table = self.page_table(sequence.id);
        let allocation = self.allocations.get_mut(&sequence.id).expect("the sequence is running");
        allocation.hashes.take_if(|hashes| !hashes.leads_to(len, origin));
        let hashes = allocation.hashes.get_or_insert_with(|| PrefixHashes::new(sequence.salt, origin));
        let key = hashes.extend(&sequence.tokens[..len]);
        if hashes.is_unhashable {
            return;
        }
        let snapshot = match self.prefix_cache.touch(key, sequence.first_sibling) {
            Some(known) => known.clone(),
            None => {
                let ranges = self.layout.state_ranges(&page_table, len);
                let snapshot = Snapshot {
                    key,
                    origin,
                    decoded: hashes.decoded.clone(),
                    pages: allocation.pages[..len / PAGE_TOKENS].to_vec(),
                    state: HostBytes::default(),
                    state_bytes: self.layout.bytes_in(&ranges),
                };
                self.copies.push_back(KvCopy::Download { ranges, bytes: snapshot.state.clone() });
                let parent = allocation.last_snapshot.filter(|earlier| earlier.len < len);
                self.prefix_cache.insert(snapshot.clone(), sequence.first_sibling, parent);
                snapshot
            }
        };
        allocation.last_snapshot = Some(key);
        if let Some(disk) = self.disk.as_ref().filter(|_| !sequence.is_embedded()) {
            self.copies.push_back(KvCopy::Persist(disk.plan_write(snapshot, hashes, is_last)));
        }
    }

    /// Names the arithmetic of what is computed from now on. Sequences that began with another have a mixed KV cache.
    pub fn set_origin(&mut self, origin: Origin) {
        if std::mem::replace(&mut self.origin, origin) != origin {
            self.mark_origins_mixed();
        }
    }

    /// For hot-reloaded kernels: nothing of other kernels is used again, and nothing of these goes to disk.
    pub fn forget_other_kernels(&mut self) {
        self.prefix_cache.clear();
        self.disk = None;
        self.mark_origins_mixed();
        if self.reuse == Reuse::All {
            self.reuse = Reuse::Matching;
        }
    }

    fn mark_origins_mixed(&mut self) {
        for origin in self.origins.values_mut() {
            *origin = Origin::MIXED;
        }
    }

    /// Drops the prefix cache in memory, for when the device has lost its pages.
    pub fn clear(&mut self) {
        self.prefix_cache.clear();
        self.copies.clear();
    }

    /// Whether snapshots are worth taking for the sake of later requests.
    fn caches_prefixes(&self) -> bool {
        self.reuse != Reuse::Off && (self.has_snapshot_memory || self.disk.is_some())
    }

    /// Tokens between the snapshots within a long message, or `None` if no later request could use them.
    pub fn snapshot_interval(&self) -> Option<usize> {
        self.caches_prefixes().then_some(self.snapshot_interval)
    }

    pub fn is_loading(&self, id: SequenceId) -> bool {
        self.allocations[&id].disk_load.is_some()
    }

    pub fn page_table(&self, id: SequenceId) -> PageTable {
        let Allocation { slot, pages, .. } = &self.allocations[&id];
        PageTable { slot: *slot, pages: pages.iter().map(Page::number).collect() }
    }

    /// The numbers of the running sequences' pages.
    pub fn held_pages(&self) -> HashSet<u32> {
        self.allocations.values().flat_map(|allocation| &allocation.pages).map(Page::number).collect()
    }

    pub fn evictions(&self) -> u64 {
        self.prefix_cache.evictions()
    }

    pub fn disk_hits(&self) -> u64 {
        self.disk_hits
    }

    fn allocation_mut(&mut self, id: SequenceId) -> &mut Allocation {
        self.allocations.get_mut(&id).expect("the sequence is running")
    }
}
