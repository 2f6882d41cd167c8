//! Finding GPUs, and reading their limits and features before they are opened.

use minke_graph::{DeviceKind, Error, Result};
use minke_wgsl::Need;
use wgpu::CooperativeScalarType::{F16, F32};

use crate::{Abilities, Options, Shaders, native};

/// A GPU, or a driver that imitates one, not yet opened.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub(crate) raw: wgpu::Adapter,
}

/// Wraps the adapter of a custom wgpu backend.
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
    /// The best adapter, or the one that `wanted` names, by its index in [`adapters`] or by part of its name.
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
        // A browser may hide the GPU's name.
        format!("{} on {:?}", if info.name.is_empty() { "the GPU" } else { &info.name }, info.backend)
    }

    /// The driver's name and version.
    pub fn driver(&self) -> String {
        let info = self.raw.get_info();
        // Metal reports no driver. Its shader compiler comes with macOS, so the system's build stands for it.
        let system = if info.backend == wgpu::Backend::Metal { macos_build() } else { None };
        format!("{} {} {}", info.driver, info.driver_info, system.unwrap_or_default()).trim().to_owned()
    }

    /// Whether it is a real GPU, or a driver that runs on the CPU.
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

    /// The optional features that kernels can use on this adapter.
    pub fn features(&self) -> Vec<Need> {
        let info = self.raw.get_info();
        // In wgpu's own SPIR-V for cooperative matrices, barriers do not order workgroup memory: see `spirv::coherence`.
        let can_compile = info.backend != wgpu::Backend::Vulkan || self.takes_spirv();
        let has_matrices =
            |side| can_compile && info.subgroup_max_size <= 64 && self.lists_matrices(side, F16);
        // Lavapipe's matrices have been seen to crash unless its subgroups have 8 lanes.
        let may_crash = self.kind() == DeviceKind::Software && info.subgroup_max_size != 8;
        let has_shape = |need| match need {
            Need::Matrices => has_matrices(8) && !may_crash,
            Need::Matrices16 => has_matrices(16),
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

    /// Its limits and features as names and values, for diagnostic reports.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let limits = self.raw.limits();
        let info = self.raw.get_info();
        let features = self.raw.features();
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

    /// The kernel variants that these options select on this adapter.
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
            fixed_subgroup_size: apple || info.subgroup_min_size == info.subgroup_max_size,
            broad_subgroups: !apple && info.subgroup_max_size > 32,
            f32_matrices: self.lists_matrices(8, F32),
            // Firefox compiles for Metal through naga too.
            fenced_barriers: matches!(info.backend, wgpu::Backend::Metal | wgpu::Backend::BrowserWebGpu),
        }
    }
}

fn macos_build() -> Option<String> {
    let versions = std::fs::read_to_string("/System/Library/CoreServices/SystemVersion.plist").ok()?;
    let (_, after_key) = versions.split_once("ProductBuildVersion")?;
    let (_, value) = after_key.split_once("<string>")?;
    let (build, _) = value.split_once('<')?;
    Some(format!("macOS {build}"))
}

/// The wgpu feature that provides what a variant needs.
pub(crate) fn feature(need: Need) -> wgpu::Features {
    match need {
        Need::Subgroups => wgpu::Features::SUBGROUP,
        Need::F16 => wgpu::Features::SHADER_F16,
        Need::Matrices | Need::Matrices16 => wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX,
    }
}
