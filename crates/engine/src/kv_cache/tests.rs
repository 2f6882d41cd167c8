//! A KV cache without a device, which the scheduler's tests use too, and the manager's own tests.

use minke_graph::{Cache, CacheLayout, CacheRange, CacheType, Capacity, PageTable, Storage};

use super::{CacheSalt, KvCacheManager, KvLayout, KvMemory, Origin};
use crate::limits::PAGE_TOKENS;
use crate::sequence::Sequence;
use crate::{Error, Request, Result, Reuse, SequenceId, Settings, Token};

const WINDOW: usize = 16;

/// One paged cache and one ring buffer. In place of keys and values, a position's row holds a hash of the tokens up to it.
pub(crate) struct FakeMemory {
    layout: KvLayout,
    rows: Vec<Vec<u32>>,
    pub fails: bool,
}

impl FakeMemory {
    /// `slack` is the most rows that a sequence has in a step.
    pub fn new(sequences: usize, pages: usize, slack: usize) -> Self {
        let layouts = [CacheLayout::Paged { ratio: 1 }, CacheLayout::Ring { span: WINDOW }];
        let cache = |(id, layout)| Cache { id, width: 1, layout, smallest: Storage::F32 };
        let caches = Vec::from_iter(layouts.into_iter().enumerate().map(cache));
        let capacity =
            Capacity { sequences, pages, page_tokens: PAGE_TOKENS, slack, cache_type: CacheType::F32 };
        let rows = caches.iter().map(|cache| vec![0; cache.rows(&capacity)]).collect();
        Self { layout: KvLayout { caches, capacity }, rows, fails: false }
    }

    pub fn manager(&self, settings: &Settings) -> KvCacheManager {
        KvCacheManager::new(self.layout.clone(), settings, Origin::of("tests"))
    }

    /// Computes the positions from `start` to the end of `ids`, and returns the last one's hash. Like attention it first reads
    /// all that they may see, and it panics if that is not what these very tokens would have left.
    pub fn forward(&mut self, page_table: &PageTable, ids: &[u32], start: usize) -> u32 {
        let hashes = prefix_hashes(ids);
        for cache in &self.layout.caches {
            let row = |position| cache.locate(&self.layout.capacity, page_table, position);
            let first_visible = cache.span().map_or(0, |span| start.saturating_sub(span));
            for (position, &hash) in hashes.iter().enumerate().skip(first_visible) {
                let stored = &mut self.rows[cache.id][row(position)];
                assert!(position >= start || *stored == hash, "position {position} of {cache:?} is stale");
                *stored = hash;
            }
        }
        hashes[ids.len() - 1]
    }
}

pub(crate) fn prefix_hashes(ids: &[u32]) -> Vec<u32> {
    let mut hash = 1u32;
    let mix = |&id: &u32| {
        hash = (hash ^ id).wrapping_mul(0x9e37_79b1).rotate_left(13);
        hash
    };
    ids.iter().map(mix).collect()
}

impl KvMemory for FakeMemory {
    async fn read(&mut self, ranges: &[CacheRange]) -> Result<Vec<u8>> {
        if self.fails {
            return Err(Error::NotFinite);
        }
        let words = ranges.iter().flat_map(|range| &self.rows[range.cache.id][range.rows.clone()]);
        Ok(words.flat_map(|word| word.to_le_bytes()).collect())
    }

    async fn write(&mut self, ranges: &[CacheRange], bytes: &[u8]) -> Result<()> {
        let mut words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        for range in ranges {
            self.rows[range.cache.id][range.rows.clone()].fill_with(|| words.next().unwrap());
        }
        assert_eq!(words.next(), None);
        Ok(())
    }
}

impl KvCacheManager {
    /// Pages in the pool that neither a sequence nor a snapshot holds, once every snapshot has been dropped.
    pub(crate) fn pages_free_without_snapshots(&mut self) -> usize {
        self.prefix_cache.clear();
        let pages = Vec::from_iter(std::iter::from_fn(|| self.pool.take()));
        pages.len()
    }
}

struct Fixture {
    memory: FakeMemory,
    kv_cache: KvCacheManager,
    next_id: u64,
}

impl Fixture {
    fn new(pages: usize, settings: &Settings) -> Self {
        let memory = FakeMemory::new(2, pages, pages * PAGE_TOKENS);
        Self { kv_cache: memory.manager(settings), memory, next_id: 0 }
    }

    fn admit(&mut self, ids: &[u32], salt: CacheSalt) -> Sequence {
        self.next_id += 1;
        let id = SequenceId(self.next_id);
        let mut sequence =
            Sequence::new(id, &[id], &Request { tokens: Token::prompt(ids), salt, ..Request::default() });
        self.kv_cache.admit(id);
        self.kv_cache.restore_prefix(&mut sequence);
        sequence
    }

