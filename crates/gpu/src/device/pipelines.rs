//! Compiles kernels to compute pipelines, once for each distinct source.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::PoisonError;
use std::task::{Context, Poll, Waker};
use std::thread;

use minke_graph::Error;

use super::parallel::for_each_on_all_cores;
use super::{Device, Fault, IN_BROWSER};
use crate::kernel::{Access, Binding, Kernel};
use crate::{CompileError, spirv};

#[derive(Clone)]
pub(crate) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

/// Why pipelines or a plan could not be made.
pub(crate) enum Failure {
    /// Another variant of the kernel may work.
    Kernel(CompileError),
    Device(Error),
}

impl From<CompileError> for Failure {
    fn from(error: CompileError) -> Self {
        Self::Kernel(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Device(error)
    }
}

impl Device {
    pub fn error_of(&self, failure: Failure) -> Error {
        match failure {
            Failure::Kernel(error) => {
                Error::Compile { device: self.info.name.clone(), what: error.to_string() }
            }
            Failure::Device(error) => error,
        }
    }

    /// A kernel's pipeline, which is compiled now unless it has been before. `checked` adds bounds checks.
    pub fn pipeline(&mut self, kernel: &Kernel, checked: bool) -> Result<Pipeline, Failure> {
        if let Some(cached) = self.cached_pipeline(kernel, checked) {
            return Ok(cached);
        }
        self.counters.objects += 1;
        self.compile(kernel, checked)
    }

    /// Compiles the kernels that have no pipeline yet, on all cores. `progress` is called with the number done and the
    /// total. If several fail, the first kernel's failure is returned.
    pub fn compile_all<'k>(
        &mut self,
        kernels: impl Iterator<Item = &'k Kernel>,
        checked: bool,
        progress: &dyn Fn(usize, usize),
    ) -> Result<(), Failure> {
        // Most launches share their kernel with others, and an address is quicker to compare than a source.
        let mut addresses = HashSet::new();
        let mut sources = HashSet::new();
        let missing = Vec::from_iter(kernels.filter(|&kernel| {
            addresses.insert(std::ptr::from_ref(kernel))
                && sources.insert(kernel.source())
                && self.cached_pipeline(kernel, checked).is_none()
        }));
        self.counters.objects += missing.len() as u64;

        let device = &*self;
        let mut failures = Vec::new();
        let mut done = 0;
        let compile = |index: usize| (index, device.compile(missing[index], checked).err());
        for_each_on_all_cores(missing.len(), compile, |(index, failure)| {
            if let Some(failure) = failure {
                failures.push((index, failure));
            }
            done += 1;
            progress(done, missing.len());
        });
        // A kernel that takes the device down makes the others fail too.
        failures.sort_by_key(|(index, failure)| (matches!(failure, Failure::Device(_)), *index));
        failures.into_iter().next().map_or(Ok(()), |(_, failure)| Err(failure))
    }

    fn cached_pipeline(&self, kernel: &Kernel, checked: bool) -> Option<Pipeline> {
        let pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        pipelines[usize::from(checked)].get(kernel.source()).cloned()
    }

    fn compile(&self, kernel: &Kernel, checked: bool) -> Result<Pipeline, Failure> {
        self.check()?;
        // Error scopes belong to their thread. A browser answers too late for them, so there an error reaches the device's handler.
        let kinds =
            [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal].into_iter().filter(|_| !IN_BROWSER);
        let scopes = Vec::from_iter(kinds.map(|kind| self.raw.push_error_scope(kind)));
        let pipeline = self.module(kernel, checked).map(|module| self.create(kernel, &module));
        let outcomes = scopes
            .into_iter()
            .rev()
            .map(|scope| pin!(scope.pop()).poll(&mut Context::from_waker(Waker::noop())));
        let errors = Vec::from_iter(
            outcomes.filter_map(|outcome| if let Poll::Ready(error) = outcome { error } else { None }),
        );
        if self.stress.lose_device_compiling == Some((kernel.name(), kernel.variant())) {
            self.lose("a test asked for it");
        }
        // wgpu gives the device up when a Vulkan driver's compiler returns an error.
        if let Some(Fault::Lost { why, thread }) = self.fault.get()
            && *thread == thread::current().id()
        {
            return Err(kernel.error(&format!("the driver gave up the device: {why}")).into());
        }
        self.check()?;
        if let Some(error) = errors.first() {
            return Err(kernel.error(&error.to_string()).into());
        }
        let pipeline = pipeline.map_err(|message| kernel.error(&message))?;
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(pipelines[usize::from(checked)].entry(kernel.source().to_owned()).or_insert(pipeline).clone())
    }

