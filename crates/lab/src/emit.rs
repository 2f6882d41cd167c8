//! A kernel in the languages that drivers get.

use minke_gpu::Kernel;
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};

/// What a kernel is translated to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// With all directives expanded.
    Wgsl,
    /// Metal's.
    Msl,
    /// Vulkan's, which is binary.
    Spirv,
    /// Direct3D's.
    Hlsl,
}

/// Without bounds checks, as kernels run. Only the numbers of the bindings differ from what wgpu makes.
pub fn emit(kernel: &Kernel, language: Language) -> Result<Vec<u8>, String> {
    let module = naga::front::wgsl::parse_str(kernel.source()).map_err(|error| error.to_string())?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all())
        .validate(&module)
        .map_err(|error| error.to_string())?;
    match language {
        Language::Wgsl => Ok(kernel.source().into()),
        Language::Msl => {
            let options = msl::Options {
                lang_version: (3, 0),
                force_loop_bounding: false,
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            };
            let (text, translation) = msl::write_string(&module, &info, &options, &Default::default())
                .map_err(|error| error.to_string())?;
            translation
                .entry_point_names
                .into_iter()
                .try_for_each(|name| name.map(drop))
                .map_err(|error| error.to_string())?;
            Ok(text.into())
        }
        Language::Hlsl => {
            let options = hlsl::Options {
                shader_model: hlsl::ShaderModel::V6_2,
                force_loop_bounding: false,
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            };
            let (mut text, pipeline) = (String::new(), Default::default());
            let written = hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None);
            written.map(|_| text.into()).map_err(|error| error.to_string())
        }
        Language::Spirv => {
            let zero_initialize_workgroup_memory = spv::ZeroInitializeWorkgroupMemoryMode::None;
            let options = spv::Options {
                lang_version: (1, 3),
                force_loop_bounding: false,
                zero_initialize_workgroup_memory,
                ..Default::default()
            };
            let words = spv::write_vec(&module, &info, &options, None).map_err(|error| error.to_string())?;
            Ok(words.into_iter().flat_map(u32::to_le_bytes).collect())
        }
    }
}
