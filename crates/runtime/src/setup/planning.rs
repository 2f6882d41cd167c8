//! Chooses the devices that a model runs on, and has the engine's planner place it there.

use minke_engine::{ExpertLocation, PlacementPreferences, Plan, Planner, Settings};
use minke_graph::Resources;
use minke_models::Model;

use super::devices::{self, Device, Loading};
use super::error::{Shortfall, UserChoices};
use super::{Drafting, Raise, Setup, SetupError, WithDrafter, placement};
use crate::{Experts, Options, Result};

/// The open devices that plans are made for.
pub(super) struct Machine<'a> {
    options: &'a Options,
    /// The devices that share the layers.
    devices: Vec<Device>,
    /// The CPU, if it may take experts beside a GPU.
    host: Option<Device>,
    settings: Settings,
}

impl<'a> Machine<'a> {
    /// `largest` is the model with the drafter that it may get, whose kernels are checked too.
    pub fn open(
        model: &Model,
        resources: &Resources,
        largest: Loading,
        options: &'a Options,
        adjust: impl FnOnce(&mut Settings),
    ) -> Result<Self> {
        let devices = devices::open_all(options, largest)?;
        let mut machine = Self { options, devices, host: None, settings: options.settings() };
        adjust(&mut machine.settings);
        placement::check(options, model, &machine.devices)?;

        let are_discrete = machine.devices.iter().all(|device| device.is_discrete() && !device.is_remote());
        let may_add_gpus = options.device.is_none()
            && options.experts != Experts::Cpu
            && options.expert_cache.is_none()
            && !options.lab.needs_one_device();
        if are_discrete && may_add_gpus && !machine.resident_plan(model, resources)?.fits() {
            machine.devices.extend(
                devices::open_further_gpus(options, largest).into_iter().take(model.info().layers - 1),
            );
            // Unless they make room for everything, a small GPU would only hold the large one back.
            if !machine.resident_plan(model, resources)?.fits() {
                machine.devices.truncate(1);
            }
        }
        machine.host = (are_discrete || options.experts == Experts::Cpu).then(|| Device::host(options));
        // With unified memory, what the GPU holds is not there for the CPU.
        if let Some(host) = machine.host.as_mut().filter(|host| host.memory == machine.devices[0].memory) {
            let experts: u64 = (0..resources.pools().len()).map(|pool| resources.pool_bytes(pool)).sum();
            let on_gpu = resources.bytes_on(0)[0] - experts + options.expert_cache.unwrap_or(0).min(experts);
            host.budget.bytes = host.budget.bytes.saturating_sub(on_gpu);
        }
        Ok(machine)
    }

    fn with_planner<T>(
        &self,
        model: &Model,
        resources: &Resources,
        plan: impl FnOnce(&Planner) -> minke_engine::Result<T>,
    ) -> Result<T> {
        let devices = &Vec::from_iter(self.devices.iter().map(Device::planner_budget));
        Ok(plan(&Planner {
            model,
            resources,
            devices,
            host: self.host.as_ref().map(Device::planner_budget),
        })?)
    }

    /// The plan with every expert on its layer's device.
    fn resident_plan(&self, model: &Model, resources: &Resources) -> Result<Plan> {
        let preferences =
            PlacementPreferences { experts: ExpertLocation::OnDevice, ..self.options.placement() };
        self.with_planner(model, resources, |planner| {
            planner.plan(&planner.place(&self.settings, &preferences)?)
        })
    }

    /// Whether a drafter fits beside all experts. Experts that had to make way for it would cost more than it gains.
    pub fn has_room(&self, with: &WithDrafter, model: &Model, resources: &Resources) -> Result<bool> {
        let plain = self.resident_plan(model, resources)?;
        let drafting = self.resident_plan(&with.model, &with.resources)?;
        let mut parts = self.devices.iter().zip(&drafting.0);
        let is_free =
            parts.all(|(device, part)| device.budget.is_explicit() || device.budget.short_of(part).is_none());
        Ok(drafting.matches_context_of(&plain) && is_free)
    }

    pub fn plan(mut self, model: &Model, resources: &Resources, drafting: Drafting) -> Result<Setup> {
        let preferences = self.options.placement();
        let mut settings =
            self.with_planner(model, resources, |planner| planner.place(&self.settings, &preferences))?;
        if self.options.chunk == 0 {
            let max_chunk = self.options.max_chunk;
            settings = self
                .with_planner(model, resources, |planner| planner.with_larger_chunk(settings, max_chunk))?;
        }
        let plan = self.with_planner(model, resources, |planner| planner.plan(&settings))?;
        let refusal = self.refusal(model, resources, &settings, &plan)?;
        let experts_had_to_leave =
            preferences.experts == ExpertLocation::Anywhere && !settings.placement.is_resident();
        let raise_for_experts =
            if experts_had_to_leave { self.raise_for_experts(model, resources)? } else { None };

        self.devices.extend(self.host);
        self.devices.truncate(plan.0.len());
        settings.context = Some(plan.context());
        settings.snapshot_bytes = plan.0[0].snapshots;
        Ok(Setup {
            devices: self.devices,
            plan,
            refusal,
            settings,
            drafting,
            raise_for_experts,
            disk: self.options.disk(),
            folder: None,
            key: None,
        })
    }

    fn refusal(
        &self,
        model: &Model,
        resources: &Resources,
        settings: &Settings,
        plan: &Plan,
    ) -> Result<Option<SetupError>> {
        let Some(index) = plan.0.iter().position(|part| !part.fits()) else { return Ok(None) };
        let device =
            self.devices.iter().chain(&self.host).nth(index).expect("each part of a plan has a device");
        let choices = UserChoices {
            expert_cache: self.options.expert_cache.is_some(),
            split_at: !self.options.split_at.is_empty(),
            experts: self.options.experts != Experts::Auto && model.info().experts.is_some(),
            drafter: model.drafter().is_some(),
        };
        self.with_planner(model, resources, |planner| {
            Ok(Some(SetupError::DoesNotFit(Box::new(Shortfall {
                budget: device.budget,
                plan: plan.0[index],
                preferred: planner.preferred(settings)?.0[index],
                lesser: planner.lesser(settings).map(|plan| plan.0[index]),
                device: (plan.0.len() > 1).then(|| device.backend.info().name.clone()),
                choices,
            }))))
        })
    }

    fn raise_for_experts(&self, model: &Model, resources: &Resources) -> Result<Option<Raise>> {
        let [only] = &self.devices[..] else { return Ok(None) };
        let preferred = self.with_planner(model, resources, |planner| planner.preferred(&self.settings))?;
        let least = self.resident_plan(model, resources)?;
        Ok(only.budget.raise_for([&preferred.0[0], &least.0[0]]).filter(|_| !least.fits()))
    }
}
