use minke_graph::{DeviceKind, Error, Result};

/// A GPU, or a driver that imitates one, not yet opened.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub(crate) raw: wgpu::Adapter,
}

/// Every adapter, the best first: discrete, integrated, then software.
pub async fn adapters() -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // The default flags validate indirect calls, which minke never makes, and cap buffers at 4 GiB for it.
    descriptor.flags = wgpu::InstanceFlags::empty();
    let mut found = wgpu::Instance::new(descriptor).enumerate_adapters(wgpu::Backends::PRIMARY).await;
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => 0,
        wgpu::DeviceType::IntegratedGpu => 1,
        wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => 2,
        wgpu::DeviceType::Cpu => 3,
    });
    found.into_iter().map(|raw| Adapter { raw }).collect()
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
        format!("{} on {:?}", info.name, info.backend)
    }

    /// The driver's name and version.
    pub fn driver(&self) -> String {
        let info = self.raw.get_info();
        format!("{} {}", info.driver, info.driver_info).trim().to_owned()
    }

    /// Hardware or software.
    pub fn kind(&self) -> DeviceKind {
        match self.raw.get_info().device_type {
            wgpu::DeviceType::Cpu => DeviceKind::Software,
            _ => DeviceKind::Hardware,
        }
    }

    /// Whether it can run the variants that need subgroups.
    pub fn has_subgroups(&self) -> bool {
        self.raw.features().contains(wgpu::Features::SUBGROUP)
    }

    /// What lowering needs to know, with the adapter's own limits or WebGPU's defaults.
    pub(crate) fn abilities(&self, default_limits: bool) -> Abilities {
        let info = self.raw.get_info();
        let apple = info.backend == wgpu::Backend::Metal && info.name.contains("Apple");
        Abilities {
            limits: if default_limits { wgpu::Limits::default() } else { self.raw.limits() },
            software: self.kind() == DeviceKind::Software,
            subgroups: self.has_subgroups() && !default_limits,
            // Metal lists 4 to 64 for every device, but Apple's GPUs always have 32.
            steady_subgroups: apple || info.subgroup_min_size == info.subgroup_max_size,
        }
    }
}

/// What a device allows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Abilities {
    pub limits: wgpu::Limits,
    pub software: bool,
    pub subgroups: bool,
    /// Whether all pipelines get one subgroup width. If not, a sum's order could change with the number of rows.
    pub steady_subgroups: bool,
}

impl Abilities {
    /// The most bytes in a binding. Kernels hold byte offsets in 32 bits.
    pub fn binding_bytes(&self) -> u64 {
        self.limits.max_storage_buffer_binding_size.min(self.limits.max_buffer_size).min(u32::MAX.into())
            / 256
            * 256
    }
}
