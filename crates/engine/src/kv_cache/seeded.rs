//! A KV cache of seeded values, for checks and benchmarks at depths that take days to compute.

use minke_formats::Rng;
use minke_graph::CacheRange;

use super::key::{CacheSalt, KeyHasher};
use super::prefix_cache::Snapshot;
use super::{KvCacheManager, KvLayout, KvMemory};
use crate::limits::PAGE_TOKENS;
use crate::{Result, SequenceId, Token};

impl KvCacheManager {
    /// Caches seeded values as if they were the state after `tokens`. No sequence may be running.
    pub async fn seed(&mut self, tokens: &[Token], seed: u64, memory: &mut impl KvMemory) -> Result<()> {
        // Nothing that grows from these values may pass for real.
        self.disk = None;
        let mut rng = Rng::new(seed);
        let mut pages = Vec::new();
        for _ in 0..tokens.len() / PAGE_TOKENS {
            let page = self.take_page().expect("the pool holds a context");
            let ranges = self.layout.page_ranges(page.number());
            memory.write(&ranges, &random_rows(&ranges, &self.layout, &mut rng)).await?;
            pages.push(page);
        }
        let state = random_rows(&self.layout.state_shape(tokens.len()), &self.layout, &mut rng);
        let snapshot = Snapshot {
            key: KeyHasher::new(CacheSalt::default(), self.origin).key(tokens),
            origin: self.origin,
            decoded: Vec::new(),
            pages,
            state_bytes: state.len(),
            state: state.into(),
        };
        self.prefix_cache.insert(snapshot, SequenceId(0), None);
        Ok(())
    }
}

fn random_rows(ranges: &[CacheRange], layout: &KvLayout, rng: &mut Rng) -> Vec<u8> {
    // Encoding needs aligned words.
    let mut words = vec![0u32; layout.bytes_in(ranges) / 4];
    let mut rest: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    for CacheRange { cache, rows } in ranges {
        let storage = cache.storage(&layout.capacity);
        let mut row = vec![0.0; cache.width];
        for _ in rows.clone() {
            row.fill_with(|| rng.uniform(-1.7..1.7));
            storage.encode(
                &row,
                rest.split_off_mut(..storage.bytes(cache.width)).expect("the rows fill the bytes"),
            );
        }
    }
    bytemuck::cast_slice(&words).to_vec()
}
