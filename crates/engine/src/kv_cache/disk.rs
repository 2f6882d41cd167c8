//! The prefix cache on disk: snapshots that outlive the process.
//!
//! A page is one record, written once for all the snapshots that have it, under the key of the tokens up to its end. A snapshot's
//! own record is its origin (16 bytes), the number of its runs of decoded tokens and the bounds of each (4 bytes apiece), then its
//! ring buffers and partial page. All is little-endian.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use minke_formats::ModelFile;

use super::copies::{HostBytes, KvMemory};
use super::hashes::PrefixHashes;
use super::key::{CacheSalt, Origin, PrefixKey};
use super::layout::KvLayout;
use super::pages::Page;
use super::prefix_cache::Snapshot;
use crate::{Result, Token};

/// A sequence marks its pages as used each time that it has written this share of the store, so that they outlast its own
/// older snapshots. Doing so for every snapshot would take time in proportion to the square of the context.
const RENEWAL_SHARE: u64 = 4;

/// Records by name, in namespaces. Any record may vanish at any time, and a failure costs only a cache hit.
///
/// Only `flush` waits for a write. A record counts as stored as soon as it has been handed over.
pub trait Store: Send + Sync {
    /// The most bytes that the store keeps.
    fn capacity(&self) -> u64;

    /// The names of the records in a namespace.
    fn list(&self, namespace: &str) -> Vec<String>;

    /// Whether a record is there.
    fn has(&self, namespace: &str, name: &str) -> bool;

    /// A record as it was written. One that is damaged or longer than `max_bytes` is removed.
    fn read(&self, namespace: &str, name: &str, max_bytes: usize) -> Option<Vec<u8>>;

    /// Stores a record whole or not at all. False if it is turned away, since too much is waiting to be written.
    fn write(&self, namespace: &str, name: &str, record: Vec<u8>) -> bool;

    /// Marks records as just used, so that they are the last to be evicted, in this order.
    fn renew(&self, namespace: &str, names: Vec<String>);

    /// Removes a record, if it is there.
    fn remove(&self, namespace: &str, name: &str);

    /// Waits until all that has been handed over is stored, or for `timeout`. The engine never calls it.
    fn flush(&self, timeout: Duration);
}

/// What a model's records in a [`Store`] are filed under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightsKey {
    /// Differs for models that differ in any byte of their weights.
    pub content: [u8; 32],
    /// The fingerprint that records of version 1 are filed under, unless those are known to be of other weights.
    pub sampled: Option<[u8; 32]>,
}

pub(super) struct DiskCache {
    store: Arc<dyn Store>,
    layout: KvLayout,
    current: Namespaces,
    /// Read and renewed, and never written.
    version_1: Option<Namespaces>,
    files: Vec<Arc<ModelFile>>,
}

struct Namespaces {
    states: String,
    pages: String,
}

/// A snapshot without its full pages.
pub(super) struct StoredState {
    pub origin: Origin,
    pub decoded: Vec<Range<usize>>,
    pub bytes: Vec<u8>,
}

/// How far one sequence's snapshots have been written.
#[derive(Default)]
pub(super) struct WriteProgress {
    /// The first so many pages are on disk, or on their way there.
    stored_pages: AtomicUsize,
    /// Bytes written since all its pages were last marked as used.
    unrenewed_bytes: AtomicU64,
}

/// A snapshot that is to be written. It names its pages by number, so that it keeps none from being evicted.
pub(super) struct DiskWrite {
    disk: Arc<DiskCache>,
    key: PrefixKey,
    origin: Origin,
    decoded: Vec<Range<usize>>,
    state: HostBytes,
    page_numbers: Vec<u32>,
    page_keys: Vec<PrefixKey>,
    progress: Arc<WriteProgress>,
    /// Whether its sequence takes no other snapshot for now.
    is_last: bool,
}

/// The keys of a snapshot's full pages. `tokens` have the phases that it was computed in, and `origin` is the snapshot's.
pub(super) fn page_keys(key: PrefixKey, tokens: &[Token], salt: CacheSalt, origin: Origin) -> Vec<PrefixKey> {
    let mut hashes = PrefixHashes::new(salt, origin);
    hashes.extend(&tokens[..key.len]);
    hashes.page_keys.into_iter().map(|page| page.with_origin(key.origin)).collect()
}

impl DiskCache {
    pub fn new(store: Arc<dyn Store>, key: WeightsKey, files: &[Arc<ModelFile>], layout: KvLayout) -> Self {
        let namespaces = |version: &str, key: [u8; 32]| {
            let key = blake3::Hash::from(key).to_hex();
            let capacity = &layout.capacity;
            let start =
                format!("{version}{}-{}-{}", &key[..32], capacity.cache_type.name(), capacity.page_tokens);
            Namespaces { states: format!("{start}-states"), pages: format!("{start}-pages") }
        };
        let version_1 = key.sampled.map(|sampled| namespaces("", sampled));
        let current = namespaces("v2-", key.content);
        Self { store, layout, current, version_1, files: files.to_vec() }
    }

