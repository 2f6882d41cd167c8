use minke_graph::{CacheRange, Executor};

use crate::pages::{Page, PagePool};
use crate::sequence::Sequence;
use crate::{Error, Result, Token};

/// A sequence's state after some tokens, from which any sequence of the same engine can go on.
///
/// It shares the full pages, which never change again. The rest is its tail, and is copied to the host: the live
/// rows of every ring, and the entries of the last, unfinished page.
#[derive(Clone, Debug)]
pub struct Snapshot {
    tokens: Vec<Token>,
    pages: Vec<Page>,
    tail: Vec<u8>,
    pool: PagePool,
}

impl Snapshot {
    pub(crate) fn len(&self) -> usize {
        self.tokens.len()
    }

    pub(crate) async fn take(
        sequence: &Sequence,
        len: usize,
        pool: &PagePool,
        executor: &mut Executor,
    ) -> Result<Self> {
        if len > sequence.computed || (1..sequence.floor).contains(&len) {
            return Err(Error::StateGone(len));
        }
        Ok(Self {
            tokens: sequence.tokens[..len].to_vec(),
            pages: sequence.pages[..len / executor.capacity().page_tokens].to_vec(),
            tail: executor.read_caches(&tail(sequence, len, executor)).await?,
            pool: pool.clone(),
        })
    }

    /// After a failure the sequence is empty.
    pub(crate) fn restore(
        &self,
        sequence: &mut Sequence,
        pool: &PagePool,
        executor: &mut Executor,
    ) -> Result<()> {
        if !self.pool.is(pool) {
            return Err(Error::ForeignSnapshot);
        }
        // Its own pages are freed first: the pool may have no others.
        *sequence = Sequence::new(sequence.slot);
        let len = self.len();
        let (tokens, pages) = (self.tokens.clone(), self.pages.clone());
        let mut restored = Sequence { tokens, pages, computed: len, ..Sequence::new(sequence.slot) };
        restored.reserve(len, pool, executor)?;
        executor.write_caches(&tail(&restored, len, executor), &self.tail)?;
        if executor.resources().has_rings() {
            restored.floor = len;
        }
        *sequence = restored;
        Ok(())
    }
}

/// Where a sequence's tail lies after `len` tokens, in order of cache and position.
fn tail(sequence: &Sequence, len: usize, executor: &Executor) -> Vec<CacheRange> {
    let (capacity, map) = (executor.capacity(), sequence.map());
    let mut ranges: Vec<CacheRange> = Vec::new();
    for cache in executor.resources().caches() {
        let first = cache.span().map_or(len - len % capacity.page_tokens, |span| len.saturating_sub(span));
        for index in first / cache.ratio()..len / cache.ratio() {
            let row = cache.locate(capacity, &map, index);
            match ranges.last_mut() {
                Some(last) if last.cache == cache && last.rows.end == row => last.rows.end += 1,
                _ => ranges.push(CacheRange { cache, rows: row..row + 1 }),
            }
        }
    }
    ranges
}
