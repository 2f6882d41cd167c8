//! Checkpoints that outlive the process.
//!
//! A page is one record, written once for all the checkpoints that have it, under the name of the tokens up to its end.
//! A checkpoint's own record is its origin (16 bytes), the number of its runs of output tokens and the bounds of each
//! (4 bytes apiece), then its tail. All is little-endian.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use minke_formats::ModelFile;
use minke_graph::{Executor, Result};

use super::checkpoint::{bytes_in, page_ranges, tail_layout};
use super::{CacheSalt, Checkpoint, Name, Origin, PrefixHashes};
use crate::Token;

/// A sequence marks its pages as used each time that it has written this share of the store, so that they outlast its own
/// older checkpoints. Doing so for every checkpoint would take time in proportion to the square of the context.
const RENEWAL_SHARE: u64 = 4;

/// Records by name, on shelves. Any of them may vanish at any time, and a failure costs only a hit.
///
/// Only `flush` waits for a write. A record counts as stored as soon as it has been handed over.
pub trait Store: Send + Sync {
    /// The most bytes that it keeps.
    fn capacity(&self) -> u64;

    /// The names on a shelf.
    fn list(&self, shelf: &str) -> Vec<String>;

    /// Whether a record is there.
    fn has(&self, shelf: &str, name: &str) -> bool;

    /// A record as it was written. One that is damaged or longer than `max_bytes` is removed.
    fn read(&self, shelf: &str, name: &str, max_bytes: usize) -> Option<Vec<u8>>;

    /// Stores a record whole or not at all. False if it is turned away, since too much is waiting to be written.
    fn write(&self, shelf: &str, name: &str, record: Vec<u8>) -> bool;

    /// Marks records as just used, so that they are the last to be evicted, in this order.
    fn renew(&self, shelf: &str, names: Vec<String>);

    /// Removes a record, if it is there.
    fn remove(&self, shelf: &str, name: &str);

    /// Waits until all that has been handed over is stored, or for `timeout`. The engine never calls it.
    fn flush(&self, timeout: Duration);
}

/// What a model's entries in a [`Store`] are filed under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightsKey {
    /// Differs for models that differ in any byte of their weights.
    pub content: [u8; 32],
    /// The fingerprint that entries of version 1 are filed under, unless those are known to be of other weights.
    pub sampled: Option<[u8; 32]>,
}

pub(super) struct Archive {
    store: Arc<dyn Store>,
    current: Shelves,
    /// Read and renewed, and never written.
    version_1: Option<Shelves>,
    files: Vec<Arc<ModelFile>>,
}

struct Shelves {
    states: String,
    pages: String,
}

/// A checkpoint without its pages.
pub(super) struct State {
    pub origin: Origin,
    pub outputs: Vec<Range<usize>>,
    pub tail: Vec<u8>,
}

/// The names of a checkpoint's full pages. `tokens` have the classes that it was computed in, and `origin` is its own.
pub(super) fn page_names(name: Name, tokens: &[Token], salt: CacheSalt, origin: Origin) -> Vec<Name> {
    let mut hashes = PrefixHashes::new(salt, origin);
    hashes.extend(&tokens[..name.len]);
    hashes.pages.into_iter().map(|page| page.with_origin(name.origin)).collect()
}

impl Archive {
    pub fn new(
        store: Arc<dyn Store>,
        key: WeightsKey,
        files: &[Arc<ModelFile>],
        executor: &Executor,
    ) -> Self {
        let shelves = |version: &str, key: [u8; 32]| {
            let capacity = executor.capacity();
            let key = blake3::Hash::from(key).to_hex();
            let start =
                format!("{version}{}-{}-{}", &key[..32], capacity.cache_type.name(), capacity.page_tokens);
            Shelves { states: format!("{start}-states"), pages: format!("{start}-pages") }
        };
        let version_1 = key.sampled.map(|sampled| shelves("", sampled));
        Self { store, current: shelves("v2-", key.content), version_1, files: files.to_vec() }
    }

    fn shelves(&self, name: Name) -> &Shelves {
        self.version_1.as_ref().filter(|_| name.origin == Origin::UNKNOWN).unwrap_or(&self.current)
    }

