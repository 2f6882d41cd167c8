//! The pool of pages, and the prefix cache over it. Parking, forks and reuse are all made of checkpoints.

mod archive;
mod checkpoint;
mod fetch;
mod hashes;
mod name;
mod pages;
mod seeded;
mod shelf;

use std::sync::Arc;

use minke_formats::ModelFile;
use minke_graph::{Executor, Home, Result};

use self::archive::{Archive, page_names};
pub use self::archive::{Store, WeightsKey};
pub(crate) use self::checkpoint::Checkpoint;
use self::checkpoint::{adopt, tail_ranges};
pub(crate) use self::fetch::Fetch;
pub(crate) use self::hashes::PrefixHashes;
pub use self::name::CacheSalt;
pub(crate) use self::name::{Agreement, Name, Namer, Origin, Query};
pub(crate) use self::pages::Page;
use self::pages::PagePool;
use self::shelf::Shelf;
use crate::sequence::{Running, Sequence};
use crate::{Reuse, Settings};

pub(crate) struct Prefixes {
    pool: PagePool,
    shelf: Shelf,
    archive: Option<Archive>,
    reuse: Reuse,
    has_room: bool,
    fetched_pages: usize,
    /// What this engine computes with.
    origin: Origin,
    pub disk_hits: u64,
}

/// Where things lie counts only as far as it changes the arithmetic of a layer, or of its experts.
fn origin(settings: &Settings, executor: &Executor) -> Origin {
    let (placement, devices) = (&settings.placement, executor.devices().map(|device| &device.arithmetic));
    let devices = Vec::from_iter(devices);
    let mut layers = Vec::from_iter([0].iter().chain(&placement.cuts).zip(&devices));
    layers.dedup_by_key(|(_, arithmetic)| *arithmetic);
    let hosted = (0..placement.homes.len()).filter(|&pool| placement.home(pool) == Home::Host);
    let hosted = Vec::from_iter(hosted.map(|pool| (pool, devices[placement.host()])));
    Origin::of(&format!("{} {layers:?} {hosted:?} {:?}", settings.build, settings.precision))
}

impl Prefixes {
    pub fn new(settings: &Settings, executor: &Executor) -> Self {
        Self {
            pool: PagePool::new(executor.capacity().pages),
            shelf: Shelf::new(settings.checkpoint_bytes),
            archive: None,
            reuse: settings.reuse,
            has_room: settings.checkpoint_bytes > 0,
            origin: origin(settings, executor),
            fetched_pages: settings.fetched_pages.max(1),
            disk_hits: 0,
        }
    }

    pub fn attach(
        &mut self,
        store: Arc<dyn Store>,
        key: WeightsKey,
        files: &[Arc<ModelFile>],
        executor: &Executor,
    ) {
        self.archive = (self.reuse != Reuse::Off).then(|| Archive::new(store, key, files, executor));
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

    /// For when the kernels have been edited. Nothing of other kernels is used again, and nothing of these goes to disk.
    pub fn start_over(&mut self, settings: &Settings, executor: &Executor) {
        self.shelf.clear();
        self.origin = origin(settings, executor);
        self.archive = None;
        if self.reuse == Reuse::All {
            self.reuse = Reuse::Matching;
        }
    }

    /// Names later checkpoints after the kernels that the backends run now. Returns whether those have changed.
    pub fn update_origin(&mut self, settings: &Settings, executor: &Executor) -> bool {
        let previous = std::mem::replace(&mut self.origin, origin(settings, executor));
        previous != self.origin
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
    pub fn pages_for(&self, sequence: &Sequence) -> &[Page] {
        self.shelf.best(&sequence.query(self.reuse, self.origin)).map_or(&[], |checkpoint| &checkpoint.pages)
    }

    /// Gives a sequence that has got its slot the longest cached state that it can use. One on disk may take several calls,
    /// and [`Running::fetch`] is set until the last.
    pub async fn resume(&mut self, running: &mut Running, executor: &mut Executor) -> Result<()> {
        self.fetch(running, executor).await?;
        if running.fetch.is_some() {
            return Ok(());
        }
        let (family, query) = (running.sequence.family, running.sequence.query(self.reuse, self.origin));
        let best = self.shelf.best(&query).map(|checkpoint| checkpoint.name);
        let found = best.and_then(|name| self.shelf.renew(name, family)).cloned();
        running.sequence.origin.get_or_insert(self.origin);
        let Some(found) = found else { return Ok(()) };
        let (Checkpoint { name, origin, outputs, tail, .. }, mut pages) = (&found, found.pages.clone());
        if pages.len() * executor.capacity().page_tokens < name.len {
            let Some(unfinished) = self.take_page() else { return Ok(()) };
            pages.push(unfinished);
        }
        adopt(&mut running.sequence.tokens, outputs);
        running.sequence.origin = Some(if name.origin == self.origin { self.origin } else { Origin::MIXED });
        (running.pages, running.computed, running.saved) = (pages, name.len, Some(*name));
        executor.write_caches(&tail_ranges(&running.map(), name.len, executor), tail).await?;
        // A hit counts as a use on disk too.
        if let Some(archive) = &self.archive {
            archive
                .renew(*name, &page_names(*name, &running.sequence.tokens, running.sequence.salt, *origin));
        }
        Ok(())
    }

    /// Keeps a sequence's state after `len` tokens. They are computed, and reach into its last step. `is_last` says that it
    /// is about to leave its slot.
    pub async fn save(
        &mut self,
        running: &mut Running,
        len: usize,
        is_last: bool,
        executor: &mut Executor,
    ) -> Result<()> {
        if len < running.sound_from.max(1) {
            return Ok(());
        }
        let Sequence { family, salt, origin, .. } = running.sequence;
        let origin = origin.expect("it has been resumed");
        let hashes = running.hashes.take().filter(|hashes| hashes.leads_to(len, origin));
        let mut hashes = hashes.unwrap_or_else(|| PrefixHashes::new(salt, origin));
        let name = hashes.extend(&running.sequence.tokens[..len]);
        if hashes.is_nameless {
            return Ok(());
        }
        let checkpoint = match self.shelf.renew(name, family) {
            Some(known) => known.clone(),
            None => {
                let tail = executor.read_caches(&tail_ranges(&running.map(), len, executor)).await?.into();
                let pages = running.pages[..len / executor.capacity().page_tokens].to_vec();
                let checkpoint = Checkpoint { name, origin, outputs: hashes.outputs.clone(), pages, tail };
                self.shelf.insert(
                    checkpoint.clone(),
                    family,
                    running.saved.filter(|earlier| earlier.len < len),
                );
                checkpoint
            }
        };
        running.saved = Some(name);
        if let Some(archive) = &self.archive {
            archive.save(&checkpoint, &mut hashes, is_last, executor).await?;
        }
        running.hashes = Some(hashes);
        Ok(())
    }
}
