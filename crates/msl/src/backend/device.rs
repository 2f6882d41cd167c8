//! The device: pipelines, bind groups and errors.

use std::cell::RefCell;
use std::future::ready;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use wgpu::custom::*;

use super::buffer::Buffer;
use super::commands::Commands;
use crate::Clang;
use crate::runner::{Range, Runner};

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    /// The compiler's message, for the next error scope that this thread pops.
    static COMPILE_ERROR: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The device, which also serves as its queue.
#[derive(Clone)]
pub(super) struct Device(Arc<Shared>);

struct Shared {
    clang: Arc<Clang>,
    features: wgpu::Features,
    runner: Mutex<Runner>,
    on_loss: Mutex<Option<BoxDeviceLostCallback>>,
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").finish_non_exhaustive()
    }
}

impl Device {
    /// Panics if the runner cannot be built or started.
    pub fn open(clang: Arc<Clang>, features: wgpu::Features) -> Self {
        let program = clang.runner().unwrap_or_else(|error| panic!("the runner does not compile: {error}"));
        let runner = Runner::start(&program).expect("the runner starts").into();
        Self(Arc::new(Shared { clang, features, runner, on_loss: Mutex::default() }))
    }

    /// Makes a request of the runner. If the runner has ended, this returns `None` and the device is lost, with the
    /// sanitizer's report as the reason.
    pub fn with_runner<T>(&self, request: impl FnOnce(&mut Runner) -> io::Result<T>) -> Option<T> {
        let mut runner = lock(&self.0.runner);
        let outcome = request(&mut runner).ok();
        if let Some(on_loss) = lock(&self.0.on_loss).take_if(|_| outcome.is_none()) {
            on_loss(wgpu::DeviceLostReason::Unknown, runner.fault());
        }
        outcome
    }
}

/// The MSL, or why naga wrote none.
#[derive(Debug)]
struct Module(Result<String, String>);

/// Whether each binding is read-only, by its number.
#[derive(Debug)]
struct Layout(Vec<(u32, bool)>);

#[derive(Debug)]
pub(super) struct Pipeline {
    pub library: PathBuf,
}

/// A dispatch's buffers, in the order of Metal's buffer indices.
#[derive(Clone, Debug, Default)]
pub(super) struct BindGroup {
    /// Each range, and whether it is read-only.
    pub bindings: Vec<(Range, bool)>,
    pub buffers: Vec<Buffer>,
}

impl BindGroupLayoutInterface for Layout {}
impl PipelineLayoutInterface for Layout {}
impl BindGroupInterface for BindGroup {}

impl ShaderModuleInterface for Module {
    unsupported! {
        fn get_compilation_info(&self) -> Pin<Box<dyn ShaderCompilationInfoFuture>>;
    }
}

impl ComputePipelineInterface for Pipeline {
    unsupported! {
        fn get_bind_group_layout(&self, _: u32) -> DispatchBindGroupLayout;
        fn get_subgroup_size(&self) -> Option<u32>;
    }
}

#[allow(unsafe_code, reason = "wgpu declares some of the unsupported methods unsafe")]
impl DeviceInterface for Device {
    fn features(&self) -> wgpu::Features {
        self.0.features
    }

    fn create_shader_module(
        &self,
        descriptor: wgpu::ShaderModuleDescriptor<'_>,
        checks: wgpu::ShaderRuntimeChecks,
    ) -> DispatchShaderModule {
        let wgpu::ShaderSource::Wgsl(source) = descriptor.source else {
            panic!("the MSL backend takes only WGSL")
        };
        DispatchShaderModule::custom(Module(minke_lab::to_msl(&source, checks.bounds_checks)))
    }

    fn create_compute_pipeline(
        &self,
        descriptor: &wgpu::ComputePipelineDescriptor<'_>,
    ) -> DispatchComputePipeline {
        let Module(msl) = descriptor.module.as_custom().expect("the module is this backend's");
        let library =
            msl.clone().and_then(|msl| self.0.clang.kernel(descriptor.label.unwrap_or("kernel"), &msl));
        COMPILE_ERROR.set(library.clone().err());
        DispatchComputePipeline::custom(Pipeline { library: library.unwrap_or_default() })
    }

    fn push_error_scope(&self, _: wgpu::ErrorFilter) -> u32 {
        0
    }

    fn pop_error_scope(&self, _: u32) -> Pin<Box<dyn PopErrorScopeFuture>> {
        let error =
            |description: String| wgpu::Error::Internal { source: description.clone().into(), description };
        Box::pin(ready(COMPILE_ERROR.take().map(error)))
    }

