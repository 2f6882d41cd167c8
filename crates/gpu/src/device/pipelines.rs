//! Compiling kernels, once for each source.

use std::pin::pin;
use std::sync::PoisonError;
use std::task::{Context, Poll, Waker};

use minke_graph::Result;

use super::{Device, IN_BROWSER};
use crate::kernel::{Access, Binding, Kernel};

#[derive(Clone)]
pub(crate) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

impl Device {
    /// A kernel that the driver rejects is an error, and leaves the device usable.
    pub fn pipeline(&mut self, kernel: &Kernel, checked: bool) -> Result<Pipeline> {
        let (key, pipelines) = ((kernel.source().to_owned(), checked), self.pipelines.clone());
        let mut pipelines = pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = pipelines.get(&key) {
            return Ok(known.clone());
        }
        // A browser answers too late for that. Without scopes its error reaches the device's handler.
        let kinds =
            [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal].into_iter().filter(|_| !IN_BROWSER);
        let scopes = Vec::from_iter(kinds.map(|kind| self.raw.push_error_scope(kind)));
        let pipeline = self.compile(kernel, checked);
        let outcomes = scopes
            .into_iter()
            .rev()
            .map(|scope| pin!(scope.pop()).poll(&mut Context::from_waker(Waker::noop())));
        let errors = Vec::from_iter(
            outcomes.filter_map(|outcome| if let Poll::Ready(error) = outcome { error } else { None }),
        );
        if let Some(error) = errors.first() {
            return Err(self.failed(&error.to_string()));
        }
        self.check().map(|()| pipelines.entry(key).or_insert(pipeline).clone())
    }

    fn compile(&mut self, kernel: &Kernel, checked: bool) -> Pipeline {
        self.counters.objects += 1;
        let label = Some(kernel.name());
        let entry = |binding: &Binding| wgpu::BindGroupLayoutEntry {
            binding: binding.number,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: match binding.access {
                    Access::Uniform => wgpu::BufferBindingType::Uniform,
                    access => wgpu::BufferBindingType::Storage { read_only: access == Access::Read },
                },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries: Vec<_> = kernel.bindings.iter().map(entry).collect();
        let layout =
            self.raw.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let layouts =
            wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let raw = self.raw.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&self.raw.create_pipeline_layout(&layouts)),
            module: &self.module(kernel, checked),
            entry_point: Some("main"),
            // On Metal one thread would zero it all. No kernel reads what it has not written.
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { raw, layout }
    }

    #[allow(unsafe_code)]
    fn module(&self, kernel: &Kernel, checked: bool) -> wgpu::ShaderModule {
        // Browsers require this line, and naga rejects it.
        let enables = IN_BROWSER && self.features().contains(wgpu::Features::SUBGROUP);
        let prelude = if enables { "enable subgroups; " } else { "" };
        let source = wgpu::ShaderSource::Wgsl([prelude, kernel.source()].concat().into());
        let descriptor = wgpu::ShaderModuleDescriptor { label: Some(kernel.name()), source };
        if checked {
            return self.raw.create_shader_module(descriptor);
        }
        // SAFETY: the source is one of minke's own kernels, whose loops end and whose indices follow from shape rules,
        // from a step that the executor has checked, and from ids that were checked at load; or it is the user's own edit.
        // The kernel harness runs each between guard values.
        unsafe { self.raw.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked()) }
    }

    pub fn bind_group(&mut self, pipeline: &Pipeline, entries: &[wgpu::BindGroupEntry]) -> wgpu::BindGroup {
        self.counters.objects += 1;
        self.raw.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.layout,
            entries,
        })
    }
}
