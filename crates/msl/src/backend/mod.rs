//! As much of a wgpu backend as minke uses. It validates nothing: lavapipe runs the same host code under wgpu's validation.

/// Implements methods of wgpu's interfaces that minke never calls.
macro_rules! unsupported {
    ($($($keyword:ident)+ ($($parameters:tt)*) $(-> $result:ty)?;)*) => {$(
        $($keyword)+ ($($parameters)*) $(-> $result)? {
            panic!("the MSL backend has no `{}`", stringify!($($keyword)+))
        }
    )*};
}

mod buffer;
mod commands;
mod device;

use std::future::ready;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use minke_gpu::Abilities;
use wgpu::CooperativeScalarType::{F16, F32};
use wgpu::custom::{AdapterInterface, DispatchDevice, DispatchQueue, DispatchSurface, RequestDeviceFuture};

use self::device::{Device, lock};
use crate::runner::Runner;
use crate::{Clang, Matrices};

#[derive(Debug)]
pub(crate) struct Adapter {
    pub clang: Arc<Clang>,
    pub matrices: Matrices,
    pub barriers: Option<BarrierCounter>,
}

/// Counts the barriers that an adapter's kernels execute. It keeps the devices that it watches alive.
#[derive(Clone, Debug, Default)]
pub struct BarrierCounter(Arc<Mutex<Vec<Device>>>);

impl BarrierCounter {
    /// The most barriers that any one workgroup has passed, or `None` if no device is open and running.
    pub fn most_in_a_workgroup(&self) -> Option<u64> {
        lock(&self.0).iter().filter_map(|device| device.with_runner(Runner::most_barriers)).max()
    }
}

impl AdapterInterface for Adapter {
    fn request_device(&self, descriptor: &wgpu::DeviceDescriptor<'_>) -> Pin<Box<dyn RequestDeviceFuture>> {
        let device = Device::open(self.clang.clone(), descriptor.required_features);
        if let Some(BarrierCounter(devices)) = &self.barriers {
            lock(devices).push(device.clone());
        }
        Box::pin(ready(Ok((DispatchDevice::custom(device.clone()), DispatchQueue::custom(device)))))
    }

    fn features(&self) -> wgpu::Features {
        wgpu::Features::SUBGROUP
            | wgpu::Features::SHADER_F16
            | wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    }

    fn limits(&self) -> wgpu::Limits {
        Abilities::apple().limits().clone()
    }

    /// Metal lists subgroups of 4 to 64 for every device, and only Apple's are known to have 32.
    fn get_info(&self) -> wgpu::AdapterInfo {
        let vendor = if self.matrices == Matrices::SixteenInBroadSubgroups { "AMD" } else { "Apple" };
        wgpu::AdapterInfo {
            name: format!("{vendor} GPU stand-in"),
            subgroup_min_size: 4,
            subgroup_max_size: 64,
            ..wgpu::AdapterInfo::new(wgpu::DeviceType::IntegratedGpu, wgpu::Backend::Metal)
        }
    }

    fn cooperative_matrix_properties(&self) -> Vec<wgpu::CooperativeMatrixProperties> {
        let square = |side, ab_type| wgpu::CooperativeMatrixProperties {
            m_size: side,
            n_size: side,
            k_size: side,
            ab_type,
            cr_type: F32,
            saturating_accumulation: false,
        };
        match self.matrices {
            Matrices::Apple => vec![square(8, F16), square(8, F32)],
            Matrices::Sixteen | Matrices::SixteenInBroadSubgroups => vec![square(16, F16)],
        }
    }

    unsupported! {
        fn is_surface_supported(&self, _: &DispatchSurface) -> bool;
        fn downlevel_capabilities(&self) -> wgpu::DownlevelCapabilities;
        fn get_texture_format_features(&self, _: wgpu::TextureFormat) -> wgpu::TextureFormatFeatures;
        fn get_presentation_timestamp(&self) -> wgpu::PresentationTimestamp;
        fn ray_tracing_invocation_reorder_mode(&self) -> wgpu::RayTracingInvocationReorderMode;
    }
}
