//! Checkpoints that outlive the process.
//!
//! A page is one record, written once for all the checkpoints that have it, under the name of the tokens up to its end.
//! A checkpoint's own record is its origin (16 bytes), the number of its runs of output tokens and the bounds of each
//! (4 bytes apiece), then its tail. All is little-endian.

use std::ops::Range;

use minke_graph::{Executor, Result};

use super::checkpoint::{bytes_in, page_ranges, tail_layout};
use super::{Checkpoint, Name, Namer, Origin};
use crate::Token;

/// Records by name, on shelves. Any of them may vanish at any time, and a failure costs only a hit.
pub trait Store: Send {
    /// The most bytes that it keeps.
    fn capacity(&self) -> u64;

    /// The names on a shelf.
    fn list(&mut self, shelf: &str) -> Vec<String>;

    /// A record as it was written. One that is damaged or longer than `max_bytes` is removed.
    fn read(&mut self, shelf: &str, name: &str, max_bytes: usize) -> Option<Vec<u8>>;

    /// Stores a record whole or not at all.
    fn write(&mut self, shelf: &str, name: &str, parts: &[&[u8]]) -> bool;

    /// Makes a record the last to be evicted. False if it is not there.
    fn renew(&mut self, shelf: &str, name: &str) -> bool;

    /// Removes a record, if it is there.
    fn remove(&mut self, shelf: &str, name: &str);
}

pub(super) struct Archive {
    store: Box<dyn Store>,
    states: String,
    pages: String,
}

/// A checkpoint without its pages.
pub(super) struct State {
    pub origin: Origin,
    pub outputs: Vec<Range<usize>>,
    pub tail: Vec<u8>,
}

/// The names of the full pages of some tokens.
pub(super) fn page_names(tokens: &[Token], origin: Origin, page_tokens: usize) -> Vec<Name> {
    let mut namer = Namer::new(tokens, origin);
    (1..=tokens.len() / page_tokens).map(|page| namer.at(page * page_tokens)).collect()
}

impl Archive {
    /// `model` is the hash of its content.
    pub fn new(store: Box<dyn Store>, model: [u8; 32], executor: &Executor) -> Self {
        let (model, capacity) = (blake3::Hash::from(model).to_hex(), executor.capacity());
        let key = format!("{}-{}-{}", &model[..32], capacity.cache_type.name(), capacity.page_tokens);
        Self { store, states: format!("{key}-states"), pages: format!("{key}-pages") }
    }

    pub fn names(&mut self) -> impl Iterator<Item = Name> + use<> {
        self.store.list(&self.states).into_iter().filter_map(|name| Name::parse(&name))
    }

    pub fn state(&mut self, name: Name, executor: &Executor) -> Option<State> {
        let tail_bytes = bytes_in(&tail_layout(name.len, executor), executor);
        let record = self.store.read(&self.states, &name.to_string(), 20 + 8 * name.len + tail_bytes)?;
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

    pub fn page(&mut self, name: Name, executor: &Executor) -> Option<Vec<u8>> {
        let len = bytes_in(&page_ranges(0, executor), executor);
        self.store.read(&self.pages, &name.to_string(), len).filter(|bytes| bytes.len() == len)
    }

    pub fn remove(&mut self, name: Name) {
        self.store.remove(&self.states, &name.to_string());
    }

    /// Writes what the store lacks of a checkpoint: its pages first, so that a state never precedes them.
    pub async fn save(
        &mut self,
        checkpoint: &Checkpoint,
        tokens: &[Token],
        executor: &mut Executor,
    ) -> Result<()> {
        let Checkpoint { name, origin, outputs, pages, tail } = checkpoint;
        let page_bytes = bytes_in(&page_ranges(0, executor), executor) as u64;
        if pages.len() as u64 * page_bytes + tail.len() as u64 > self.store.capacity() {
            return Ok(());
        }
        let names: Vec<_> = page_names(tokens, *origin, executor.capacity().page_tokens)
            .iter()
            .map(Name::to_string)
            .collect();
        // Eviction then takes the state before its pages, and late pages before early ones.
        let in_order = || names.iter().rev();
        let state = name.to_string();
        if self.store.renew(&self.states, &state)
            && in_order().all(|name| self.store.renew(&self.pages, name))
        {
            return Ok(());
        }
        // Pages that are there are renewed first, so that writing the others does not evict them.
        for (page, name) in pages.iter().zip(&names) {
            if !self.store.renew(&self.pages, name) {
                let bytes = executor.read_caches(&page_ranges(page.number(), executor)).await?;
                if !self.store.write(&self.pages, name, &[&bytes]) {
                    return Ok(());
                }
            }
        }
        if !self.store.renew(&self.states, &state) {
            let words =
                std::iter::once(outputs.len()).chain(outputs.iter().flat_map(|run| [run.start, run.end]));
            let runs: Vec<_> = words.flat_map(|word| (word as u32).to_le_bytes()).collect();
            self.store.write(&self.states, &state, &[&origin.0.to_le_bytes(), &runs, tail]);
        }
        for name in in_order() {
            self.store.renew(&self.pages, name);
        }
        Ok(())
    }
}
