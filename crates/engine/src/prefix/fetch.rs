//! Reading a checkpoint from disk, a few pages in each step: a million tokens are gigabytes, and other sequences go on.

use minke_graph::{Executor, Result};

use super::archive::{State, page_names};
use super::checkpoint::{adopt, page_ranges};
use super::{Agreement, Checkpoint, Name, Prefixes, Query};
use crate::sequence::Running;

/// The pages so far are the sequence's own, so that the pool counts them.
pub(crate) struct Fetch {
    /// What is longer than the best in memory, the best last.
    candidates: Vec<Name>,
    in_memory: Option<Name>,
    /// The one that is being read, and the names of all its pages.
    current: Option<(Name, State, Vec<Name>)>,
}

impl Prefixes {
    /// Goes on to put the best checkpoint on disk into memory. One that turns out incomplete is removed.
    pub(super) async fn fetch(&mut self, running: &mut Running, executor: &mut Executor) -> Result<()> {
        let query = running.sequence.query(self.reuse, self.origin);
        let mut fetch = running.fetch.take().unwrap_or_else(|| self.candidates(&query));
        let mut allowance = self.fetched_pages;
        loop {
            let Some((name, state, pages)) = fetch.current.take() else {
                running.pages.clear();
                let (Some(name), Some(archive)) = (fetch.candidates.pop(), &self.archive) else {
                    return Ok(());
                };
                let Some(state) = archive.state(name, executor) else { continue };
                let mut tokens = query.tokens[..name.len].to_vec();
                adopt(&mut tokens, &state.outputs);
                let same = Query { tokens: &tokens, origin: state.origin, least: Agreement::Exact, ..query };
                running.pages = self.shelf.best(&same).map_or(Vec::new(), |start| start.pages.clone());
                let pages = page_names(name, &tokens, query.salt, state.origin);
                fetch.current = Some((name, state, pages));
                continue;
            };
            let Some(&next) = pages.get(running.pages.len()) else {
                let (State { origin, outputs, tail }, pages) = (state, std::mem::take(&mut running.pages));
                let checkpoint = Checkpoint { name, origin, outputs, pages, tail: tail.into() };
                self.shelf.insert(checkpoint, running.sequence.family, fetch.in_memory);
                self.disk_hits += 1;
                return Ok(());
            };
            if allowance == 0 {
                running.fetch = Some(Fetch { current: Some((name, state, pages)), ..fetch });
                return Ok(());
            }
            let (Some(page), Some(archive)) = (self.take_page(), &self.archive) else { continue };
            let Some(bytes) = archive.page(next, executor) else {
                archive.remove(name);
                continue;
            };
            executor.write_caches(&page_ranges(page.number(), executor), &bytes).await?;
            running.pages.push(page);
            (allowance, fetch.current) = (allowance - 1, Some((name, state, pages)));
        }
    }

    fn candidates(&self, query: &Query) -> Fetch {
        let in_memory = self.shelf.best(query).map(|checkpoint| checkpoint.name);
        let archive = self.archive.as_ref().filter(|_| query.family.is_none());
        let mut candidates = archive.map_or(Vec::new(), |archive| query.rank(archive.names()));
        candidates.retain(|name| in_memory.is_none_or(|known| name.len > known.len));
        Fetch { candidates, in_memory, current: None }
    }
}
