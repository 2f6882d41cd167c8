//! From options to open backends and a memory plan, and from there to a loaded engine.

use std::sync::Arc;

use minke_disk::{Folder, Notice};
use minke_engine::{Engine, Keep, Plan, Planner, Reuse, Settings, WeightsKey, Wishes};
use minke_formats::Checkpoint;
use minke_graph::Resources;
use minke_models::Model;
use minke_stream::Streamer;

use crate::drafter::{Chosen, Drafting};
use crate::opening::{self, Loading, Opened};
use crate::{Draft, Error, Experts, Options, Result, placed};

/// Everything is decided, and no weight has been read.
pub(crate) struct Setup {
    /// One for each part of the plan.
    pub devices: Vec<Opened>,
    pub plan: Plan,
    /// Why the plan does not fit, if it does not.
    pub refusal: Option<String>,
    pub settings: Settings,
    /// What drafts, and where experts are if not with their layers, in words.
    pub drafts: Option<String>,
    pub experts: Option<String>,
    disk: Option<minke_disk::Config>,
    /// The cache on disk, and the model's key in it if prefixes are cached, once [`open_cache`](Self::open_cache) has run.
    pub folder: Option<Arc<Folder>>,
    pub key: Option<WeightsKey>,
}

/// What plans are made for.
struct Site<'a> {
    options: &'a Options,
    devices: Vec<Opened>,
    host: Option<Opened>,
    settings: Settings,
}

impl Setup {
    /// For a model as it is. `adjust` changes the engine's settings from those for one answer at a time.
    pub fn new(
        model: &Model,
        resources: &Resources,
        options: &Options,
        adjust: impl FnOnce(&mut Settings),
    ) -> Result<Self> {
        Site::open(model, resources, (model, resources), options, adjust)?.settle(model, resources)
    }

    /// The same, but the model first gets the drafter that the options choose.
    pub fn drafting(
        model: &mut Model,
        resources: &mut Resources,
        checkpoint: &Checkpoint,
        options: &Options,
        adjust: impl FnOnce(&mut Settings),
    ) -> Result<Self> {
        let chosen = Drafting::choose(model, resources, checkpoint, &options.draft)?;
        let loading = match &chosen {
            Chosen::Found(drafting) => (&drafting.model, &drafting.resources),
            _ => (&*model, &*resources),
        };
        let site = Site::open(model, resources, loading, options, adjust)?;
        let drafts = match chosen {
            Chosen::Nothing => "by lookup".to_owned(),
            Chosen::Unusable(error) => {
                format!("by lookup, since the model's drafter cannot be used: {error}")
            }
            Chosen::Found(own)
                if options.draft == Draft::Auto && !site.has_room(&own, model, resources)? =>
            {
                format!("by lookup, since there is no room for {}", own.description)
            }
            Chosen::Found(own) => {
                (*model, *resources) = (own.model, own.resources);
                format!("by {}", own.description)
            }
        };
        let mut setup = site.settle(model, resources)?;
        if let Some(refusal) = setup.refusal.as_mut().filter(|_| model.drafter().is_some()) {
            *refusal += ", or pass --draft lookup";
        }
        Ok(Self { drafts: (options.draft != Draft::Off).then_some(drafts), ..setup })
    }

    pub fn check(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), |refusal| Err(Error(refusal.into())))
    }

    /// Opens the cache on disk, if there is one and it is not open yet. `progress` hears of each batch of the weights' bytes that
    /// must be hashed for that.
    pub fn open_cache(
        &mut self,
        model: &Model,
        resources: &Resources,
        progress: &dyn Fn(u64),
        notify: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<()> {
        self.check()?;
        let Some(config) = self.disk.take() else { return Ok(()) };
        let folder = self.folder.insert(Folder::open(config, notify));
        if self.settings.reuse != Reuse::Off {
            self.key = Some(folder.weights_key(model.identity(resources), model.files(), progress)?);
        }
        Ok(())
    }

    /// `progress` hears of each batch of the weights' bytes.
    pub fn load(mut self, model: Model, resources: Resources, progress: &dyn Fn(u64)) -> Result<Engine> {
        self.check()?;
        let identity =
            self.devices.iter().any(|own| own.models.is_some()).then(|| model.identity(&resources));
        let lacks_it =
            |own: &&Opened| own.models.as_ref().zip(identity).is_some_and(|(all, own)| !all.contains(&own));
        if let Some(other) = self.devices.iter().find(lacks_it) {
            let name = &other.backend.info().name;
            return Err(Error(
                format!("{name} has another model or drafter; give every rank the same files").into(),
            ));
        }
        self.settings.placement.supplier = Some(streamer(self.folder.clone()));
        let backends = self.devices.into_iter().map(|own| own.backend).collect();
        let mut engine =
            pollster::block_on(Engine::new(model, resources, backends, &self.settings, progress))?;
        if let Some((folder, key)) = self.folder.zip(self.key) {
            engine.attach(folder, key);
        }
        Ok(engine)
    }
}

