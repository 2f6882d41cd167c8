//! What a model will take, from the real sizes, before any weight is read.

mod placing;
mod plan;

use minke_graph::{Resources, Rows, STAGED, SlotEnvelope};
use minke_models::Model;

pub use self::placing::{ExpertLocation, PlacementPreferences};
pub use self::plan::{MemoryPlan, Plan};
use crate::limits::{Limits, PAGE_TOKENS};
use crate::runner::programs::{self, GraphKind};
use crate::runner::vision;
use crate::{Result, Settings};

/// The most that is left for what no plan counts: the program, its tokenizer, pipelines and the driver.
const MAX_HEADROOM: u64 = 4_000_000_000;
/// Below this, a context is too short to be chosen unasked.
const MIN_DEFAULT_CONTEXT: usize = 4096;
/// What agents need. A longer context is chosen only from memory that is free.
const FULL_CONTEXT: usize = 1 << 17;
/// What one turn of a conversation leaves.
const MIN_SNAPSHOTS: u64 = 4;
/// Tried in turn, for a model that barely fits.
const SMALL_CHUNKS: [usize; 2] = [128, 32];

/// What one device offers.
#[derive(Clone, Copy, Debug)]
pub struct DeviceBudget {
    /// Bytes that may be spent, headroom included.
    pub budget: u64,
    /// Bytes that other processes leave.
    pub free: u64,
    /// Whether the user has set the budget. Experts then fill it, whatever is free.
    pub is_explicit: bool,
    /// The most bytes that it holds in one block.
    pub block_bytes: u64,
    /// And in the pages of one cache.
    pub pool_bytes: u64,
}

/// Makes plans for one model.
pub struct Planner<'a> {
    /// The model.
    pub model: &'a Model,
    /// What it declared.
    pub resources: &'a Resources,
    /// The devices that share its layers.
    pub devices: &'a [DeviceBudget],
    /// The CPU, if it may take experts.
    pub host: Option<DeviceBudget>,
}

