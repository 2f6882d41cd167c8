//! V4.1's Engram lookup: embedding tables indexed by hashes of n-grams.
//!
//! The host hashes each row's last tokens and reads the table rows from disk, so the tables need no memory on any
//! device. `deepseek4::memory` mixes what was read into the residual streams.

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
/// How many rows of each table are hashed into the model's identity.
const SAMPLES: usize = 64;

/// The threads that read table rows. They mostly wait for the disk, so there are more of them than cores. `None` in a
/// browser, which has no threads.
static READERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().num_threads(16).thread_name(|_| "engram".to_owned()).build().ok()
});

/// A row's token and the tokens before it, newest first, back to the start of the sequence or to an image.
#[derive(Clone, Copy, Debug)]
pub struct Ngram([Option<u32>; MAX_ORDER]);

impl Ngram {
    /// The most tokens in an n-gram.
    pub const MAX_LEN: usize = MAX_ORDER;

    /// The n-gram that ends at `position`. `token` gives the id at a position, or `None` inside an image.
    pub fn at(position: usize, token: impl Fn(usize) -> Option<u32>) -> Self {
        let mut ids = (0..=position).rev().map_while(token).fuse();
        Self(std::array::from_fn(|_| ids.next()))
    }
}

/// Reads the Engram table rows that n-grams hash to.
pub(crate) struct Lookup {
    config: Config,
    /// One table for each Engram layer, or a single merged one.
    tables: Vec<Table>,
}

impl Lookup {
    pub fn new(config: Config, tables: Vec<Table>) -> Arc<Self> {
        Arc::new(Self { config, tables })
    }

    /// Reads and decodes each n-gram's table rows: `[rows, layers, columns, width]`. A position inside an image gets
    /// zeros.
    pub fn read(&self, rows: &[Ngram]) -> Result<Vec<f32>> {
        let width = self.config.shape.width;
        let columns = self.config.primes.len();
        let mut values = vec![0.0; rows.len() * columns * width];
        let read_row = |(index, out): (usize, &mut [f32])| -> Result<()> {
            let Ngram(ids) = &rows[index / columns];
            if ids[0].is_some() {
                let (table, row) = self.config.locate(ids, index % columns);
                self.tables[table].read(row..row + 1)?.decode_row(0, out);
            }
            Ok(())
        };
        if let Some(readers) = &*READERS {
            readers.install(|| values.par_chunks_mut(width).enumerate().try_for_each(read_row))?;
        } else {
            for destination in values.chunks_mut(width).enumerate() {
                read_row(destination)?;
            }
        }
        Ok(values)
    }

    /// Prefetches table rows into the operating system's page cache. Errors are ignored here, and recur when the rows
    /// are read.
    pub fn read_ahead(self: &Arc<Self>, rows: Vec<Ngram>) {
        if let Some(readers) = READERS.as_ref().filter(|_| !rows.is_empty()) {
            let lookup = self.clone();
            readers.spawn(move || drop(lookup.read(&rows)));
        }
    }

    /// Sample rows and the token map, for the model's identity: publishers offer the same weights with differently
    /// quantized tables.
    pub fn samples(&self) -> impl Iterator<Item = Bytes> {
        let rows = self.tables.iter().flat_map(|table| {
            let [rows, _] = table.shape();
            (0..rows).step_by(rows.div_ceil(SAMPLES)).flat_map(|row| table.read(row..row + 1))
        });
        let map = Vec::from_iter(self.config.map.iter().flat_map(|id| id.to_le_bytes()));
        rows.flat_map(|row| row.planes().to_vec()).chain([map.into()])
    }
}