pub(crate) fn streamer(folder: Option<Arc<Folder>>) -> Arc<Streamer> {
    Arc::new(folder.map(|folder| Streamer::remembering(folder)).unwrap_or_default())
}

impl<'a> Site<'a> {
    fn open(
        model: &Model,
        resources: &Resources,
        loading: Loading,
        options: &'a Options,
        adjust: impl FnOnce(&mut Settings),
    ) -> Result<Self> {
        let mut site = Self {
            options,
            devices: opening::open_all(options, loading)?,
            host: None,
            settings: options.settings(),
        };
        adjust(&mut site.settings);
        placed::check(options, model, &site.devices)?;

        let are_cards = site.devices.iter().all(|own| own.is_card() && own.models.is_none());
        let may_grow =
            options.device.is_none() && options.experts != Experts::Cpu && options.expert_cache.is_none();
        let is_plain = options.lab.shaders.is_none() && options.lab.probe.is_none();
        if are_cards && may_grow && is_plain && !site.resident(model, resources)?.fits() {
            site.devices
                .extend(opening::further_cards(options, loading).into_iter().take(model.info().layers - 1));
            // Unless they make room for everything, a small card would only hold the large one back.
            if !site.resident(model, resources)?.fits() {
                site.devices.truncate(1);
            }
        }
        site.host = (are_cards || options.experts == Experts::Cpu).then(Opened::host);
        if let Some(host) = site.host.as_mut().filter(|host| host.memory == site.devices[0].memory) {
            let experts: u64 = (0..resources.pools().len()).map(|pool| resources.pool_bytes(pool)).sum();
            let others = resources.bytes_on(0)[0] - experts + options.expert_cache.unwrap_or(0).min(experts);
            host.budget.bytes = host.budget.bytes.saturating_sub(others);
        }
        Ok(site)
    }

    fn planning<T>(
        &self,
        model: &Model,
        resources: &Resources,
        plan: impl FnOnce(&Planner) -> minke_engine::Result<T>,
    ) -> Result<T> {
        let rooms = &Vec::from_iter(self.devices.iter().map(Opened::room));
        Ok(plan(&Planner { model, resources, rooms, host: self.host.as_ref().map(Opened::room) })?)
    }

    /// With every expert on its layer's device.
    fn resident(&self, model: &Model, resources: &Resources) -> Result<Plan> {
        let wishes = Wishes { experts: Keep::OnDevice, ..self.options.wishes() };
        self.planning(model, resources, |planner| planner.plan(&planner.place(&self.settings, &wishes)?))
    }

    /// Experts that had to make way for a drafter would cost more than it gains.
    fn has_room(&self, with: &Drafting, model: &Model, resources: &Resources) -> Result<bool> {
        let (plain, with) = (self.resident(model, resources)?, self.resident(&with.model, &with.resources)?);
        let mut parts = self.devices.iter().zip(&with.0);
        Ok(with.rivals(&plain)
            && parts.all(|(own, part)| own.budget.is_asked() || own.budget.warning(part).is_none()))
    }

    fn settle(mut self, model: &Model, resources: &Resources) -> Result<Setup> {
        let mut settings =
            self.planning(model, resources, |planner| planner.place(&self.settings, &self.options.wishes()))?;
        let plan = self.planning(model, resources, |planner| planner.plan(&settings))?;
        let refusal = plan.0.iter().position(|part| !part.fits()).map(|device| {
            let (own, part) = (
                self.devices.iter().chain(&self.host).nth(device).expect("a part has a device"),
                &plan.0[device],
            );
            self.planning(model, resources, |planner| {
                let lesser = planner.lesser(&settings).map(|plan| plan.0[device]);
                let mut refusal = own.budget.refusal(part, &planner.wished(&settings)?.0[device], lesser);
                if plan.0.len() > 1 {
                    refusal = format!("on {}, {refusal}", own.backend.info().name);
                }
                Ok(refusal + &placed::ways_out(self.options, model))
            })
        });
        let (refusal, mut experts) = (refusal.transpose()?, placed::experts(&settings.placement, resources));
        if let (Some(experts), [only], Keep::Anywhere) =
            (&mut experts, &self.devices[..], self.options.wishes().experts)
        {
            let wished = self.planning(model, resources, |planner| planner.wished(&self.settings))?;
            let least = self.resident(model, resources)?;
            let raise = only.budget.raise([&wished.0[0], &least.0[0]]).filter(|_| !least.fits());
            experts.extend(raise.map(|raise| format!("; to hold them all, {raise}")));
        }
        self.devices.extend(self.host);
        self.devices.truncate(plan.0.len());
        (settings.context, settings.checkpoint_bytes) = (Some(plan.context()), plan.0[0].checkpoints);
        Ok(Setup {
            devices: self.devices,
            plan,
            refusal,
            settings,
            drafts: None,
            experts,
            disk: self.options.disk(),
            folder: None,
            key: None,
        })
    }
}
