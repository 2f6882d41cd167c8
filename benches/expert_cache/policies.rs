//! Eviction policies behind one trait: minke's, and two to compare it with.

use std::collections::VecDeque;

use minke_stream::ExpertCache;

use crate::trace::Step;

pub trait Policy {
    fn has(&self, expert: u32) -> bool;
    /// Called with each step, before its missing experts are admitted.
    fn record(&mut self, time: usize, step: &Step);
    /// Gives an expert a slot that is not among the `taken` ones.
    fn admit(&mut self, expert: u32, taken: &[usize]) -> usize;
}

impl Policy for ExpertCache {
    fn has(&self, expert: u32) -> bool {
        self.slot_of(expert).is_some()
    }

    fn record(&mut self, _: usize, step: &Step) {
        self.record_routing(&step.choices, step.rows);
    }

    fn admit(&mut self, expert: u32, taken: &[usize]) -> usize {
        self.admit(expert, taken)
    }
}

/// Puts an expert into an empty slot, or else into that of the resident with the lowest priority.
fn replace(
    slots: &mut [Option<u32>],
    expert: u32,
    taken: &[usize],
    priority: impl Fn(usize) -> usize,
) -> usize {
    let free = (0..slots.len()).filter(|slot| !taken.contains(slot));
    let slot = free.min_by_key(|&slot| slots[slot].map(|resident| priority(resident as usize)));
    let slot = slot.expect("a wave fits the slots");
    slots[slot] = Some(expert);
    slot
}

/// Evicts the least recently used expert.
pub struct Lru {
    slots: Vec<Option<u32>>,
    last_use: Vec<usize>,
}

impl Lru {
    pub fn new(experts: usize, slots: usize) -> Self {
        Self { slots: vec![None; slots], last_use: vec![0; experts] }
    }
}

impl Policy for Lru {
    fn has(&self, expert: u32) -> bool {
        self.slots.contains(&Some(expert))
    }

    fn record(&mut self, time: usize, step: &Step) {
        for &expert in &step.choices {
            self.last_use[expert as usize] = time;
        }
    }

    fn admit(&mut self, expert: u32, taken: &[usize]) -> usize {
        replace(&mut self.slots, expert, taken, |resident| self.last_use[resident])
    }
}

/// Knows the future, and evicts the expert whose next use is farthest away.
pub struct Belady {
    slots: Vec<Option<u32>>,
    /// For each expert, the times of the steps that are yet to use it.
    uses: Vec<VecDeque<usize>>,
}

impl Belady {
    pub fn new(steps: &[Step], experts: usize, slots: usize) -> Self {
        let mut uses = vec![VecDeque::new(); experts];
        for (time, step) in steps.iter().enumerate() {
            for expert in step.experts() {
                uses[expert as usize].push_back(time);
            }
        }
        Self { slots: vec![None; slots], uses }
    }
}

impl Policy for Belady {
    fn has(&self, expert: u32) -> bool {
        self.slots.contains(&Some(expert))
    }

    fn record(&mut self, _: usize, step: &Step) {
        for expert in step.experts() {
            self.uses[expert as usize].pop_front();
        }
    }

    fn admit(&mut self, expert: u32, taken: &[usize]) -> usize {
        let nearness = |resident: usize| self.uses[resident].front().map_or(0, |next| usize::MAX - next);
        replace(&mut self.slots, expert, taken, nearness)
    }
}
