//! From options to an open backend and a memory plan, and from there to a loaded engine.

use std::io;
use std::path::PathBuf;

use minke_disk::Folder;
use minke_engine::{Engine, MemoryPlan, Planner, Settings};
use minke_gpu::Adapter;
use minke_graph::Resources;
use minke_models::Model;

use crate::budget::{Budget, Host};
use crate::opening::{self, Opened};
use crate::{Error, Options, Result};

/// Everything is decided, and no weight has been read.
pub(crate) struct Setup {
    pub backend: Box<dyn minke_graph::Backend>,
    pub gpu: Option<(Adapter, minke_gpu::Options)>,
    pub warnings: Vec<String>,
    pub budget: Budget,
    pub plan: MemoryPlan,
    /// Why the plan does not fit, if it does not.
    pub refusal: Option<String>,
    pub settings: Settings,
    /// The prefix cache's folder and its cap.
    disk: Option<(PathBuf, u64)>,
}

impl Setup {
    /// `adjust` changes the engine's settings from those for one answer at a time.
    pub fn new(
        model: &Model,
        resources: &Resources,
        options: &Options,
        adjust: impl FnOnce(&mut Settings),
    ) -> Result<Self> {
        let Opened { backend, gpu, warnings } = opening::open(options)?;
        let budget = Budget::new(options.memory, backend.info().memory, Host::measure());
        let planner = Planner {
            model,
            resources,
            budget: budget.bytes,
            free: budget.free.unwrap_or(u64::MAX),
            block_bytes: backend.info().max_block_bytes,
            pool_bytes: backend.info().max_pool_bytes,
        };
        let mut settings = options.settings();
        adjust(&mut settings);
        let plan = planner.plan(&settings)?;
        let refusal = match plan.fits() {
            true => None,
            false => Some(budget.refusal(&plan, &planner.wished(&settings)?, planner.lesser(&settings))),
        };
        (settings.context, settings.checkpoint_bytes) = (Some(plan.context), plan.checkpoints);
        let disk = options.cache_dir.clone().zip(Some(options.cache_disk).filter(|&cap| cap > 0));
        Ok(Self { backend, gpu, warnings, budget, plan, refusal, settings, disk })
    }

    pub fn check(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), |refusal| Err(Error(refusal.into())))
    }

    /// `progress` hears of each batch of the weights' bytes, and `complain` of the first failure to cache on disk.
    pub fn load(
        self,
        model: Model,
        resources: Resources,
        progress: &dyn Fn(u64),
        complain: fn(io::Error),
    ) -> Result<Engine> {
        self.check()?;
        let mut engine =
            pollster::block_on(Engine::new(model, resources, vec![self.backend], &self.settings, progress))?;
        if let Some((folder, cap)) = self.disk {
            engine.attach(Box::new(Folder::new(&folder, cap, complain)));
        }
        Ok(engine)
    }
}
