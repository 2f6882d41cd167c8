//! The limits and features of a device, real or only described, as far as lowering depends on them.

use minke_wgsl::Need;

/// A device's limits and optional features.
#[derive(Clone, Debug, Default)]
pub struct Abilities {
    pub(crate) limits: wgpu::Limits,
    /// Whether the driver runs on the CPU, as lavapipe does.
    pub(crate) software: bool,
    /// The optional features that kernels may use.
    pub(crate) has: Vec<Need>,
    /// Whether all pipelines get one subgroup width. If not, a sum's order could change with the number of rows.
    pub(crate) fixed_subgroup_size: bool,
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
        Self { has: Need::ALL.to_vec(), fixed_subgroup_size: true, f32_matrices: true, ..Self::default() }
    }

    /// The limits and features of an Apple Silicon GPU, as wgpu's Metal backend reports them.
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
            fixed_subgroup_size: true,
            f32_matrices: true,
            fenced_barriers: true,
            ..Self::default()
        }
    }

    /// Removes cooperative matrices from the features.
    pub fn without_matrices(mut self) -> Self {
        self.has.retain(|need| !need.is_matrices());
        self
    }

    /// Whether kernels get the barriers that Metal needs.
    pub fn has_fenced_barriers(&self) -> bool {
        self.fenced_barriers
    }

    /// The device's limits, as wgpu reports them.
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
