//! What lowering needs to know of a device, whether that is at hand or only described.

use minke_wgsl::Need;

/// What a device allows.
#[derive(Clone, Debug, Default)]
pub struct Abilities {
    pub(crate) limits: wgpu::Limits,
    pub(crate) software: bool,
    pub(crate) has: Vec<Need>,
    /// Whether all pipelines get one subgroup width. If not, a sum's order could change with the number of rows.
    pub(crate) steady_subgroups: bool,
    /// Whether a subgroup may have 64 lanes.
    pub(crate) broad_subgroups: bool,
    /// Whether cooperative matrices of 8 by 8 take F32 operands too.
    pub(crate) f32_matrices: bool,
    /// Whether kernels may be compiled by Metal, whose barriers need the fence of `wgsl/lib/barrier.wgsl`.
    pub(crate) fenced_barriers: bool,
}

impl Abilities {
    /// WebGPU's default limits, with every optional feature. No real device is like it, but it can take every variant.
    pub fn every_feature() -> Self {
        Self { has: Need::ALL.to_vec(), steady_subgroups: true, f32_matrices: true, ..Self::default() }
    }

    /// Those of an Apple Silicon GPU, as wgpu's Metal backend reports them.
    pub fn apple() -> Self {
        let limits = wgpu::Limits {
            max_buffer_size: 1 << 36,
            max_storage_buffer_binding_size: (1 << 32) - 4,
            max_storage_buffers_per_shader_stage: 29,
            max_compute_workgroup_storage_size: 32 << 10,
            max_compute_invocations_per_workgroup: 1024,
            max_compute_workgroup_size_x: 1024,
            ..wgpu::Limits::default()
        };
        let has = vec![Need::Subgroups, Need::F16, Need::Matrices];
        Self {
            limits,
            has,
            steady_subgroups: true,
            f32_matrices: true,
            fenced_barriers: true,
            ..Self::default()
        }
    }

    /// The same without cooperative matrices.
    pub fn without_matrices(mut self) -> Self {
        self.has.retain(|need| !need.is_matrices());
        self
    }

    /// Whether kernels get the barriers that Metal needs.
    pub fn has_fenced_barriers(&self) -> bool {
        self.fenced_barriers
    }

    /// wgpu's limits.
    pub fn limits(&self) -> &wgpu::Limits {
        &self.limits
    }

    /// The most bytes in a binding. Kernels hold byte offsets in 32 bits.
    pub(crate) fn binding_bytes(&self) -> u64 {
        // A driver may pad a buffer, so one of exactly the limit can exceed its largest allocation. SwiftShader's does.
        const PADDING: u64 = 1 << 20;
        let buffer = self.limits.max_buffer_size - PADDING;
        self.limits.max_storage_buffer_binding_size.min(buffer).min(u32::MAX.into()) / 256 * 256
    }
}
