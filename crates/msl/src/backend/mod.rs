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
use std::sync::Arc;

use minke_gpu::Abilities;
use wgpu::CooperativeScalarType::{F16, F32};
use wgpu::custom::{AdapterInterface, DispatchDevice, DispatchQueue, DispatchSurface, RequestDeviceFuture};

use self::device::Device;
use crate::{Clang, Matrices};

#[derive(Debug)]
pub(crate) struct Adapter {
    pub clang: Arc<Clang>,
    pub matrices: Matrices,
}

impl AdapterInterface for Adapter {
    fn request_device(&self, descriptor: &wgpu::DeviceDescriptor<'_>) -> Pin<Box<dyn RequestDeviceFuture>> {
        let device = Device::open(self.clang.clone(), descriptor.required_features);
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

    /// Metal lists subgroups of 4 to 64 for every device.
    fn get_info(&self) -> wgpu::AdapterInfo {
        wgpu::AdapterInfo {
            name: "Apple GPU stand-in".to_owned(),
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
            Matrices::Sixteen => vec![square(16, F16)],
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
