//! Device placement. Layers are split among the devices in proportion to their budgets (pipeline parallelism).
//!
//! Routed experts stay on their layer's device if they fit. Otherwise the rest are offloaded to the CPU if it has room,
//! and else they are streamed from disk through an expert cache. An expert pool is one layer's routed experts.

use minke_graph::{Home, Placement};

use super::{DeviceBudget, FULL_CONTEXT, MIN_DEFAULT_CONTEXT, MemoryPlan, Plan, Planner};
use crate::{Error, Result, Settings};

/// When not all experts fit, a longer context takes at most one part in so many of the spare memory.
const CONTEXT_SHARE: u64 = 4;
/// When not all experts fit, the prefix cache gets one part in so many of what the context leaves, and experts the
/// rest.
const SNAPSHOT_SHARE: u64 = 8;

/// Where routed experts are to be kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExpertLocation {
    /// In the fastest place that has room.
    #[default]
    Anywhere,
    /// On the devices that run their layers.
    OnDevice,
    /// Offloaded to the CPU, which computes them.
    OnHost,
    /// In the model's files, from which they are streamed into an expert cache.
    OnDisk,
}

/// The user's choices about placement. The planner decides the rest.
#[derive(Clone, Debug, Default)]
pub struct PlacementPreferences {
    /// Where experts are kept.
    pub experts: ExpertLocation,
    /// With experts on the CPU or on disk: the bytes of experts that the devices hold, all together.
    pub expert_bytes: Option<u64>,
    /// The first layer of each device after the first. If empty, the planner balances the layers.
    pub cuts: Vec<usize>,
}

