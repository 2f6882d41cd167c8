//! The expert cache's eviction policy: keeps the experts that were routed to most often.

/// The weight of one row in each of an expert's two exponential moving averages of usage. The short-term one follows
/// the current topic, and the long-term one the user's workload. On Granite's routing (`cargo bench --bench
/// expert_cache`), short-term rates from 1/8 to 1/64, a third average and weights by rank gain at most 0.4 points of hit rate.
const DECAY_RATES: [f32; 2] = [1.0 / 16.0, 1.0 / 4096.0];

/// Which experts of one expert pool are resident, and in which expert slots.
#[derive(Debug)]
pub struct ExpertCache {
    /// For each expert, the short-term and long-term share of rows that were routed to it.
    usage: Vec<[f32; 2]>,
    /// The expert that each slot holds.
    slots: Vec<Option<u32>>,
}

impl ExpertCache {
    /// An empty cache with so many slots, for a layer of so many experts.
    pub fn new(experts: usize, slots: usize) -> Self {
        Self { usage: vec![[0.0; 2]; experts], slots: vec![None; slots] }
    }

    /// The number of slots.
    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    /// The slot that holds an expert, if it is resident.
    pub fn slot_of(&self, expert: u32) -> Option<usize> {
        self.slots.iter().position(|&resident| resident == Some(expert))
    }

    /// Updates the averages with the router's choices, `[rows, k]`.
    pub fn record_routing(&mut self, choices: &[u32], rows: usize) {
        for (average, rate) in DECAY_RATES.into_iter().enumerate() {
            let kept = (1.0 - rate).powi(rows as i32);
            for usage in &mut self.usage {
                usage[average] *= kept;
            }
            for &expert in choices {
                self.usage[expert as usize][average] += (1.0 - kept) / rows as f32;
            }
        }
    }

    /// Gives an expert an empty slot, or else evicts the least used expert. Slots in `taken` are never chosen.
    pub fn admit(&mut self, expert: u32, taken: &[usize]) -> usize {
        let priority = |slot: usize| {
            self.slots[slot].map_or(-1.0, |resident| self.usage[resident as usize].iter().sum())
        };
        let candidates = (0..self.slots.len()).filter(|slot| !taken.contains(slot));
        let slot = candidates
            .min_by(|&a, &b| f32::total_cmp(&priority(a), &priority(b)))
            .expect("a wave fits the slots");
        self.slots[slot] = Some(expert);
        slot
    }

    /// The experts with the highest long-term usage, as many as there are slots.
    pub fn most_used(&self) -> Vec<u32> {
        let long_term = |id: &u32| self.usage[*id as usize][1];
        let mut used = Vec::from_iter((0..self.usage.len() as u32).filter(|id| long_term(id) > 0.0));
        used.sort_by(|a, b| long_term(b).total_cmp(&long_term(a)));
        used.truncate(self.slots.len());
        used
    }

    /// Serializes the long-term usage of each expert, as little-endian F32s.
    pub fn save_usage(&self) -> Vec<u8> {
        self.usage.iter().flat_map(|[_, long_term]| long_term.to_le_bytes()).collect()
    }

    /// Reads what [`Self::save_usage`] wrote.
    pub fn restore_usage(&mut self, saved: &[u8]) {
        for ([_, long_term], bytes) in self.usage.iter_mut().zip(saved.as_chunks().0) {
            *long_term = f32::from_le_bytes(*bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefill_that_uses_every_expert_does_not_evict_the_most_used() {
        let mut expert_cache = ExpertCache::new(100, 10);
        let route = |expert_cache: &mut ExpertCache, choices: &[u32], rows| {
            expert_cache.record_routing(choices, rows);
            for &expert in choices {
                expert_cache.slot_of(expert).unwrap_or_else(|| expert_cache.admit(expert, &[]));
            }
        };
        for row in 0..800 {
            route(&mut expert_cache, &[row % 8], 1);
        }
        route(&mut expert_cache, &Vec::from_iter(0..100), 100);
        assert!((0..8).all(|expert| expert_cache.slot_of(expert).is_some()));

        let mut next_run = ExpertCache::new(100, 8);
        next_run.restore_usage(&expert_cache.save_usage());
        assert!(next_run.most_used().len() == 8 && next_run.most_used().iter().all(|&expert| expert < 8));
    }
}
