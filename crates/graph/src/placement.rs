//! Which device has which layers, and where routed experts are kept.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ops::Mlp;
use crate::{Constant, ExpertStreamer, Resources, Result};

/// One layer's routed experts.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    /// Their matrices.
    pub experts: Mlp,
    /// How many a row chooses.
    pub k: usize,
    /// `[vocabulary, k]`, if a row's token alone decides.
    pub table: Option<Constant>,
}

/// Where a pool is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    /// With its layer.
    #[default]
    Device,
    /// In its file. The layer's device has room for so many of its experts.
    Slots(usize),
    /// On one more device, which comes after those that have layers.
    Host,
}

/// Gives a backend the experts for its slots.
pub trait StreamerFactory: Debug + Send + Sync {
    /// For the pools that have slots on a device.
    fn open(&self, resources: &Resources, device: usize) -> Result<Box<dyn ExpertStreamer>>;
}

/// Where a model lies. By default, all on one device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    /// The first layer of each device after device 0, ascending.
    pub cuts: Vec<usize>,
    /// For each pool, or for none.
    pub homes: Vec<Home>,
    /// Needed if any has slots.
    #[serde(skip)]
    pub streamer_factory: Option<Arc<dyn StreamerFactory>>,
}

impl Placement {
    /// By layers alone.
    pub fn cut_at(cuts: &[usize]) -> Self {
        Self { cuts: cuts.to_vec(), ..Self::default() }
    }

    /// The devices that it takes.
    pub fn devices(&self) -> usize {
        self.host() + usize::from(self.homes.contains(&Home::Host))
    }

    /// The device of [`Home::Host`], which is also the number of those that have layers.
    pub fn host(&self) -> usize {
        self.cuts.len() + 1
    }

    /// A layer's device.
    pub fn device_of(&self, layer: usize) -> usize {
        self.cuts.partition_point(|&first| first <= layer)
    }

    /// A pool's home.
    pub fn home(&self, pool: usize) -> Home {
        self.homes.get(pool).copied().unwrap_or_default()
    }

    /// Whether every expert is with its layer.
    pub fn is_resident(&self) -> bool {
        self.homes.iter().all(|&home| home == Home::Device)
    }

    /// Whether any are read while the model runs.
    pub fn streams(&self) -> bool {
        self.homes.iter().any(|home| matches!(home, Home::Slots(_)))
    }

    /// The chunks of a prompt that a step should have, to keep every device busy for most of it. A host serves all
    /// devices at once, so with one there is nothing to gain.
    pub fn pipeline_depth(&self) -> usize {
        if self.host() > 1 && self.devices() == self.host() { 2 * self.host() } else { 1 }
    }

    pub(crate) fn devices_of(&self, layers: &RangeInclusive<usize>) -> RangeInclusive<usize> {
        self.device_of(*layers.start())..=self.device_of(*layers.end())
    }
}
