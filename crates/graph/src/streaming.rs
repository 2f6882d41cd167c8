//! How a backend gets experts that are kept in their files.

use minke_formats::Tensor;

use crate::{Counters, Result, Stage, Step};

/// The most experts that arrive in a wave.
pub const WAVE: usize = 8;
/// The most experts that are in memory beside the slots: four waves that are being read, one in hand, two on their way to a
/// device, and the spare buffers of one.
pub const STAGED: usize = 8 * WAVE;

/// Decides which expert lies in which slot, and reads those that are missing. Only [`next_wave`](Self::next_wave) waits.
pub trait ExpertStreamer: Send {
    /// Hears that a stage starts, which tells what its hashed layers will choose.
    fn start(&mut self, stage: &Stage, step: &Step);

    /// Starts on the choices of all rows of an op, `[rows, k]`.
    fn begin(&mut self, pool: usize, choices: &[u32]);

    /// Starts on the experts that earlier runs used most, as many as there are slots.
    fn begin_warm(&mut self, pool: usize);

    /// Hears what a later op's rows are likely to choose.
    fn prefetch(&mut self, pool: usize, choices: &[u32]);

    /// Some more of the experts that were begun on, each of them once, and none when all have been given. Those that have slots
    /// come first. A wave may take the slots of the ones before it.
    fn next_wave(&mut self) -> Result<Vec<ExpertSlot>>;

    /// What it has done so far.
    fn counters(&self) -> Counters;
}

/// An expert and its slot.
#[derive(Debug)]
pub struct ExpertSlot {
    /// Its id.
    pub expert: u32,
    /// Among those of its pool.
    pub slot: usize,
    /// Its gate, up and down, unless the slot has them.
    pub arrival: Option<[Tensor; 3]>,
}