    fn create(&self, kernel: &Kernel, module: &wgpu::ShaderModule) -> Pipeline {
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
            module,
            entry_point: Some("main"),
            // On Metal a single thread would zero all workgroup memory. No kernel reads what it has not written.
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { raw, layout }
    }

    #[allow(unsafe_code)]
    fn module(&self, kernel: &Kernel, checked: bool) -> Result<wgpu::ShaderModule, String> {
        assert!(self.is_robust || !checked, "bounds checks need robust buffer access");
        let refuses_hazards = self.abilities.fenced_barriers && !self.stress.allows_barrier_hazards;
        if let Some(hazard) = kernel.barrier_hazard().filter(|_| refuses_hazards) {
            return Err(hazard.to_owned());
        }
        let source = match self.backend {
            wgpu::Backend::Vulkan if self.features().contains(wgpu::Features::PASSTHROUGH_SHADERS) => {
                return self.spirv_module(kernel, checked);
            }
            wgpu::Backend::Dx12 => kernel.source_for_direct3d(),
            // Browsers require this line, and naga rejects it.
            wgpu::Backend::BrowserWebGpu if self.features().contains(wgpu::Features::SUBGROUP) => {
                ["enable subgroups; ", kernel.source()].concat().into()
            }
            _ => kernel.source().into(),
        };
        let source = wgpu::ShaderSource::Wgsl(source);
        let descriptor = wgpu::ShaderModuleDescriptor { label: Some(kernel.name()), source };
        if checked {
            return Ok(self.raw.create_shader_module(descriptor));
        }
        // SAFETY: the source is one of minke's own kernels, whose loops end and whose indices follow from shape rules,
        // from a step that the executor has checked, and from ids that were checked at load; or it is the user's own edit.
        // The kernel harness runs each between guard values.
        Ok(unsafe {
            self.raw.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
        })
    }

    /// wgpu checks nothing of SPIR-V that it passes through, so this checks features and limits in its place.
    #[allow(unsafe_code)]
    fn spirv_module(&self, kernel: &Kernel, checked: bool) -> Result<wgpu::ShaderModule, String> {
        let limits = &self.abilities.limits;
        let sizes = [
            ("threads", kernel.threads, limits.max_compute_invocations_per_workgroup),
            ("bytes of workgroup memory", kernel.workgroup_bytes, limits.max_compute_workgroup_storage_size),
        ];
        if let Some((what, needed, limit)) = sizes.into_iter().find(|(_, needed, limit)| needed > limit) {
            return Err(format!("it needs {needed} {what}, and the device allows {limit}"));
        }
        let main =
            wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size: (kernel.threads, 1, 1) };
        let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
            label: Some(kernel.name()),
            entry_points: vec![main].into(),
            spirv: Some(spirv::translate(kernel, self.features(), checked)?.into()),
            ..Default::default()
        };
        // SAFETY: this is naga's translation of a module that it has validated, as `spirv` has mended it. Its bindings
        // are those of the layout, which is made from the same source. Without bounds checks it is trusted as in `module`.
        Ok(unsafe { self.raw.create_shader_module_passthrough(descriptor) })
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
