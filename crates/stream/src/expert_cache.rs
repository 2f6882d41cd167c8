//! Which of one pool's experts have its slots.

/// How much of an expert's two averages each row decides: one follows the subject of the moment, the other the user's habits.
const RATES: [f32; 2] = [1.0 / 16.0, 1.0 / 4096.0];

pub(crate) struct ExpertCache {
    /// For each expert, the share of rows that chose it.
    shares: Vec<[f32; 2]>,
    slots: Vec<Option<u32>>,
}

impl ExpertCache {
    pub fn new(experts: usize, slots: usize) -> Self {
        Self { shares: vec![[0.0; 2]; experts], slots: vec![None; slots] }
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    pub fn slot_of(&self, expert: u32) -> Option<usize> {
        self.slots.iter().position(|&own| own == Some(expert))
    }

    /// Hears what so many rows have chosen.
    pub fn note(&mut self, choices: &[u32], rows: usize) {
        for (average, rate) in RATES.into_iter().enumerate() {
            let kept = (1.0 - rate).powi(rows as i32);
            self.shares.iter_mut().for_each(|shares| shares[average] *= kept);
            choices.iter().for_each(|&id| self.shares[id as usize][average] += (1.0 - kept) / rows as f32);
        }
    }

    /// Gives an expert an empty slot, or else that of the least used one. Those `taken` are spared.
    pub fn admit(&mut self, expert: u32, taken: &[usize]) -> usize {
        let worth = |slot: usize| self.slots[slot].map_or(-1.0, |own| self.shares[own as usize].iter().sum());
        let others = (0..self.slots.len()).filter(|slot| !taken.contains(slot));
        let slot =
            others.min_by(|&a, &b| f32::total_cmp(&worth(a), &worth(b))).expect("a wave fits the slots");
        self.slots[slot] = Some(expert);
        slot
    }

    /// Those that deserve the slots by habit.
    pub fn favourites(&self) -> Vec<u32> {
        let habit = |id: &u32| self.shares[*id as usize][1];
        let mut used = Vec::from_iter((0..self.shares.len() as u32).filter(|id| habit(id) > 0.0));
        used.sort_by(|a, b| habit(b).total_cmp(&habit(a)));
        used.truncate(self.slots.len());
        used
    }

    /// The slower average of each expert, as a little-endian F32.
    pub fn habits(&self) -> Vec<u8> {
        self.shares.iter().flat_map(|[_, habit]| habit.to_le_bytes()).collect()
    }

    pub fn recall(&mut self, habits: &[u8]) {
        self.shares
            .iter_mut()
            .zip(habits.as_chunks().0)
            .for_each(|(own, habit)| own[1] = f32::from_le_bytes(*habit));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_that_uses_everything_leaves_the_favourites_their_slots() {
        let mut expert_cache = ExpertCache::new(100, 10);
        let uses = |expert_cache: &mut ExpertCache, choices: &[u32], rows| {
            expert_cache.note(choices, rows);
            for &expert in choices {
                expert_cache.slot_of(expert).unwrap_or_else(|| expert_cache.admit(expert, &[]));
            }
        };
        (0..800).for_each(|row| uses(&mut expert_cache, &[row % 8], 1));
        uses(&mut expert_cache, &Vec::from_iter(0..100), 100);
        assert!((0..8).all(|expert| expert_cache.slot_of(expert).is_some()));

        let mut next_run = ExpertCache::new(100, 8);
        next_run.recall(&expert_cache.habits());
        assert!(next_run.favourites().len() == 8 && next_run.favourites().iter().all(|&expert| expert < 8));
    }
}
