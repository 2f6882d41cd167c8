//! The running hashes of a sequence's tokens and pages, like vLLM's block hashes. With them, a checkpoint costs only as much as
//! the tokens since the last.

use std::ops::Range;

use minke_graph::Class;

use super::{CacheSalt, Name, Namer, Origin};
use crate::Token;
use crate::limits::PAGE_TOKENS;

pub(crate) struct PrefixHashes {
    namer: Namer,
    /// The name of each full page: that of the tokens up to its end.
    pub pages: Vec<Name>,
    /// The positions whose class is output.
    pub outputs: Vec<Range<usize>>,
    /// Whether a token brings an embedding that no name covers.
    pub is_nameless: bool,
    /// The first so many pages are on disk, or on their way there.
    pub stored_pages: usize,
    /// Bytes written since all pages were last marked as used.
    pub unrenewed_bytes: u64,
}

impl PrefixHashes {
    pub fn new(salt: CacheSalt, origin: Origin) -> Self {
        Self {
            namer: Namer::new(salt, origin),
            pages: Vec::new(),
            outputs: Vec::new(),
            is_nameless: false,
            stored_pages: 0,
            unrenewed_bytes: 0,
        }
    }

    /// Whether it can be extended to a prefix of this length and origin.
    pub fn leads_to(&self, len: usize, origin: Origin) -> bool {
        self.namer.done <= len && self.namer.origin == origin
    }

    /// Takes in the rest of a prefix, and returns its name.
    pub fn extend(&mut self, prefix: &[Token]) -> Name {
        for (position, token) in prefix.iter().enumerate().skip(self.namer.done) {
            self.is_nameless |= token.is_nameless();
            match self.outputs.last_mut() {
                _ if token.class != Class::Output => {}
                Some(run) if run.end == position => run.end += 1,
                _ => self.outputs.push(position..position + 1),
            }
        }
        for page in self.pages.len()..prefix.len() / PAGE_TOKENS {
            self.pages.push(self.namer.name(&prefix[..(page + 1) * PAGE_TOKENS]));
        }
        self.namer.name(prefix)
    }
}
