use minke_formats::Rng;
use minke_graph::{CacheRange, Executor, Result};

use super::checkpoint::{bytes_in, page_ranges, tail_layout};
use super::{CacheSalt, Checkpoint, Namer, Prefixes};
use crate::{SequenceId, Token};

impl Prefixes {
    /// Caches seeded values as if they were the state after `tokens`. No sequence may be running.
    pub async fn seed(&mut self, tokens: &[Token], seed: u64, executor: &mut Executor) -> Result<()> {
        // Nothing that grows from this may pass for real.
        self.archive = None;
        let (mut rng, mut pages) = (Rng::new(seed), Vec::new());
        for _ in 0..tokens.len() / executor.capacity().page_tokens {
            let page = pages.push_mut(self.take_page().expect("the pool holds a context"));
            let ranges = page_ranges(page.number(), executor);
            executor.write_caches(&ranges, &values(&ranges, &mut rng, executor)).await?;
        }
        let tail = values(&tail_layout(tokens.len(), executor), &mut rng, executor).into();
        let name = Namer::new(CacheSalt::default(), self.origin).name(tokens);
        self.shelf.insert(
            Checkpoint { name, origin: self.origin, outputs: Vec::new(), pages, tail },
            SequenceId(0),
            None,
        );
        Ok(())
    }
}

fn values(ranges: &[CacheRange], rng: &mut Rng, executor: &Executor) -> Vec<u8> {
    let mut words = vec![0u32; bytes_in(ranges, executor) / 4];
    let mut rest: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    for CacheRange { cache, rows } in ranges {
        let (storage, mut row) = (cache.storage(executor.capacity()), vec![0.0; cache.width]);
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
