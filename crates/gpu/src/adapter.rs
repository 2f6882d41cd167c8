use minke_graph::{DeviceKind, Error, Result};
use minke_wgsl::Need;
use wgpu::CooperativeScalarType::{F16, F32};

use crate::{Abilities, Options, Shaders, native};

/// A GPU, or a driver that imitates one, not yet opened.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub(crate) raw: wgpu::Adapter,
}

/// For an adapter of a custom wgpu backend.
impl From<wgpu::Adapter> for Adapter {
    fn from(raw: wgpu::Adapter) -> Self {
        Self { raw }
    }
}

/// Every adapter, the best first: discrete, integrated, then software.
pub async fn adapters() -> Vec<Adapter> {
    native::prepare();
    let mut found = offered(wgpu::Backends::PRIMARY - wgpu::Backends::DX12).await;
    // Direct3D would list each card a second time, and tell nothing of its memory. It is here only for WARP.
    if cfg!(windows) && found.is_empty() {
        found = offered(wgpu::Backends::DX12).await;
        found.retain(|adapter| adapter.get_info().device_type == wgpu::DeviceType::Cpu);
    }
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => 0,
        wgpu::DeviceType::IntegratedGpu => 1,
        wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => 2,
        wgpu::DeviceType::Cpu => 3,
    });
    found.into_iter().map(|raw| Adapter { raw }).collect()
}

