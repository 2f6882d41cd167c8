//! The SPIR-V that Vulkan drivers get: naga's, with two faults mended. wgpu offers no hook between naga and the driver, so this
//! translates a kernel as wgpu would, and the result is passed through.

mod coherence;
mod layout;
mod module;

use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use spirv::StorageClass;

use self::module::Module;
use crate::kernel::innermost_cause;
use crate::{Kernel, barriers};

/// What wgpu takes on Vulkan 1.3. Cooperative matrices need it, since only from here on are subgroups always full.
const VERSION: (u8, u8) = (1, 6);

/// Translates a kernel to SPIR-V for a device with every feature. `checked` adds bounds checks.
pub fn to_spirv(kernel: &Kernel, checked: bool) -> Result<Vec<u32>, String> {
    translate(kernel, wgpu::Features::all(), checked)
}

/// Translates a kernel to SPIR-V. Fails if it needs a feature that is not among `features`.
pub(crate) fn translate(
    kernel: &Kernel,
    features: wgpu::Features,
    checked: bool,
) -> Result<Vec<u32>, String> {
    let mut capabilities = Capabilities::empty();
    capabilities.set(Capabilities::SUBGROUP, features.contains(wgpu::Features::SUBGROUP));
    capabilities.set(Capabilities::SHADER_FLOAT16, features.contains(wgpu::Features::SHADER_F16));
    capabilities.set(
        Capabilities::COOPERATIVE_MATRIX,
        features.contains(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX),
    );
    let source = naga::front::wgsl::parse_str(kernel.source()).map_err(|error| error.to_string())?;
    let info = Validator::new(ValidationFlags::all(), capabilities)
        .validate(&source)
        .map_err(|error| innermost_cause(error.as_inner()))?;

    // wgpu numbers the bindings of a Vulkan descriptor set without gaps.
    let mut bindings =
        Vec::from_iter(source.global_variables.iter().filter_map(|(_, global)| global.binding));
    bindings.sort();
    let target = |binding| spv::BindingInfo {
        descriptor_set: 0,
        binding,
        binding_array_size: None,
        external_texture: false,
    };
    let policy = if checked { BoundsCheckPolicy::Restrict } else { BoundsCheckPolicy::Unchecked };
    let options = spv::Options {
        lang_version: VERSION,
        flags: spv::WriterFlags::empty(),
        binding_map: bindings.into_iter().zip((0..).map(target)).collect(),
        bounds_check_policies: BoundsCheckPolicies { index: policy, buffer: policy, ..Default::default() },
        // It would declare a capability that devices need not have, for a stage that kernels are not.
        use_storage_input_output_16: false,
        force_loop_bounding: checked,
        emit_int_div_checks: checked,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        ..Default::default()
    };
    // This drops what `main` does not use.
    let main = Some((naga::ShaderStage::Compute, "main"));
    let (source, info) =
        naga::back::pipeline_constants::process_overrides(&source, &info, main, &Default::default())
            .map_err(|error| error.to_string())?;
    let entry =
        spv::PipelineOptions { shader_stage: naga::ShaderStage::Compute, entry_point: "main".to_owned() };
    let words = spv::write_vec(&source, &info, &options, Some(&entry)).map_err(|error| error.to_string())?;

    let mut module = Module::parse(&words);
    layout::confine_to_buffers(&mut module);
    let mut shared_classes = vec![StorageClass::Workgroup];
    if barriers::sites(&source).iter().any(|site| site.orders.contains(naga::Barrier::STORAGE)) {
        shared_classes.push(StorageClass::StorageBuffer);
    }
    coherence::order_by_barriers(&mut module, &shared_classes);
    Ok(module.words())
}