    fn namespaces(&self, key: PrefixKey) -> &Namespaces {
        self.version_1.as_ref().filter(|_| key.origin == Origin::UNKNOWN).unwrap_or(&self.current)
    }

    /// The keys of all snapshots.
    pub fn keys(&self) -> impl Iterator<Item = PrefixKey> {
        let versions = self.version_1.iter().chain([&self.current]);
        versions
            .flat_map(|namespaces| self.store.list(&namespaces.states))
            .filter_map(|name| PrefixKey::parse(&name))
    }

    pub fn read_state(&self, key: PrefixKey) -> Option<StoredState> {
        let state_bytes = self.layout.bytes_in(&self.layout.state_shape(key.len));
        let max_bytes = 20 + 8 * key.len + state_bytes;
        let record = self.store.read(&self.namespaces(key).states, &key.to_string(), max_bytes)?;
        let (origin, rest) = record.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (runs, state) = rest.split_at_checked((u32::from_le_bytes(*count) as usize).checked_mul(8)?)?;
        let bounds: Vec<_> =
            runs.as_chunks().0.iter().map(|bound| u32::from_le_bytes(*bound) as usize).collect();
        let is_valid = state.len() == state_bytes && bounds.is_sorted() && bounds.last() <= Some(&key.len);
        is_valid.then(|| StoredState {
            origin: Origin(u128::from_le_bytes(*origin)),
            decoded: bounds.as_chunks().0.iter().map(|&[start, end]| start..end).collect(),
            bytes: state.to_vec(),
        })
    }

    pub fn read_page(&self, key: PrefixKey) -> Option<Vec<u8>> {
        let len = self.layout.page_bytes();
        self.store.read(&self.namespaces(key).pages, &key.to_string(), len).filter(|bytes| bytes.len() == len)
    }

    pub fn remove(&self, key: PrefixKey) {
        self.store.remove(&self.namespaces(key).states, &key.to_string());
    }

    /// Marks a snapshot as just used. Eviction then takes its state before its pages, and late pages before early ones.
    pub fn renew(&self, key: PrefixKey, page_keys: &[PrefixKey]) {
        let namespaces = self.namespaces(key);
        self.store.renew(&namespaces.states, vec![key.to_string()]);
        self.store.renew(&namespaces.pages, page_keys.iter().rev().map(PrefixKey::to_string).collect());
    }

    /// `hashes` end at the snapshot.
    pub fn plan_write(
        self: &Arc<Self>,
        snapshot: Snapshot,
        hashes: &PrefixHashes,
        is_last: bool,
    ) -> DiskWrite {
        DiskWrite {
            disk: self.clone(),
            key: snapshot.key,
            origin: snapshot.origin,
            page_numbers: snapshot.pages.iter().map(Page::number).collect(),
            decoded: snapshot.decoded,
            state: snapshot.state,
            page_keys: hashes.page_keys.clone(),
            progress: hashes.write_progress.clone(),
            is_last,
        }
    }
}

impl DiskWrite {
    /// Hands over what the store lacks of the snapshot: its pages first, so that a state never precedes them.
    pub async fn run(self, memory: &mut impl KvMemory) -> Result<()> {
        let DiskCache { store, layout, current, files, .. } = &*self.disk;
        let WriteProgress { stored_pages, unrenewed_bytes } = &*self.progress;
        let page_bytes = layout.page_bytes() as u64;
        let state_bytes = self.state.get().len() as u64;
        let fits = self.page_numbers.len() as u64 * page_bytes + state_bytes <= store.capacity();
        if !fits || !files.iter().all(|file| file.is_untouched()) {
            return Ok(());
        }
        for (&page, key) in self.page_numbers.iter().zip(&self.page_keys).skip(stored_pages.load(Relaxed)) {
            let name = key.to_string();
            if !store.has(&current.pages, &name) {
                let bytes = memory.read(&layout.page_ranges(page)).await?;
                // If the store is behind, the sequence's next snapshot goes on from this page.
                if !store.write(&current.pages, &name, bytes) {
                    return Ok(());
                }
                unrenewed_bytes.fetch_add(page_bytes, Relaxed);
            }
            stored_pages.fetch_add(1, Relaxed);
        }

        let name = self.key.to_string();
        if store.has(&current.states, &name) {
            store.renew(&current.states, vec![name]);
        } else {
            store.write(&current.states, &name, self.state_record());
            unrenewed_bytes.fetch_add(state_bytes, Relaxed);
        }
        if self.is_last || unrenewed_bytes.load(Relaxed) > store.capacity() / RENEWAL_SHARE {
            self.disk.renew(self.key, &self.page_keys);
            unrenewed_bytes.store(0, Relaxed);
        }
        Ok(())
    }

    fn state_record(&self) -> Vec<u8> {
        let bounds = self.decoded.iter().flat_map(|run| [run.start, run.end]);
        let words = std::iter::once(self.decoded.len()).chain(bounds);
        let runs: Vec<_> = words.flat_map(|word| (word as u32).to_le_bytes()).collect();
        [&self.origin.0.to_le_bytes(), &runs[..], self.state.get()].concat()
    }
}
