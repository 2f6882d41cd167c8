use super::{FULL_CONTEXT, MAX_HEADROOM};

/// What a model takes on each of its devices. The first also has the vision tower and the checkpoints.
#[derive(Clone, Debug)]
pub struct Plan(pub Vec<MemoryPlan>);

impl Plan {
    /// Whether it fits every device.
    pub fn fits(&self) -> bool {
        self.0.iter().all(MemoryPlan::fits)
    }

    /// Tokens in a sequence.
    pub fn context(&self) -> usize {
        self.0[0].context
    }

    /// Over all devices, but for the checkpoints.
    pub fn total(&self) -> u64 {
        self.0.iter().map(MemoryPlan::total).sum()
    }

    /// Whether it fits, and has all of another plan's context that agents need.
    pub fn rivals(&self, other: &Self) -> bool {
        self.fits() && self.context() >= other.context().min(FULL_CONTEXT)
    }
}

/// How one device's budget is spent, in bytes and in order: weights, scratch, the cache, then the prefix cache.
#[derive(Clone, Copy, Debug)]
pub struct MemoryPlan {
    /// What may be spent.
    pub budget: u64,
    /// What is left unspent: 5% of the budget, and at most 4 GB.
    pub headroom: u64,
    /// Matrices as they are stored, and small tensors decoded. A drafter's are among them.
    pub weights: u64,
    /// Slots for streamed experts, and room for those that are on their way.
    pub experts: u64,
    /// The vision tower with all that it needs, which it takes at the first image.
    pub vision: u64,
    /// A step's values.
    pub scratch: u64,
    /// Pages and tails.
    pub cache: u64,
    /// The most that checkpoints will take. They get a little before the context does, and the rest after it.
    pub snapshots: u64,
    /// Tokens in a sequence.
    pub context: usize,
    /// Prompt rows in a step.
    pub chunk: usize,
    /// Whether the device can bind each layer's cache.
    pub binds: bool,
}

impl MemoryPlan {
    /// All but the checkpoints.
    pub fn total(&self) -> u64 {
        self.weights + self.experts + self.vision + self.scratch + self.cache
    }

    /// Whether that leaves the headroom, and can be bound.
    pub fn fits(&self) -> bool {
        self.binds && self.total() + self.snapshots + self.headroom <= self.budget
    }

    /// A budget that it would fit, with little to spare.
    pub fn least_budget(&self) -> u64 {
        let spent = self.total() + self.snapshots;
        spent + spent.div_ceil(19).min(MAX_HEADROOM)
    }
}
