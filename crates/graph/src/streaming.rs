//! Expert streaming: how a backend gets routed experts that are kept in their files. They arrive in *waves*, each a
//! small batch that the backend runs while later ones are read.

use minke_formats::Tensor;

use crate::{Counters, Result, Stage, Step};

/// The most experts that arrive in a wave.
pub const WAVE: usize = 8;
/// The most experts that are in memory outside the expert slots: four waves that are being read, one that is being
/// handed over, two on their way to a device, and the spare buffers of one.
pub const STAGED: usize = 8 * WAVE;

/// Manages the expert cache: decides which expert lies in which slot, and reads those that are missing. Only
/// [`next_wave`](Self::next_wave) blocks.
pub trait ExpertStreamer: Send {
    /// Called when a stage starts. The step's tokens already tell which experts its hash-routed layers will need.
    fn start(&mut self, stage: &Stage, step: &Step);

    /// Starts to fetch the experts that an op's rows chose, `[rows, k]`.
    fn begin(&mut self, pool: usize, choices: &[u32]);

    /// Starts to fetch the experts that earlier runs used most, as many as there are slots.
    fn begin_warm(&mut self, pool: usize);

    /// Called with the experts that a later op's rows are likely to choose.
    fn prefetch(&mut self, pool: usize, choices: &[u32]);

    /// The next experts of the fetch in progress, each given once; empty when all have been given. Experts that are
    /// already in slots come first. A wave may reuse the slots of earlier waves.
    fn next_wave(&mut self) -> Result<Vec<ExpertSlot>>;

    /// Totals of expert cache lookups, misses and bytes read.
    fn counters(&self) -> Counters;
}

/// An expert and its slot.
#[derive(Debug)]
pub struct ExpertSlot {
    /// The expert's id in its layer.
    pub expert: u32,
    /// The slot's index among those of the expert pool.
    pub slot: usize,
    /// The gate, up and down weights to put in the slot; `None` if it already has them.
    pub arrival: Option<[Tensor; 3]>,
}
