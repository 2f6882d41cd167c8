use std::ops::Range;
use std::sync::Arc;

use minke_graph::{Cache, CacheRange, Class, Executor, SequenceMap};

use super::{Name, Origin, Page};
use crate::Token;

/// A sequence's state after some tokens, from which any sequence can go on.
///
/// It shares the full pages, which never change again. The rest is its tail, and is copied to the host: the live rows
/// of every ring, and the entries of the last, unfinished page.
#[derive(Clone, Debug)]
pub(crate) struct Checkpoint {
    pub name: Name,
    /// The one in its name, unless that is unknown.
    pub origin: Origin,
    /// The positions whose class is output.
    pub outputs: Vec<Range<usize>>,
    pub pages: Vec<Page>,
    pub tail: Arc<Vec<u8>>,
}

/// Gives prompt tokens the classes that they were computed in, so that computing them again repeats the bits.
pub(super) fn adopt(tokens: &mut [Token], outputs: &[Range<usize>]) {
    outputs.iter().cloned().flatten().for_each(|position| tokens[position].class = Class::Output);
}

/// Where a sequence's tail lies after `len` tokens, in order of cache and position. So its bytes depend on neither slot,
/// chunk nor device.
pub(super) fn tail_ranges(map: &SequenceMap, len: usize, executor: &Executor) -> Vec<CacheRange> {
    let capacity = executor.capacity();
    let tail = |cache: Cache| {
        let first = cache.span().map_or(len - len % capacity.page_tokens, |span| len.saturating_sub(span));
        cache.ranges(capacity, map, first / cache.ratio()..len / cache.ratio())
    };
    executor.resources().caches().flat_map(tail).collect()
}

/// The same for no sequence in particular.
pub(super) fn tail_layout(len: usize, executor: &Executor) -> Vec<CacheRange> {
    tail_ranges(
        &SequenceMap { slot: 0, pages: vec![0; len.div_ceil(executor.capacity().page_tokens)] },
        len,
        executor,
    )
}

/// Where a page lies in each pool.
pub(super) fn page_ranges(number: u32, executor: &Executor) -> Vec<CacheRange> {
    let pools = executor.resources().caches().filter(|cache| cache.span().is_none());
    let rows = |per_page: usize| number as usize * per_page..(number as usize + 1) * per_page;
    pools.map(|cache| CacheRange { cache, rows: rows(cache.unit_rows(executor.capacity())) }).collect()
}

pub(super) fn bytes_in(ranges: &[CacheRange], executor: &Executor) -> usize {
    ranges.iter().map(|range| range.bytes(executor.capacity()).len()).sum()
}