impl Planner<'_> {
    /// Returns the settings with a placement filled in. If none fits, it is the one that comes closest.
    pub fn place(&self, settings: &Settings, preferences: &PlacementPreferences) -> Result<Settings> {
        let cuts = if preferences.cuts.is_empty() { self.balanced_cuts() } else { preferences.cuts.clone() };
        let resident =
            Settings { placement: Placement { cuts, ..settings.placement.clone() }, ..settings.clone() };
        match (preferences.experts, preferences.expert_bytes) {
            _ if self.resources.pools().is_empty() => Ok(resident),
            (ExpertLocation::OnDevice, _) => Ok(resident),
            (ExpertLocation::OnHost, bytes) => {
                Ok(self.hosted(&resident, |_| bytes.unwrap_or(0) / self.devices.len() as u64))
            }
            (_, Some(bytes)) => self.with_slots_of(&resident, bytes),
            (ExpertLocation::OnDisk, None) => self.streamed(&resident),
            (ExpertLocation::Anywhere, None) => {
                let resident_plan = self.plan(&resident)?;
                if resident_plan.fits() {
                    return Ok(resident);
                }
                if let Some(hosted) = self.partly_hosted(&resident)? {
                    return Ok(hosted);
                }
                let streamed = self.streamed(&resident)?;
                Ok(if self.plan(&streamed)?.total() < resident_plan.total() { streamed } else { resident })
            }
        }
    }

    /// Splits the layers so that the highest ratio of weights to budget is lowest, by dynamic programming. Returns the
    /// first layer of each device after the first. Each device gets at least one layer.
    fn balanced_cuts(&self) -> Vec<usize> {
        let layers = self.resources.layer_bytes();
        let load = |first: usize, end: usize, device: &DeviceBudget| {
            layers[first..end].iter().sum::<u64>() as f64 / device.budget.max(1) as f64
        };
        // `best[n]` is the lowest peak load with which the devices so far can hold the first n layers, and the cuts
        // that give it.
        let mut best =
            Vec::from_iter((0..=layers.len()).map(|end| (load(0, end, &self.devices[0]), Vec::new())));
        for (index, device) in self.devices.iter().enumerate().skip(1) {
            let up_to = |end: usize| {
                let ways = (index..end).map(|cut| (f64::max(best[cut].0, load(cut, end, device)), cut));
                let found = ways.min_by(|a, b| a.0.total_cmp(&b.0));
                found
                    .map_or((f64::MAX, Vec::new()), |(load, cut)| (load, [&best[cut].1[..], &[cut]].concat()))
            };
            best = (0..=layers.len()).map(up_to).collect();
        }
        best.swap_remove(layers.len()).1
    }

    /// Places each expert pool where `home` says. It is called with the pool's index and the device of the pool's
    /// layer.
    fn with_homes(&self, settings: &Settings, mut home: impl FnMut(usize, usize) -> Home) -> Settings {
        let placed = self.placed(settings);
        let homes = (0..placed.pools().len()).map(|pool| home(pool, placed.device_of_pool(pool))).collect();
        Settings { placement: Placement { homes, ..settings.placement.clone() }, ..settings.clone() }
    }

    /// Streams all experts. Each expert pool gets the expert slots that one token needs, and `more(device)` further
    /// ones.
    fn with_slots(&self, settings: &Settings, more: impl Fn(usize) -> u64) -> Settings {
        self.with_homes(settings, |pool, device| {
            let pool = self.resources.pools()[pool];
            Home::Slots((pool.k as u64 + more(device)).min(pool.experts.gate.count as u64) as usize)
        })
    }

    /// Streams all experts through expert caches of `bytes` in all, with equally many further slots for each expert
    /// pool.
    fn with_slots_of(&self, settings: &Settings, bytes: u64) -> Result<Settings> {
        let mut needed_bytes = 0;
        let mut bytes_per_slot = 0;
        for (index, pool) in self.resources.pools().iter().enumerate() {
            let expert_bytes = self.resources.expert_bytes(index);
            needed_bytes += pool.k as u64 * expert_bytes;
            bytes_per_slot += expert_bytes;
        }
        let more = bytes.checked_sub(needed_bytes).ok_or(Error::ExpertCacheTooSmall { needed_bytes })?
            / bytes_per_slot;
        Ok(self.with_slots(settings, |_| more))
    }

    /// Streams all experts, with as many expert slots as each device's spare memory holds.
    fn streamed(&self, settings: &Settings) -> Result<Settings> {
        let (lean, spare) = self.divide_spare_memory(self.with_slots(settings, |_| 0))?;
        let placed = self.placed(&lean);
        Ok(self.with_slots(&lean, |device| {
            spare[device] / placed.slots_on(device).map(|(pool, _)| placed.expert_bytes(pool)).sum::<u64>()
        }))
    }

    /// Each device keeps its first expert pools, up to `bytes(device)`. The others are offloaded to the CPU.
    fn hosted(&self, settings: &Settings, bytes: impl Fn(usize) -> u64) -> Settings {
        let mut kept = vec![0; self.devices.len()];
        self.with_homes(settings, |pool, device| {
            kept[device] += self.resources.pool_bytes(pool);
            if kept[device] <= bytes(device) { Home::Device } else { Home::Host }
        })
    }

    /// Offloads as few expert pools to the CPU as will do. `None` if that does not fit, or the CPU has too little free
    /// memory.
    fn partly_hosted(&self, settings: &Settings) -> Result<Option<Settings>> {
        let Some(host) = self.host else { return Ok(None) };
        let (lean, spare) = self.divide_spare_memory(self.hosted(settings, |_| 0))?;
        // Experts that stay on a device need scratch memory there, which `lean`, with all of them offloaded, does not
        // count.
        let scratch = self.plan(&Settings { placement: settings.placement.clone(), ..lean.clone() })?;
        let hosted = self.hosted(&lean, |device| spare[device].saturating_sub(scratch.0[device].scratch));
        let plan = self.plan(&hosted)?;
        let is_free = plan.0[self.devices.len()..].iter().all(|part| part.total() <= host.free);
        Ok((plan.fits() && is_free).then_some(hosted))
    }

    /// Fixes the context length and the prefix cache's size for `lean`, a placement with the fewest experts on the
    /// devices. Returns those settings, and the bytes that each device has left for experts.
    fn divide_spare_memory(&self, mut lean: Settings) -> Result<(Settings, Vec<u64>)> {
        let spare = |plan: &Plan| {
            let left = |(part, device): (&MemoryPlan, &DeviceBudget)| {
                let usable = if device.is_explicit { device.budget } else { device.budget.min(device.free) };
                usable.saturating_sub(part.total() + part.snapshots + part.headroom)
            };
            Vec::from_iter(plan.0.iter().zip(self.devices).map(left))
        };
        let least = lean.context.unwrap_or(MIN_DEFAULT_CONTEXT);
        let shortest = self.longest(&lean, least, |_| false)?;
        if !shortest.0[..self.devices.len()].iter().all(MemoryPlan::fits) {
            return Ok((lean, vec![0; self.devices.len()]));
        }
        let mut plan = self.longest(&lean, least, |plan| {
            let mut parts = plan.0.iter().zip(&shortest.0).zip(spare(&shortest));
            plan.context() <= FULL_CONTEXT
                && parts.all(|((part, shortest_part), spare)| {
                    part.is_bindable && part.total() - shortest_part.total() <= spare / CONTEXT_SHARE
                })
        })?;
        plan.0[0].snapshots =
            (spare(&plan)[0] / SNAPSHOT_SHARE).clamp(plan.0[0].snapshots, lean.snapshot_bytes);
        lean.context = Some(plan.context());
        lean.snapshot_bytes = plan.0[0].snapshots;
        Ok((lean, spare(&plan)))
    }
}