    pub fn names(&self) -> impl Iterator<Item = Name> {
        let names =
            self.version_1.iter().chain([&self.current]).flat_map(|shelves| self.store.list(&shelves.states));
        names.filter_map(|name| Name::parse(&name))
    }

    pub fn state(&self, name: Name, executor: &Executor) -> Option<State> {
        let tail_bytes = bytes_in(&tail_layout(name.len, executor), executor);
        let max_bytes = 20 + 8 * name.len + tail_bytes;
        let record = self.store.read(&self.shelves(name).states, &name.to_string(), max_bytes)?;
        let (origin, rest) = record.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (runs, tail) = rest.split_at_checked((u32::from_le_bytes(*count) as usize).checked_mul(8)?)?;
        let bounds: Vec<_> =
            runs.as_chunks().0.iter().map(|bound| u32::from_le_bytes(*bound) as usize).collect();
        (tail.len() == tail_bytes && bounds.is_sorted() && bounds.last() <= Some(&name.len)).then(|| State {
            origin: Origin(u128::from_le_bytes(*origin)),
            outputs: bounds.as_chunks().0.iter().map(|&[start, end]| start..end).collect(),
            tail: tail.to_vec(),
        })
    }

    pub fn page(&self, name: Name, executor: &Executor) -> Option<Vec<u8>> {
        let len = bytes_in(&page_ranges(0, executor), executor);
        self.store.read(&self.shelves(name).pages, &name.to_string(), len).filter(|bytes| bytes.len() == len)
    }

    pub fn remove(&self, name: Name) {
        self.store.remove(&self.shelves(name).states, &name.to_string());
    }

    /// Marks a checkpoint as just used. Eviction then takes its state before its pages, and late pages before early ones.
    pub fn renew(&self, name: Name, pages: &[Name]) {
        let shelves = self.shelves(name);
        self.store.renew(&shelves.states, vec![name.to_string()]);
        self.store.renew(&shelves.pages, pages.iter().rev().map(Name::to_string).collect());
    }

    /// Hands over what the store lacks of a checkpoint: its pages first, so that a state never precedes them. `hashes` ends
    /// at it, and `is_last` says that its sequence will take no other for now.
    pub async fn save(
        &self,
        checkpoint: &Checkpoint,
        hashes: &mut PrefixHashes,
        is_last: bool,
        executor: &mut Executor,
    ) -> Result<()> {
        let Checkpoint { name, origin, outputs, pages, tail } = checkpoint;
        let Shelves { states: state_shelf, pages: page_shelf } = &self.current;
        let page_bytes = bytes_in(&page_ranges(0, executor), executor) as u64;
        let fits = pages.len() as u64 * page_bytes + tail.len() as u64 <= self.store.capacity();
        if !fits || !self.files.iter().all(|file| file.is_untouched()) {
            return Ok(());
        }
        while let Some(page) = pages.get(hashes.stored_pages) {
            let page_name = hashes.pages[hashes.stored_pages].to_string();
            if !self.store.has(page_shelf, &page_name) {
                let bytes = executor.read_caches(&page_ranges(page.number(), executor)).await?;
                // The next checkpoint goes on from here.
                if !self.store.write(page_shelf, &page_name, bytes) {
                    return Ok(());
                }
                hashes.unrenewed_bytes += page_bytes;
            }
            hashes.stored_pages += 1;
        }
        if self.store.has(state_shelf, &name.to_string()) {
            self.store.renew(state_shelf, vec![name.to_string()]);
        } else {
            let words =
                std::iter::once(outputs.len()).chain(outputs.iter().flat_map(|run| [run.start, run.end]));
            let runs: Vec<_> = words.flat_map(|word| (word as u32).to_le_bytes()).collect();
            self.store.write(
                state_shelf,
                &name.to_string(),
                [&origin.0.to_le_bytes(), &runs[..], tail].concat(),
            );
            hashes.unrenewed_bytes += tail.len() as u64;
        }
        if is_last || hashes.unrenewed_bytes > self.store.capacity() / RENEWAL_SHARE {
            self.renew(*name, &hashes.pages);
            hashes.unrenewed_bytes = 0;
        }
        Ok(())
    }
}
