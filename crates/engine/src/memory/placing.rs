//! Where a model goes. Layers are shared out by the devices' budgets. Experts stay with them if they fit, go to the CPU if it
//! has room for the rest, and else stay on disk.

use minke_graph::{Home, Placement};

use super::{DeviceBudget, FULL_CONTEXT, MIN_DEFAULT_CONTEXT, MemoryPlan, Plan, Planner};
use crate::{Error, Result, Settings};

/// Where experts have to go without, they get what is to spare but for these shares of it.
const CONTEXT_SHARE: u64 = 4;
const SNAPSHOT_SHARE: u64 = 8;

/// Where routed experts are to be kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExpertLocation {
    /// In the fastest place that has room.
    #[default]
    Anywhere,
    /// With their layers.
    OnDevice,
    /// On the CPU.
    OnHost,
    /// In their files.
    OnDisk,
}

/// What the user has decided.
#[derive(Clone, Debug, Default)]
pub struct PlacementPreferences {
    /// Where experts are kept.
    pub experts: ExpertLocation,
    /// For those on the host or on disk, the bytes that the devices hold of them.
    pub expert_bytes: Option<u64>,
    /// The first layer of each device after the first, or none.
    pub cuts: Vec<usize>,
}

impl Planner<'_> {
    /// The settings with a placement. If none fits, it is the one that comes closest.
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
                let plain = self.plan(&resident)?;
                if plain.fits() {
                    return Ok(resident);
                }
                if let Some(hosted) = self.partly_hosted(&resident)? {
                    return Ok(hosted);
                }
                let streamed = self.streamed(&resident)?;
                Ok(if self.plan(&streamed)?.total() < plain.total() { streamed } else { resident })
            }
        }
    }

    /// The cuts that leave the fullest device the emptiest. Each gets a layer at least.
    fn balanced_cuts(&self) -> Vec<usize> {
        let layers = self.resources.layer_bytes();
        let load = |first: usize, end: usize, device_budget: &DeviceBudget| {
            layers[first..end].iter().sum::<u64>() as f64 / device_budget.budget.max(1) as f64
        };
        // For each number of layers, the best that the devices so far can do with them.
        let mut best =
            Vec::from_iter((0..=layers.len()).map(|end| (load(0, end, &self.devices[0]), Vec::new())));
        for (device, device_budget) in self.devices.iter().enumerate().skip(1) {
            let up_to = |end: usize| {
                let ways =
                    (device..end).map(|cut| (f64::max(best[cut].0, load(cut, end, device_budget)), cut));
                let found = ways.min_by(|a, b| a.0.total_cmp(&b.0));
                found
                    .map_or((f64::MAX, Vec::new()), |(load, cut)| (load, [&best[cut].1[..], &[cut]].concat()))
            };
            best = (0..=layers.len()).map(up_to).collect();
        }
        best.swap_remove(layers.len()).1
    }

    /// `home` is given each pool, and the device of its layer.
    fn with_homes(&self, settings: &Settings, mut home: impl FnMut(usize, usize) -> Home) -> Settings {
        let placed = self.placed(settings);
        let homes = (0..placed.pools().len()).map(|pool| home(pool, placed.device_of_pool(pool))).collect();
        Settings { placement: Placement { homes, ..settings.placement.clone() }, ..settings.clone() }
    }

    /// Every pool gets the slots of one token, and so many more on each device.
    fn with_slots(&self, settings: &Settings, more: impl Fn(usize) -> u64) -> Settings {
        self.with_homes(settings, |pool, device| {
            let own = self.resources.pools()[pool];
            Home::Slots((own.k as u64 + more(device)).min(own.experts.gate.count as u64) as usize)
        })
    }

    fn with_slots_of(&self, settings: &Settings, bytes: u64) -> Result<Settings> {
        let pools = || {
            self.resources
                .pools()
                .iter()
                .enumerate()
                .map(|(pool, own)| (own.k as u64, self.resources.expert_bytes(pool)))
        };
        let (least, each): (u64, u64) =
            (pools().map(|(k, bytes)| k * bytes).sum(), pools().map(|(_, bytes)| bytes).sum());
        let more = bytes.checked_sub(least).ok_or(Error::ExpertCacheTooSmall { needed_bytes: least })? / each;
        Ok(self.with_slots(settings, |_| more))
    }

    fn streamed(&self, settings: &Settings) -> Result<Settings> {
        let (lean, spare) = self.share_out(self.with_slots(settings, |_| 0))?;
        let placed = self.placed(&lean);
        Ok(self.with_slots(&lean, |device| {
            spare[device] / placed.slots_on(device).map(|(pool, _)| placed.expert_bytes(pool)).sum::<u64>()
        }))
    }

    /// Each device keeps its first pools, up to so many bytes.
    fn hosted(&self, settings: &Settings, bytes: impl Fn(usize) -> u64) -> Settings {
        let mut kept = vec![0; self.devices.len()];
        self.with_homes(settings, |pool, device| {
            kept[device] += self.resources.pool_bytes(pool);
            if kept[device] <= bytes(device) { Home::Device } else { Home::Host }
        })
    }

    /// With as few pools on the host as will do, if it has that much free.
    fn partly_hosted(&self, settings: &Settings) -> Result<Option<Settings>> {
        let Some(host) = self.host else { return Ok(None) };
        let (lean, spare) = self.share_out(self.hosted(settings, |_| 0))?;
        // The experts that come back need scratch memory of their own.
        let scratch = self.plan(&Settings { placement: settings.placement.clone(), ..lean.clone() })?;
        let hosted = self.hosted(&lean, |device| spare[device].saturating_sub(scratch.0[device].scratch));
        let plan = self.plan(&hosted)?;
        let is_free = plan.0[self.devices.len()..].iter().all(|part| part.total() <= host.free);
        Ok((plan.fits() && is_free).then_some(hosted))
    }

    /// Settles the context and the checkpoints for a placement with the fewest experts, and gives what each device has left.
    fn share_out(&self, mut lean: Settings) -> Result<(Settings, Vec<u64>)> {
        let spare = |plan: &Plan| {
            let left = |(part, device_budget): (&MemoryPlan, &DeviceBudget)| {
                let usable = if device_budget.is_explicit {
                    device_budget.budget
                } else {
                    device_budget.budget.min(device_budget.free)
                };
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
                && parts.all(|((own, short), spare)| {
                    own.binds && own.total() - short.total() <= spare / CONTEXT_SHARE
                })
        })?;
        plan.0[0].snapshots =
            (spare(&plan)[0] / SNAPSHOT_SHARE).clamp(plan.0[0].snapshots, lean.snapshot_bytes);
        (lean.context, lean.snapshot_bytes) = (Some(plan.context()), plan.0[0].snapshots);
        Ok((lean, spare(&plan)))
    }
}
