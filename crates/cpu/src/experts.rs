//! Groups an op's rows by expert, and holds the expert slots for expert streaming.

use std::collections::{BTreeMap, HashMap};

use minke_formats::Tensor;
use minke_graph::ops::{Experts, Mlp};
use minke_graph::{ExpertSlot, ExpertStreamer, Resources, Result};

use crate::frame::Frame;

/// An expert, with the rows that are routed to it.
pub(crate) struct Expert<'a> {
    /// Gate, up and down.
    pub weights: [&'a Tensor; 3],
    pub mlp: Mlp,
    /// For each such row, in ascending order: its index, and the part of its result that this expert writes.
    pub places: Vec<(usize, usize)>,
}

impl<'a> Frame<'a> {
    /// Every expert that an op needs, when all are resident: the chosen ones, then any shared one.
    pub fn experts(&self, op: &Experts) -> Vec<Expert<'a>> {
        let routed =
            self.places(op).into_iter().map(|(id, places)| self.expert(op.routed, id as usize, places));
        routed.chain(self.shared(op)).collect()
    }

    fn places(&self, op: &Experts) -> BTreeMap<u32, Vec<(usize, usize)>> {
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for row in 0..self.step.rows.len() {
            for (part, &id) in self.ids(op.choices, row).iter().enumerate() {
                places.entry(id).or_default().push((row, part));
            }
        }
        places
    }

    fn shared(&self, op: &Experts) -> Option<Expert<'a>> {
        let places = (0..self.step.rows.len()).map(|row| (row, op.choices.width));
        op.shared.map(|shared| self.expert(shared, 0, places.collect()))
    }

    fn expert(&self, mlp: Mlp, index: usize, places: Vec<(usize, usize)>) -> Expert<'a> {
        Expert { weights: mlp.matrices().map(|matrix| self.tensor(matrix, index)), mlp, places }
    }
}

/// The expert slots of streamed expert pools. An expert stays in the memory that it was read into.
pub(crate) struct ExpertSlots {
    pub streamer: Box<dyn ExpertStreamer>,
    /// Gate, up and down, by expert pool and slot.
    held: HashMap<(usize, usize), [Tensor; 3]>,
    pub bytes: u64,
}

impl ExpertSlots {
    /// Fills the slots with the most used experts. `None` if the device streams no experts.
    pub fn new(resources: &Resources, device: usize, progress: &dyn Fn(u64)) -> Result<Option<Self>> {
        let Some(streamer) = resources.supply(device)? else { return Ok(None) };
        let mut slots = Self { streamer, held: HashMap::new(), bytes: 0 };
        for (pool, count) in resources.slots_on(device) {
            slots.streamer.begin_warm(pool);
            while !slots.next_wave(pool)?.is_empty() {}
            progress(count as u64 * resources.expert_bytes(pool));
        }
        Ok(Some(slots))
    }

    fn next_wave(&mut self, pool: usize) -> Result<Vec<ExpertSlot>> {
        let mut wave = self.streamer.next_wave()?;
        for (slot, expert) in wave.iter_mut().filter_map(|entry| Some((entry.slot, entry.arrival.take()?))) {
            let bytes: u64 = expert.iter().map(Tensor::size).sum();
            self.bytes += self.held.insert((pool, slot), expert).map_or(bytes, |_| 0);
        }
        Ok(wave)
    }

    /// Runs any shared expert while the first reads are under way, and then each wave of routed experts.
    pub fn stream(&mut self, op: &Experts, frame: &Frame, mut run: impl FnMut(&[Expert])) -> Result<()> {
        let fetch = op.fetch.expect("the op is streamed");
        let mut places = frame.places(op);
        let ids =
            |value| Vec::from_iter((0..frame.step.rows.len()).flat_map(|row| frame.ids(value, row)).copied());
        self.streamer.begin(fetch.pool, &ids(op.choices));
        if let Some((pool, choices)) = fetch.predicted {
            self.streamer.prefetch(pool, &ids(choices));
        }
        run(frame.shared(op).as_slice());
        while !places.is_empty() {
            let wave = self.next_wave(fetch.pool)?;
            run(&Vec::from_iter(wave.iter().map(|entry| Expert {
                weights: self.held[&(fetch.pool, entry.slot)].each_ref(),
                mlp: op.routed,
                places: places.remove(&entry.expert).expect("a wave has only chosen experts"),
            })));
        }
        Ok(())
    }
}
