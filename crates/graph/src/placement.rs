//! Which device has which layers, and where routed experts are kept.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ops::Mlp;
use crate::{Constant, ExpertStreamer, Resources, Result};

/// An expert pool: one layer's routed experts, which are placed together.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    /// The experts' weights.
    pub experts: Mlp,
    /// Experts that each row is routed to.
    pub k: usize,
    /// With hash routing, each token's experts, `[vocabulary, k]`.
    pub table: Option<Constant>,
}

/// Where an expert pool is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    /// Resident on its layer's device.
    #[default]
    Device,
    /// Streamed from its file, through an expert cache with this many slots on the layer's device.
    Slots(usize),
    /// Offloaded to the host: one more device, which comes after those that have layers.
    Host,
}

/// Creates the [`ExpertStreamer`] of each backend that streams experts.
pub trait StreamerFactory: Debug + Send + Sync {
    /// A streamer for the expert pools that have slots on `device`.
    fn open(&self, resources: &Resources, device: usize) -> Result<Box<dyn ExpertStreamer>>;
}

/// How a model is spread over devices. By default, it is all on one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    /// The first layer of each device after device 0, ascending.
    pub cuts: Vec<usize>,
    /// The home of each expert pool. If empty, all are resident.
    pub homes: Vec<Home>,
    /// Needed if any expert pool is streamed.
    #[serde(skip)]
    pub streamer_factory: Option<Arc<dyn StreamerFactory>>,
}

impl Placement {
    /// Splits the model by layers, with all experts resident.
    pub fn cut_at(cuts: &[usize]) -> Self {
        Self { cuts: cuts.to_vec(), ..Self::default() }
    }

    /// The number of devices that it needs.
    pub fn devices(&self) -> usize {
        self.host() + usize::from(self.homes.contains(&Home::Host))
    }

    /// The index of the device for [`Home::Host`], which is also the number of devices that have layers.
    pub fn host(&self) -> usize {
        self.cuts.len() + 1
    }

    /// A layer's device.
    pub fn device_of(&self, layer: usize) -> usize {
        self.cuts.partition_point(|&first| first <= layer)
    }

    /// Where an expert pool is kept.
    pub fn home(&self, pool: usize) -> Home {
        self.homes.get(pool).copied().unwrap_or_default()
    }

    /// Whether every expert is with its layer.
    pub fn is_resident(&self) -> bool {
        self.homes.iter().all(|&home| home == Home::Device)
    }

    /// Whether any experts are streamed from their files while the model runs.
    pub fn streams(&self) -> bool {
        self.homes.iter().any(|home| matches!(home, Home::Slots(_)))
    }

    /// The devices that can work at once, each on another micro-batch. A host with offloaded experts serves all devices, so with
    /// one there is nothing to gain.
    pub fn pipelined_devices(&self) -> usize {
        if self.devices() == self.host() { self.host() } else { 1 }
    }

    /// For pipeline parallelism: the prefill chunks that a step should have, to keep every device busy for most of it.
    pub fn pipeline_depth(&self) -> usize {
        match self.pipelined_devices() {
            1 => 1,
            devices => 2 * devices,
        }
    }

    pub(crate) fn devices_of(&self, layers: &RangeInclusive<usize>) -> RangeInclusive<usize> {
        self.device_of(*layers.start())..=self.device_of(*layers.end())
    }
}