impl Planner<'_> {
    /// The plan for these settings, which may not fit. Without a context in them, it has the longest that does.
    pub fn plan(&self, settings: &Settings) -> Result<Plan> {
        let mut plan = self.longest(settings, settings.context.unwrap_or(MIN_DEFAULT_CONTEXT), Plan::fits)?;
        let (first, DeviceBudget { budget, free, .. }) = (&mut plan.0[0], self.devices[0]);
        let spare = budget.min(free).saturating_sub(first.total() + first.headroom);
        first.snapshots = spare.clamp(first.snapshots, settings.snapshot_bytes);
        Ok(plan)
    }

    /// The plan that is worth raising the budget for.
    pub fn preferred(&self, settings: &Settings) -> Result<Plan> {
        self.longest(settings, settings.context.unwrap_or(FULL_CONTEXT), Plan::fits)
    }

    /// A plan that fits with a shorter context or a smaller chunk, if there is one.
    pub fn lesser(&self, settings: &Settings) -> Option<Plan> {
        let chunks = std::iter::once(settings.chunk)
            .chain(SMALL_CHUNKS.into_iter().filter(|&chunk| chunk < settings.chunk));
        let plans = chunks
            .flat_map(|chunk| self.longest(&Settings { chunk, ..settings.clone() }, PAGE_TOKENS, Plan::fits));
        // The largest chunk that leaves a useful context, or else the most context.
        plans.filter(Plan::fits).min_by_key(|plan| MIN_DEFAULT_CONTEXT.saturating_sub(plan.context()))
    }

    fn placed(&self, settings: &Settings) -> Resources {
        self.resources.clone().placed(settings.placement.clone())
    }

    /// With the longest context that `suits`, from `least` up to that of the settings.
    fn longest(&self, settings: &Settings, least: usize, suits: impl Fn(&Plan) -> bool) -> Result<Plan> {
        let resources = &self.placed(settings);
        let devices =
            Vec::from_iter(self.devices.iter().chain(&self.host).take(settings.placement.devices()));
        let block_bytes =
            devices.iter().map(|device_budget| device_budget.block_bytes).fold(u64::MAX, u64::min);
        let limits = Limits::new(settings, self.model, resources, block_bytes)?;
        let scratches = self.scratches(&limits, resources);
        let fixed =
            Vec::from_iter((0..).zip(&devices).map(|(device, device_budget)| {
                self.fixed(settings, &limits, resources, device, device_budget)
            }));
        let with = |context: usize| {
            let capacity = limits.with_context(context).capacity(settings);
            let on = |(device, device_budget): (usize, &&DeviceBudget)| MemoryPlan {
                scratch: scratches[scratches.partition_point(|(depth, _)| *depth < context)].1[device],
                cache: resources.caches_on(device).map(|cache| cache.bytes(&capacity)).sum(),
                context,
                chunk: limits.chunk.min(context),
                binds: resources.caches_on(device).all(|cache| {
                    cache.bytes(&capacity)
                        <= cache.span().map_or(device_budget.pool_bytes, |_| device_budget.block_bytes)
                }),
                ..fixed[device]
            };
            Plan(devices.iter().enumerate().map(on).collect())
        };
        let is_free = |(part, device_budget): (&MemoryPlan, &&DeviceBudget)| {
            part.total() + part.headroom <= device_budget.free
        };
        let suits = |plan: Plan| {
            suits(&plan) && (plan.context() <= FULL_CONTEXT || plan.0.iter().zip(&devices).all(is_free))
        };
        let contexts: Vec<_> = (least..limits.context).step_by(PAGE_TOKENS).chain([limits.context]).collect();
        Ok(with(contexts[contexts.partition_point(|&context| suits(with(context))).saturating_sub(1)]))
    }

    /// What does not depend on the context.
    fn fixed(
        &self,
        settings: &Settings,
        limits: &Limits,
        resources: &Resources,
        device: usize,
        device_budget: &DeviceBudget,
    ) -> MemoryPlan {
        let capacity = limits.capacity(settings);
        let tail = resources.caches().map(|cache| {
            (cache.span().unwrap_or(cache.unit_rows(&capacity)) * cache.row_bytes(&capacity)) as u64
        });
        let staged = resources.slots_on(device).map(|(pool, _)| STAGED as u64 * resources.expert_bytes(pool));
        let ([matrices, slots, constants], is_first) = (resources.bytes_on(device), device == 0);
        MemoryPlan {
            snapshots: if is_first {
                settings.snapshot_bytes.min(MIN_SNAPSHOTS * tail.sum::<u64>())
            } else {
                0
            },
            budget: device_budget.budget,
            headroom: (device_budget.budget / 20).min(MAX_HEADROOM),
            weights: matrices + constants,
            experts: slots + staged.max().unwrap_or(0),
            vision: self
                .model
                .vision_encoder()
                .filter(|_| is_first)
                .map_or(0, |vision_encoder| vision::bytes(vision_encoder, settings)),
            scratch: 0,
            cache: 0,
            context: 0,
            chunk: limits.chunk,
            binds: true,
        }
    }

    /// For each depth, each device's scratch bytes for a context of that length.
    fn scratches(&self, limits: &Limits, resources: &Resources) -> Vec<(usize, Vec<u64>)> {
        let mut devices = vec![(SlotEnvelope::default(), 0); resources.placement().devices()];
        let grow = |kind @ (pass, bucket): GraphKind| {
            let parameters =
                bucket.rows(Rows::All) * (self.model.info().hidden + resources.turns(0, None).count());
            for stage in programs::graph(kind, self.model, resources).stages {
                let (slots, transfers) = &mut devices[stage.device];
                slots.cover(&stage);
                // A step's parameters and inputs are staged, and its results are read back through a buffer.
                let results: u64 = stage
                    .outputs
                    .iter()
                    .chain(&stage.inputs)
                    .map(|value| bucket.rows(value.rows) as u64 * value.stride as u64)
                    .sum();
                *transfers = u64::max(*transfers, 2 * (parameters as u64).next_power_of_two() + results);
            }
            let bytes = devices.iter().map(|(slots, transfers)| slot_bytes(slots) + 4 * transfers);
            pass.is_none().then(|| (bucket.depth, bytes.collect()))
        };
        limits.largest_kinds(self.model).filter_map(grow).collect()
    }
}

/// Counted in 64 bits, since a device may hold more than a browser's host can address.
pub(crate) fn slot_bytes(slots: &SlotEnvelope) -> u64 {
    slots.words().iter().map(|&words| 4 * words as u64).sum()
}
