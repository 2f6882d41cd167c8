//! Translates a kernel to the shading language that a driver gets: MSL, SPIR-V or HLSL.

use minke_gpu::Kernel;
use naga::Module;
use naga::back::{hlsl, msl};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

/// What a kernel is translated to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// WGSL, with all preprocessor directives expanded.
    Wgsl,
    /// The Metal Shading Language.
    Msl,
    /// Binary SPIR-V, for Vulkan.
    Spirv,
    /// HLSL, for Direct3D 12.
    Hlsl,
}

/// Translates a kernel with the options that wgpu gives naga, and so without bounds checks.
pub fn emit(kernel: &Kernel, language: Language) -> Result<Vec<u8>, String> {
    Ok(match language {
        Language::Wgsl => kernel.source().into(),
        Language::Msl => to_msl(kernel.source(), false)?.into(),
        Language::Hlsl => to_hlsl(&kernel.source_for_direct3d())?.into(),
        Language::Spirv => {
            minke_gpu::to_spirv(kernel, false)?.into_iter().flat_map(u32::to_le_bytes).collect()
        }
    })
}

fn parse(source: &str) -> Result<(Module, ModuleInfo), String> {
    let module = naga::front::wgsl::parse_str(source).map_err(|error| error.to_string())?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    Ok((module, info.map_err(|error| error.to_string())?))
}

/// Drops what `main` does not use, as wgpu does when it makes a pipeline.
fn for_pipeline(module: &Module, info: &ModuleInfo) -> Result<(Module, ModuleInfo), String> {
    let entry = Some((naga::ShaderStage::Compute, "main"));
    let (module, info) =
        naga::back::pipeline_constants::process_overrides(module, info, entry, &Default::default())
            .map_err(|error| error.to_string())?;
    Ok((module.into_owned(), info.into_owned()))
}

/// The MSL that wgpu hands to Metal for plain WGSL. Buffers take Metal's argument slots in the order of their bindings, and the
/// table of their sizes takes the next. `checked` adds bounds checks.
pub fn to_msl(source: &str, checked: bool) -> Result<String, String> {
    let (module, info) = parse(source)?;
    let mut buffers = Vec::from_iter(
        module.global_variables.iter().filter_map(|(_, global)| Some((global.binding?, global.space))),
    );
    buffers.sort_by_key(|&(binding, _)| binding);
    let target = |(&(binding, space), slot)| {
        let mutable = naga::AddressSpace::access(space).contains(naga::StorageAccess::STORE);
        (binding, msl::BindTarget { buffer: Some(slot), mutable, ..Default::default() })
    };
    let resources = msl::EntryPointResources {
        resources: buffers.iter().zip(0..).map(target).collect(),
        sizes_buffer: Some(buffers.len() as msl::Slot),
        ..Default::default()
    };
    let policy = if checked { BoundsCheckPolicy::Restrict } else { BoundsCheckPolicy::Unchecked };
    let options = msl::Options {
        lang_version: (3, 2),
        per_entry_point_map: [("main".to_owned(), resources)].into(),
        fake_missing_bindings: false,
        bounds_check_policies: BoundsCheckPolicies { index: policy, buffer: policy, ..Default::default() },
        force_loop_bounding: checked,
        emit_int_div_checks: checked,
        zero_initialize_workgroup_memory: false,
        ..Default::default()
    };
    let (module, info) = for_pipeline(&module, &info)?;
    let (text, translation) = msl::write_string(&module, &info, &options, &Default::default())
        .map_err(|error| error.to_string())?;
    for name in translation.entry_point_names {
        name.map_err(|error| error.to_string())?;
    }
    Ok(text)
}

/// The HLSL that wgpu hands to Direct3D, except for the registers of the bindings.
fn to_hlsl(source: &str) -> Result<String, String> {
    let (module, info) = parse(source)?;
    let (module, info) = for_pipeline(&module, &info)?;
    let options = hlsl::Options {
        shader_model: hlsl::ShaderModel::V6_2,
        restrict_indexing: false,
        force_loop_bounding: false,
        zero_initialize_workgroup_memory: false,
        ..Default::default()
    };
    let mut text = String::new();
    let written = hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None);
    written.map_err(|error| error.to_string())?;
    Ok(text)
}
