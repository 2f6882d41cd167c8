use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Error, Result};

/// The free pages of the cache. The lowest goes first, so that a short context touches little memory.
#[derive(Clone, Debug)]
pub(crate) struct PagePool(Arc<Mutex<BTreeSet<u32>>>);

/// A page, shared by its clones, and freed with the last of them. A shared page is never written.
#[derive(Clone, Debug)]
pub(crate) struct Page(Arc<Lease>);

#[derive(Debug)]
struct Lease {
    number: u32,
    pool: PagePool,
}

impl PagePool {
    pub fn new(pages: usize) -> Self {
        Self(Arc::new(Mutex::new((0..pages as u32).collect())))
    }

    pub fn take(&self) -> Result<Page> {
        let number = self.free().pop_first().ok_or(Error::NoFreePage)?;
        Ok(Page(Arc::new(Lease { number, pool: self.clone() })))
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn free(&self) -> MutexGuard<'_, BTreeSet<u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Page {
    pub fn number(&self) -> u32 {
        self.0.number
    }

    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.free().insert(self.number);
    }
}