    fn prefill(&mut self, sequence: &mut Sequence) {
        let ids = Vec::from_iter(sequence.tokens.iter().map(|token| token.id));
        assert!(self.kv_cache.allocate(sequence.id, ids.len()));
        self.run_copies();
        self.memory.forward(&self.kv_cache.page_table(sequence.id), &ids, sequence.computed);
        let positions = sequence.computed..ids.len();
        sequence.computed = ids.len();
        self.kv_cache.take_due_snapshots(sequence, positions);
    }

    /// Computes a prompt to its end, and returns how many of its tokens were cached.
    fn serve(&mut self, ids: &[u32], salt: CacheSalt) -> usize {
        let mut sequence = self.admit(ids, salt);
        let cached = sequence.computed;
        self.prefill(&mut sequence);
        self.kv_cache.finish(&sequence);
        cached
    }

    fn run_copies(&mut self) {
        pollster::block_on(self.kv_cache.run_copies(&mut self.memory)).unwrap();
    }
}

fn prompt(first: u32, len: usize) -> Vec<u32> {
    (first..).take(len).collect()
}

#[test]
fn a_hit_shares_full_pages_and_gets_a_partial_page_of_its_own() {
    let mut fixture = Fixture::new(8, &Settings::default());
    let mut first = fixture.admit(&prompt(0, 600), CacheSalt::default());
    fixture.prefill(&mut first);
    let mut second = fixture.admit(&prompt(0, 700), CacheSalt::default());
    assert_eq!(second.computed, 599);
    fixture.prefill(&mut second);
    let [first_pages, second_pages] = [first.id, second.id].map(|id| fixture.kv_cache.page_table(id).pages);
    assert_eq!(first_pages[..2], second_pages[..2]);
    assert_ne!(first_pages[2], second_pages[2]);
    assert_eq!(fixture.kv_cache.held_pages().len(), 4);
}

#[test]
fn a_snapshot_may_be_restored_before_its_bytes_have_arrived() {
    let mut fixture = Fixture::new(4, &Settings::default());
    // Nothing is copied between the end of one sequence and the start of the next, in the same slot.
    assert_eq!(fixture.serve(&prompt(0, 300), CacheSalt::default()), 0);
    assert_eq!(fixture.serve(&prompt(0, 400), CacheSalt::default()), 300);
}

#[test]
fn the_least_recently_used_prefix_is_evicted_for_pages() {
    let mut fixture = Fixture::new(3, &Settings::default());
    let mut serve = |first| fixture.serve(&prompt(first, 300), CacheSalt::default());
    assert_eq!([serve(0), serve(1000), serve(0), serve(2000)], [0, 0, 299, 0]);
    assert_eq!([serve(0), serve(1000)], [299, 0]);
}

#[test]
fn a_running_sequence_never_loses_a_page() {
    let mut fixture = Fixture::new(3, &Settings::default());
    let mut running = fixture.admit(&prompt(0, 500), CacheSalt::default());
    fixture.prefill(&mut running);
    let other = fixture.admit(&prompt(1000, 300), CacheSalt::default());
    assert!(fixture.kv_cache.allocate(other.id, 256));
    assert!(!fixture.kv_cache.allocate(other.id, 257));
}

#[test]
fn prefixes_are_shared_only_within_a_salt_and_an_origin() {
    let mut fixture = Fixture::new(16, &Settings::default());
    let salted = CacheSalt::default().with("key", b"a");
    assert_eq!(
        [CacheSalt::default(), salted, salted].map(|salt| fixture.serve(&prompt(0, 300), salt)),
        [0, 0, 299]
    );
    fixture.kv_cache.set_origin(Origin::of("other kernels"));
    assert_eq!(fixture.serve(&prompt(0, 300), salted), 0);
}

#[test]
fn with_reuse_off_nothing_is_kept() {
    let mut fixture = Fixture::new(4, &Settings { reuse: Reuse::Off, ..Settings::default() });
    assert_eq!([(); 2].map(|()| fixture.serve(&prompt(0, 300), CacheSalt::default())), [0, 0]);
    assert!(fixture.kv_cache.copies.is_empty());
}

#[test]
fn a_failed_copy_leaves_no_snapshot_without_bytes() {
    let mut fixture = Fixture::new(4, &Settings::default());
    fixture.serve(&prompt(0, 300), CacheSalt::default());
    fixture.memory.fails = true;
    let failure = pollster::block_on(fixture.kv_cache.run_copies(&mut fixture.memory));
    assert!(failure.is_err());
    fixture.memory.fails = false;
    assert_eq!(fixture.serve(&prompt(0, 300), CacheSalt::default()), 0);
}
