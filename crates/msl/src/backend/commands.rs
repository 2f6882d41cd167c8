//! Recording commands, and the queue that sends them to the runner.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use wgpu::custom::*;

use super::buffer::Buffer;
use super::device::{BindGroup, Device, Pipeline, lock};
use crate::runner::Request;

/// A request, with the buffers that must live until it is sent.
type Command = (Request, Vec<Buffer>);

/// A command encoder, and the command buffer that it becomes.
#[derive(Clone, Debug, Default)]
pub(super) struct Commands(Arc<Mutex<Vec<Command>>>);

impl CommandBufferInterface for Commands {}

impl CommandEncoderInterface for Commands {
    fn copy_buffer_to_buffer(
        &self,
        source: &DispatchBuffer,
        source_offset: u64,
        target: &DispatchBuffer,
        target_offset: u64,
        size: Option<u64>,
    ) {
        let buffers = [source, target].map(|buffer| Buffer::of(buffer).clone());
        let source = buffers[0].range(source_offset, size);
        let target = buffers[1].range(target_offset, Some(source.size));
        lock(&self.0).push((Request::Copy { source, target }, buffers.into()));
    }

    fn begin_compute_pass(&self, _: &wgpu::ComputePassDescriptor<'_>) -> DispatchComputePass {
        DispatchComputePass::custom(Pass {
            commands: self.clone(),
            library: PathBuf::new(),
            bind_group: BindGroup::default(),
        })
    }

    fn finish(&mut self) -> DispatchCommandBuffer {
        DispatchCommandBuffer::custom(self.clone())
    }

    unsupported! {
        fn copy_buffer_to_texture(&self, _: wgpu::TexelCopyBufferInfo<'_>, _: wgpu::TexelCopyTextureInfo<'_>, _: wgpu::Extent3d);
        fn copy_texture_to_buffer(&self, _: wgpu::TexelCopyTextureInfo<'_>, _: wgpu::TexelCopyBufferInfo<'_>, _: wgpu::Extent3d);
        fn copy_texture_to_texture(&self, _: wgpu::TexelCopyTextureInfo<'_>, _: wgpu::TexelCopyTextureInfo<'_>, _: wgpu::Extent3d);
        fn begin_render_pass(&self, _: &wgpu::RenderPassDescriptor<'_>) -> DispatchRenderPass;
        fn begin_ray_tracing_pass(&self, _: &wgpu::RayTracingPassDescriptor<'_>) -> DispatchRayTracingPass;
        fn clear_texture(&self, _: &DispatchTexture, _: &wgpu::ImageSubresourceRange);
        fn clear_buffer(&self, _: &DispatchBuffer, _: u64, _: Option<u64>);
        fn insert_debug_marker(&self, _: &str);
        fn push_debug_group(&self, _: &str);
        fn pop_debug_group(&self);
        fn write_timestamp(&self, _: &DispatchQuerySet, _: u32);
        fn resolve_query_set(&self, _: &DispatchQuerySet, _: u32, _: u32, _: &DispatchBuffer, _: u64);
        fn mark_acceleration_structures_built(
            &self,
            _: &mut dyn Iterator<Item = &wgpu::Blas>,
            _: &mut dyn Iterator<Item = &wgpu::Tlas>
        );
        fn build_acceleration_structures(
            &self,
            _: &mut dyn Iterator<Item = &wgpu::BlasBuildEntry<'_>>,
            _: &mut dyn Iterator<Item = &wgpu::Tlas>
        );
        fn transition_resources(
            &mut self,
            _: &mut dyn Iterator<Item = wgpu::BufferTransition<&DispatchBuffer>>,
            _: &mut dyn Iterator<Item = wgpu::TextureTransition<&DispatchTexture>>
        );
    }
}

#[derive(Debug)]
struct Pass {
    commands: Commands,
    /// The shared library of the current pipeline's kernel.
    library: PathBuf,
    bind_group: BindGroup,
}

/// wgpu requires a pass to implement `Drop`. Dispatches go straight to the encoder, so there is nothing to end.
impl Drop for Pass {
    fn drop(&mut self) {}
}

impl ComputePassInterface for Pass {
    fn set_pipeline(&mut self, pipeline: &DispatchComputePipeline) {
        self.library =
            pipeline.as_custom::<Pipeline>().expect("the pipeline is this backend's").library.clone();
    }

    fn set_bind_group(&mut self, _: u32, bind_group: Option<&DispatchBindGroup>, _: &[wgpu::DynamicOffset]) {
        self.bind_group = bind_group.and_then(DispatchBindGroup::as_custom).cloned().unwrap_or_default();
    }

    fn dispatch_workgroups(&mut self, x: u32, y: u32, z: u32) {
        let BindGroup { bindings, buffers } = self.bind_group.clone();
        lock(&self.commands.0)
            .push((Request::Dispatch { library: self.library.clone(), grid: [x, y, z], bindings }, buffers));
    }

    unsupported! {
        fn set_immediates(&mut self, _: u32, _: &[u8]);
        fn insert_debug_marker(&mut self, _: &str);
        fn push_debug_group(&mut self, _: &str);
        fn pop_debug_group(&mut self);
        fn write_timestamp(&mut self, _: &DispatchQuerySet, _: u32);
        fn begin_pipeline_statistics_query(&mut self, _: &DispatchQuerySet, _: u32);
        fn end_pipeline_statistics_query(&mut self);
        fn dispatch_workgroups_indirect(&mut self, _: &DispatchBuffer, _: u64);
        fn transition_resources(
            &mut self,
            _: &mut dyn Iterator<Item = wgpu::BufferTransition<&DispatchBuffer>>,
            _: &mut dyn Iterator<Item = wgpu::TextureTransition<&DispatchTextureView>>
        );
    }
}

/// The runner does everything in the order in which it is sent, so nothing has to be waited for but a read.
impl QueueInterface for Device {
    fn write_buffer(&self, buffer: &DispatchBuffer, offset: u64, bytes: &[u8]) {
        Buffer::of(buffer).write(offset, bytes);
    }

    fn submit(&self, command_buffers: &mut dyn Iterator<Item = DispatchCommandBuffer>) -> Option<u64> {
        for command_buffer in command_buffers {
            let commands =
                command_buffer.as_custom::<Commands>().expect("the command buffer is this backend's");
            for (request, _) in lock(&commands.0).iter() {
                self.with_runner(|runner| runner.send(request));
            }
        }
        Some(0)
    }

    fn on_submitted_work_done(&self, callback: BoxSubmittedWorkDoneCallback) {
        callback();
    }

    unsupported! {
        fn create_staging_buffer(&self, _: wgpu::BufferSize) -> Option<DispatchQueueWriteBuffer>;
        fn validate_write_buffer(&self, _: &DispatchBuffer, _: u64, _: wgpu::BufferSize) -> Option<()>;
        fn write_staging_buffer(&self, _: &DispatchBuffer, _: u64, _: DispatchQueueWriteBuffer);
        fn write_texture(&self, _: wgpu::TexelCopyTextureInfo<'_>, _: &[u8], _: wgpu::TexelCopyBufferLayout, _: wgpu::Extent3d);
        fn get_timestamp_period(&self) -> f32;
        fn compact_blas(&self, _: &DispatchBlas) -> (Option<u64>, DispatchBlas);
        fn present(&self, _: &DispatchSurfaceOutputDetail);
    }
}
