//! Reference-counted KV pages, which vLLM calls blocks.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The free pages of the KV cache. The lowest goes first, so that a short context touches little memory.
#[derive(Clone, Debug)]
pub(super) struct PagePool(Arc<Mutex<BTreeSet<u32>>>);

/// A page, shared by its clones, and freed with the last of them. Only full pages are shared, so none is ever written.
#[derive(Clone, Debug)]
pub(super) struct Page(Arc<Lease>);

#[derive(Debug)]
struct Lease {
    number: u32,
    pool: PagePool,
}

impl PagePool {
    pub fn new(pages: usize) -> Self {
        Self(Arc::new(Mutex::new((0..pages as u32).collect())))
    }

    pub fn take(&self) -> Option<Page> {
        let number = self.free().pop_first()?;
        Some(Page(Arc::new(Lease { number, pool: self.clone() })))
    }

    fn free(&self) -> MutexGuard<'_, BTreeSet<u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Page {
    pub fn number(&self) -> u32 {
        self.0.number
    }

    pub fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.free().insert(self.number);
    }
}
