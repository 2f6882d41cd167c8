//! The pool of pages, and the prefix cache over it. Parking, forks and reuse are all made of checkpoints.

mod archive;
mod checkpoint;
mod name;
mod pages;
mod seeded;
mod shelf;

use minke_graph::{Executor, Result};

pub use self::archive::Store;
use self::archive::{Archive, State, page_names};
pub(crate) use self::checkpoint::Checkpoint;
use self::checkpoint::{adopt, outputs, page_ranges, tail_ranges};
pub(crate) use self::name::{Name, Namer, Origin, Query};
pub(crate) use self::pages::Page;
use self::pages::PagePool;
use self::shelf::Shelf;
use crate::sequence::Running;
use crate::{Reuse, Settings};

pub(crate) struct Prefixes {
    pool: PagePool,
    shelf: Shelf,
    archive: Option<Archive>,
    reuse: Reuse,
    has_room: bool,
    /// What this engine computes with.
    origin: Origin,
    pub disk_hits: u64,
}

impl Prefixes {
    pub fn new(settings: &Settings, executor: &Executor) -> Self {
        let devices: Vec<_> = executor.devices().map(|device| &device.arithmetic).collect();
        Self {
            pool: PagePool::new(executor.capacity().pages),
            shelf: Shelf::new(settings.checkpoint_bytes),
            archive: None,
            reuse: settings.reuse,
            has_room: settings.checkpoint_bytes > 0,
            origin: Origin::of(&format!("{} {devices:?} {:?}", env!("CARGO_PKG_VERSION"), settings.cuts)),
            disk_hits: 0,
        }
    }

    pub fn attach(&mut self, store: Box<dyn Store>, model: [u8; 32], executor: &Executor) {
        self.archive = (self.reuse != Reuse::Off).then(|| Archive::new(store, model, executor));
    }

    /// Whether checkpoints are worth taking for the sake of later requests.
    pub fn is_on(&self) -> bool {
        self.reuse != Reuse::Off && (self.has_room || self.archive.is_some())
    }

    pub fn evictions(&self) -> u64 {
        self.shelf.evictions
    }

    /// Drops all that is in memory, for when the device has lost its pages.
    pub fn clear(&mut self) {
        self.shelf.clear();
    }

    /// A free page, at the cost of cached prefixes if need be. `None` if running sequences hold them all.
    pub fn take_page(&mut self) -> Option<Page> {
        loop {
            match self.pool.take() {
                None if self.shelf.free_a_page() => {}
                taken => return taken,
            }
        }
    }

    /// The pages that a sequence would start with, from what is in memory.
    pub fn pages_for(&self, sequence: &crate::sequence::Sequence) -> &[Page] {
        self.shelf.best(&sequence.query(self.reuse, self.origin)).map_or(&[], |checkpoint| &checkpoint.pages)
    }

    /// Gives a sequence that has just got its slot the longest cached state that it can use.
    pub async fn resume(&mut self, running: &mut Running, executor: &mut Executor) -> Result<()> {
        let family = running.sequence.family;
        let query = running.sequence.query(self.reuse, self.origin);
        let in_memory = self.shelf.best(&query).map(|checkpoint| checkpoint.name);
        let mut on_disk = self.archive.as_mut().map_or(Vec::new(), |archive| query.rank(archive.names()));
        while let Some(name) = on_disk.pop().filter(|name| in_memory.is_none_or(|known| name.len > known.len))
        {
            if let Some(checkpoint) = self.load(name, &query, executor).await? {
                self.shelf.insert(checkpoint, family, in_memory);
                self.disk_hits += 1;
                break;
            }
        }

        let best = self.shelf.best(&query).map(|checkpoint| checkpoint.name);
        let found = best.and_then(|name| self.shelf.renew(name, family)).cloned();
        running.sequence.origin.get_or_insert(self.origin);
        let Some(Checkpoint { name, origin, outputs, mut pages, tail }) = found else { return Ok(()) };
        if pages.len() * executor.capacity().page_tokens < name.len {
            let Some(unfinished) = self.take_page() else { return Ok(()) };
            pages.push(unfinished);
        }
        adopt(&mut running.sequence.tokens, &outputs);
        running.sequence.origin = Some(if origin == self.origin { origin } else { Origin::MIXED });
        (running.pages, running.computed, running.saved) = (pages, name.len, Some(name));
        executor.write_caches(&tail_ranges(&running.map(), name.len, executor), &tail).await
    }

    /// Reads a checkpoint from disk, but for the pages that memory has. One that turns out incomplete is removed.
    async fn load(
        &mut self,
        name: Name,
        query: &Query<'_>,
        executor: &mut Executor,
    ) -> Result<Option<Checkpoint>> {
        let Some(State { origin, outputs, tail }) =
            self.archive.as_mut().and_then(|archive| archive.state(name, executor))
        else {
            return Ok(None);
        };
        let mut tokens = query.tokens[..name.len].to_vec();
        adopt(&mut tokens, &outputs);
        let same = Query { tokens: &tokens, origin, lenient: false, family: None };
        let mut pages = self.shelf.best(&same).map_or(Vec::new(), |start| start.pages.clone());
        for page_name in page_names(&tokens, origin, executor.capacity().page_tokens).split_off(pages.len()) {
            let Some(page) = self.take_page() else { return Ok(None) };
            let Some(bytes) = self.archive.as_mut().and_then(|archive| archive.page(page_name, executor))
            else {
                self.archive.iter_mut().for_each(|archive| archive.remove(name));
                return Ok(None);
            };
            executor.write_caches(&page_ranges(page.number(), executor), &bytes).await?;
            pages.push(page);
        }
        Ok(Some(Checkpoint { name, origin, outputs, pages, tail: tail.into() }))
    }

    /// Keeps a sequence's state after `len` tokens. They are computed, and reach into its last step.
    pub async fn save(&mut self, running: &mut Running, len: usize, executor: &mut Executor) -> Result<()> {
        let (tokens, family) = (&running.sequence.tokens[..len], running.sequence.family);
        if len == 0 || tokens.iter().any(|token| token.embedding.is_some()) {
            return Ok(());
        }
        let origin = running.sequence.origin.expect("it has been resumed");
        let name = Namer::new(tokens, origin).at(len);
        let checkpoint = match self.shelf.renew(name, family) {
            Some(known) => known.clone(),
            None => {
                let tail = executor.read_caches(&tail_ranges(&running.map(), len, executor)).await?.into();
                let pages = running.pages[..len / executor.capacity().page_tokens].to_vec();
                let checkpoint = Checkpoint { name, origin, outputs: outputs(tokens), pages, tail };
                self.shelf.insert(
                    checkpoint.clone(),
                    family,
                    running.saved.filter(|earlier| earlier.len < len),
                );
                checkpoint
            }
        };
        running.saved = Some(name);
        match &mut self.archive {
            Some(archive) => archive.save(&checkpoint, tokens, executor).await,
            None => Ok(()),
        }
    }
}