async fn offered(backends: wgpu::Backends) -> Vec<wgpu::Adapter> {
    // The default flags validate indirect calls, which minke never makes, and cap buffers at 4 GiB for it.
    let flags = wgpu::InstanceFlags::empty();
    let descriptor = wgpu::InstanceDescriptor {
        backends,
        flags,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    wgpu::Instance::new(descriptor).enumerate_adapters(backends).await
}

impl Adapter {
    /// The best adapter, or the one that `wanted` names: its place in [`adapters`], or part of its name.
    pub async fn find(wanted: Option<&str>) -> Result<Self> {
        let all = adapters().await;
        let best = all.first().ok_or(Error::NoAdapter)?;
        let Some(wanted) = wanted else { return Ok(best.clone()) };
        let found = match wanted.parse::<usize>() {
            Ok(index) if index < all.len() || wanted.len() == 1 => all.get(index),
            _ => all.iter().find(|adapter| adapter.name().to_lowercase().contains(&wanted.to_lowercase())),
        };
        found.cloned().ok_or_else(|| {
            let names: Vec<_> =
                all.iter().enumerate().map(|(i, adapter)| format!("{i} for {}", adapter.name())).collect();
            Error::UnknownAdapter { wanted: wanted.to_owned(), found: names.join(", ") }
        })
    }

    /// The device's name and its API.
    pub fn name(&self) -> String {
        let info = self.raw.get_info();
        // A browser may keep the name to itself.
        format!("{} on {:?}", if info.name.is_empty() { "the GPU" } else { &info.name }, info.backend)
    }

    /// The driver's name and version.
    pub fn driver(&self) -> String {
        let info = self.raw.get_info();
        // Metal names none. Its compiler comes with the system.
        let system = (info.backend == wgpu::Backend::Metal).then(|| {
            let versions =
                std::fs::read_to_string("/System/Library/CoreServices/SystemVersion.plist").ok()?;
            Some(format!(
                "macOS {}",
                versions.split_once("ProductBuildVersion")?.1.split_once("<string>")?.1.split_once('<')?.0
            ))
        });
        format!("{} {} {}", info.driver, info.driver_info, system.flatten().unwrap_or_default())
            .trim()
            .to_owned()
    }

    /// Hardware or software.
    pub fn kind(&self) -> DeviceKind {
        match self.raw.get_info().device_type {
            wgpu::DeviceType::Cpu => DeviceKind::Software,
            _ => DeviceKind::Hardware,
        }
    }

    /// Whether it is a card with memory of its own.
    pub fn is_discrete(&self) -> bool {
        self.raw.get_info().device_type == wgpu::DeviceType::DiscreteGpu
    }

    /// The optional features that it has for kernels.
    pub fn features(&self) -> Vec<Need> {
        let info = self.raw.get_info();
        // wgpu's own SPIR-V for these kernels would leave workgroup memory unordered.
        let can_compile = info.backend != wgpu::Backend::Vulkan || self.takes_spirv();
        let has = |side| can_compile && info.subgroup_max_size <= 64 && self.lists_matrices(side, F16);
        // Lavapipe's matrices have been seen to crash unless its subgroups have 8 lanes.
        let may_crash = self.kind() == DeviceKind::Software && info.subgroup_max_size != 8;
        let has_shape = |need| match need {
            Need::Matrices => has(8) && !may_crash,
            Need::Matrices16 => has(16),
            _ => true,
        };
        Need::ALL
            .into_iter()
            .filter(|&need| self.raw.features().contains(feature(need)) && has_shape(need))
            .collect()
    }

    /// Whether it multiplies square cooperative matrices of these operands into F32.
    fn lists_matrices(&self, side: u32, operands: wgpu::CooperativeScalarType) -> bool {
        self.raw.cooperative_matrix_properties().iter().any(|shape| {
            [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
                && shape.ab_type == operands
                && shape.cr_type == F32
        })
    }

    /// Whether its kernels can be passed through as SPIR-V. Otherwise wgpu translates them.
    pub(crate) fn takes_spirv(&self) -> bool {
        self.raw.features().contains(wgpu::Features::PASSTHROUGH_SHADERS)
            && native::takes_spirv_1_6(&self.raw)
    }

    /// Its limits and features, for people.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let (limits, info, features) = (self.raw.limits(), self.raw.get_info(), self.raw.features());
        let timestamps = [
            (wgpu::Features::TIMESTAMP_QUERY_INSIDE_PASSES, "within passes"),
            (wgpu::Features::TIMESTAMP_QUERY, "per pass"),
        ];
        let timestamps = timestamps.into_iter().find(|&(feature, _)| features.contains(feature));
        vec![
            ("binding_bytes", self.abilities().binding_bytes().to_string()),
            ("storage_buffers", limits.max_storage_buffers_per_shader_stage.to_string()),
            ("workgroup_bytes", limits.max_compute_workgroup_storage_size.to_string()),
            ("workgroup_threads", limits.max_compute_invocations_per_workgroup.to_string()),
            ("subgroup_width", format!("{} to {}", info.subgroup_min_size, info.subgroup_max_size)),
            ("features", format!("{:?}", self.features()).to_lowercase().replace(['[', ']'], "")),
            ("timestamps", timestamps.map_or("none", |(_, how)| how).to_owned()),
        ]
    }

    /// Its choice among variants.
    pub fn shaders(&self, options: &Options) -> Shaders {
        let mut abilities = self.abilities();
        if options.default_limits {
            abilities.limits = wgpu::Limits::default();
            abilities.has.clear();
        }
        Shaders::new(options, abilities)
    }

    /// Its limits and features.
    pub fn abilities(&self) -> Abilities {
        let info = self.raw.get_info();
        let apple = info.backend == wgpu::Backend::Metal && info.name.contains("Apple");
        Abilities {
            limits: self.raw.limits(),
            software: self.kind() == DeviceKind::Software,
            has: self.features(),
            // Metal lists 4 to 64 for every device, but Apple's GPUs always have 32.
            steady_subgroups: apple || info.subgroup_min_size == info.subgroup_max_size,
            broad_subgroups: !apple && info.subgroup_max_size > 32,
            f32_matrices: self.lists_matrices(8, F32),
            // Firefox compiles for Metal through naga too.
            fenced_barriers: matches!(info.backend, wgpu::Backend::Metal | wgpu::Backend::BrowserWebGpu),
        }
    }
}

pub(crate) fn feature(need: Need) -> wgpu::Features {
    match need {
        Need::Subgroups => wgpu::Features::SUBGROUP,
        Need::F16 => wgpu::Features::SHADER_F16,
        Need::Matrices | Need::Matrices16 => wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX,
    }
}
