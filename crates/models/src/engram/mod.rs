//! Engram's tables, which remember n-grams. The host hashes each row's last tokens and reads what they point to, so the
//! tables need no memory on any device.

mod config;
mod multipliers;
pub(crate) mod token_map;

use std::sync::{Arc, LazyLock};

use minke_formats::{Bytes, Result, Table};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

pub(crate) use self::config::{Config, Shape};

/// The longest n-gram.
const MAX_ORDER: usize = 8;
/// Rows of a table that go into the model's identity.
const SAMPLES: usize = 64;

/// Reads wait for the disk, so there are more than there are cores. A browser has no threads.
static READERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().num_threads(16).thread_name(|_| "engram".to_owned()).build().ok()
});

/// A row's token, and those before it up to the start of the sequence or an image.
#[derive(Clone, Copy, Debug)]
pub struct Ngram([Option<u32>; MAX_ORDER]);

impl Ngram {
    /// The most tokens in one.
    pub const MAX_LEN: usize = MAX_ORDER;

    /// `token` gives the id at a position, unless that is part of an image.
    pub fn at(position: usize, token: impl Fn(usize) -> Option<u32>) -> Self {
        let mut ids = (0..=position).rev().map_while(token).fuse();
        Self(std::array::from_fn(|_| ids.next()))
    }
}

pub(crate) struct Lookup {
    config: Config,
    /// One for each layer, or one for all.
    tables: Vec<Table>,
}

impl Lookup {
    pub fn new(config: Config, tables: Vec<Table>) -> Arc<Self> {
        Arc::new(Self { config, tables })
    }

    /// `[rows, layers, columns, width]`. A row in an image gets zeros.
    pub fn read(&self, rows: &[Ngram]) -> Result<Vec<f32>> {
        let (width, columns) = (self.config.shape.width, self.config.primes.len());
        let mut values = vec![0.0; rows.len() * columns * width];
        let one = |(index, out): (usize, &mut [f32])| {
            let (Ngram(ids), column) = (&rows[index / columns], index % columns);
            if ids[0].is_some() {
                let (table, row) = self.config.locate(ids, column);
                self.tables[table].read(row..row + 1)?.decode_row(0, out);
            }
            Ok(())
        };
        match &*READERS {
            Some(readers) => readers.install(|| values.par_chunks_mut(width).enumerate().try_for_each(one)),
            None => values.chunks_mut(width).enumerate().try_for_each(one),
        }
        .map(|()| values)
    }

    /// Leaves the rows in the system's cache. A failure shows when they are needed.
    pub fn read_ahead(self: &Arc<Self>, rows: Vec<Ngram>) {
        if let Some(readers) = READERS.as_ref().filter(|_| !rows.is_empty()) {
            let lookup = self.clone();
            readers.spawn(move || drop(lookup.read(&rows)));
        }
    }

    /// Enough to tell one lookup from another: publishers offer the same weights with several tables.
    pub fn samples(&self) -> impl Iterator<Item = Bytes> {
        let rows = self.tables.iter().flat_map(|table| {
            let [rows, _] = table.shape();
            (0..rows).step_by(rows.div_ceil(SAMPLES)).flat_map(|row| table.read(row..row + 1))
        });
        let map = Vec::from_iter(self.config.map.iter().flat_map(|id| id.to_le_bytes()));
        rows.flat_map(|row| row.planes().to_vec()).chain([map.into()])
    }
}
