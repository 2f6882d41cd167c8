//! The running hashes of a sequence's tokens and pages, like vLLM's block hashes. With them, a snapshot costs only as much as
//! the tokens since the last.

use std::ops::Range;
use std::sync::Arc;

use minke_graph::Phase;

use super::disk::WriteProgress;
use super::key::{CacheSalt, KeyHasher, Origin, PrefixKey};
use crate::Token;
use crate::limits::PAGE_TOKENS;

pub(super) struct PrefixHashes {
    hasher: KeyHasher,
    /// The key of each full page: that of the tokens up to its end.
    pub page_keys: Vec<PrefixKey>,
    /// The runs of positions that were computed in the decode phase.
    pub decoded: Vec<Range<usize>>,
    /// Whether a token brings an embedding that no key covers.
    pub is_unhashable: bool,
    pub write_progress: Arc<WriteProgress>,
}

impl PrefixHashes {
    pub fn new(salt: CacheSalt, origin: Origin) -> Self {
        Self {
            hasher: KeyHasher::new(salt, origin),
            page_keys: Vec::new(),
            decoded: Vec::new(),
            is_unhashable: false,
            write_progress: Arc::default(),
        }
    }

    /// Whether the hashes can be extended to a prefix of this length and origin.
    pub fn leads_to(&self, len: usize, origin: Origin) -> bool {
        self.hasher.hashed <= len && self.hasher.origin == origin
    }

    /// Takes in the rest of a prefix, and returns its key.
    pub fn extend(&mut self, prefix: &[Token]) -> PrefixKey {
        for (position, token) in prefix.iter().enumerate().skip(self.hasher.hashed) {
            self.is_unhashable |= token.is_unhashable();
            match self.decoded.last_mut() {
                _ if token.phase != Phase::Decode => {}
                Some(run) if run.end == position => run.end += 1,
                _ => self.decoded.push(position..position + 1),
            }
        }
        for page in self.page_keys.len()..prefix.len() / PAGE_TOKENS {
            self.page_keys.push(self.hasher.key(&prefix[..(page + 1) * PAGE_TOKENS]));
        }
        self.hasher.key(prefix)
    }
}