    fn create_bind_group_layout(
        &self,
        descriptor: &wgpu::BindGroupLayoutDescriptor<'_>,
    ) -> DispatchBindGroupLayout {
        let writable = wgpu::BufferBindingType::Storage { read_only: false };
        let mut bindings = Vec::from_iter(descriptor.entries.iter().map(|entry| {
            (entry.binding, !matches!(entry.ty, wgpu::BindingType::Buffer { ty, .. } if ty == writable))
        }));
        bindings.sort();
        DispatchBindGroupLayout::custom(Layout(bindings))
    }

    fn create_pipeline_layout(&self, _: &wgpu::PipelineLayoutDescriptor<'_>) -> DispatchPipelineLayout {
        DispatchPipelineLayout::custom(Layout(Vec::new()))
    }

    fn create_bind_group(&self, descriptor: &wgpu::BindGroupDescriptor<'_>) -> DispatchBindGroup {
        let Layout(layout) = descriptor.layout.as_custom().expect("the layout is this backend's");
        let mut group = BindGroup::default();
        for &(number, is_read_only) in layout {
            let entry = descriptor.entries.iter().find(|entry| entry.binding == number);
            let Some(wgpu::BindingResource::Buffer(binding)) = entry.map(|entry| &entry.resource) else {
                panic!("binding {number} has no buffer");
            };
            let buffer: &Buffer = binding.buffer.as_custom().expect("the buffer is this backend's");
            group.bindings.push((buffer.range(binding.offset, binding.size.map(u64::from)), is_read_only));
            group.buffers.push(buffer.clone());
        }
        DispatchBindGroup::custom(group)
    }

    fn create_buffer(&self, descriptor: &wgpu::BufferDescriptor<'_>) -> DispatchBuffer {
        DispatchBuffer::custom(Buffer::new(self.clone(), descriptor))
    }

    fn create_command_encoder(&self, _: &wgpu::CommandEncoderDescriptor<'_>) -> DispatchCommandEncoder {
        DispatchCommandEncoder::custom(Commands::default())
    }

    fn set_device_lost_callback(&self, callback: BoxDeviceLostCallback) {
        *lock(&self.0.on_loss) = Some(callback);
    }

    /// The handler is never called: every error is either a compile error, or loses the device.
    fn on_uncaptured_error(&self, _: Arc<dyn wgpu::UncapturedErrorHandler>) {}

    fn poll(&self, _: wgpu::wgt::PollType<u64>) -> Result<wgpu::PollStatus, wgpu::PollError> {
        Ok(wgpu::PollStatus::QueueEmpty)
    }

    unsupported! {
        fn limits(&self) -> wgpu::Limits;
        fn is_surface_supported(&self, _: &DispatchSurface) -> bool;
        fn adapter_info(&self) -> wgpu::AdapterInfo;
        fn queue(&self) -> DispatchQueue;
        unsafe fn create_shader_module_passthrough(&self, _: &wgpu::ShaderModuleDescriptorPassthrough<'_>) -> DispatchShaderModule;
        fn create_render_pipeline(&self, _: &wgpu::RenderPipelineDescriptor<'_>) -> DispatchRenderPipeline;
        fn create_mesh_pipeline(&self, _: &wgpu::MeshPipelineDescriptor<'_>) -> DispatchRenderPipeline;
        fn create_ray_tracing_pipeline(&self, _: &wgpu::RayTracingPipelineDescriptor<'_>) -> DispatchRayTracingPipeline;
        unsafe fn create_pipeline_cache(&self, _: &wgpu::PipelineCacheDescriptor<'_>) -> DispatchPipelineCache;
        fn create_texture(&self, _: &wgpu::TextureDescriptor<'_>) -> DispatchTexture;
        fn create_external_texture(&self, _: &wgpu::ExternalTextureDescriptor<'_>, _: &[&wgpu::TextureView]) -> DispatchExternalTexture;
        fn create_blas(&self, _: &wgpu::CreateBlasDescriptor<'_>, _: wgpu::BlasGeometrySizeDescriptors) -> (Option<u64>, DispatchBlas);
        fn create_tlas(&self, _: &wgpu::CreateTlasDescriptor<'_>) -> DispatchTlas;
        fn create_sampler(&self, _: &wgpu::SamplerDescriptor<'_>) -> DispatchSampler;
        fn create_query_set(&self, _: &wgpu::QuerySetDescriptor<'_>) -> DispatchQuerySet;
        fn create_render_bundle_encoder(&self, _: &wgpu::RenderBundleEncoderDescriptor<'_>) -> DispatchRenderBundleEncoder;
        unsafe fn start_graphics_debugger_capture(&self);
        unsafe fn stop_graphics_debugger_capture(&self);
        fn get_internal_counters(&self) -> wgpu::InternalCounters;
        fn generate_allocator_report(&self) -> Option<wgpu::AllocatorReport>;
        fn destroy(&self);
    }
}
