//! A kernel's SPIR-V, with workgroup memory that its barriers really order.
//!
//! A module with cooperative matrices must declare the Vulkan memory model. Under that model a plain load or store is private
//! to its thread, and no barrier orders it. naga declares the model, but leaves every access plain (wgpu #8805). So this adds
//! the memory operands that glslang gives to `shared` variables, and the result goes to the driver as it is.

use std::collections::HashSet;

use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use spirv::{MemoryAccess, MemoryModel, Op, Scope, StorageClass};

use crate::{Kernel, barriers};

/// Cooperative matrices need full subgroups, which a module gets without asking from this version on.
const VERSION: (u8, u8) = (1, 6);
const HEADER_WORDS: usize = 5;
/// The header's word that is greater than every id.
const ID_BOUND: usize = 3;

/// Translates a kernel with the options that wgpu gives naga. `checked` adds bounds checks.
pub fn to_spirv(kernel: &Kernel, checked: bool) -> Result<Vec<u32>, String> {
    let module = naga::front::wgsl::parse_str(kernel.source()).map_err(|error| error.to_string())?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all())
        .validate(&module)
        .map_err(|error| error.to_string())?;

    // wgpu numbers the bindings of a Vulkan descriptor set without gaps.
    let mut bindings =
        Vec::from_iter(module.global_variables.iter().filter_map(|(_, global)| global.binding));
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
        force_loop_bounding: checked,
        emit_int_div_checks: checked,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        ..Default::default()
    };
    let entry =
        spv::PipelineOptions { shader_stage: naga::ShaderStage::Compute, entry_point: "main".to_owned() };
    let words = spv::write_vec(&module, &info, &options, Some(&entry)).map_err(|error| error.to_string())?;

    let mut classes = vec![StorageClass::Workgroup as u32];
    if barriers::sites(&module).iter().any(|site| site.orders.contains(naga::Barrier::STORAGE)) {
        classes.push(StorageClass::StorageBuffer as u32);
    }
    make_coherent(words, &classes)
}

/// Each instruction's opcode, and its words from the one with the opcode on.
fn instructions(module: &[u32]) -> impl Iterator<Item = (Option<Op>, &[u32])> {
    let mut rest = &module[HEADER_WORDS..];
    std::iter::from_fn(move || {
        let words = rest.split_off(..(rest.first()? >> 16) as usize)?;
        Some((Op::from_u32(words[0] & 0xffff), words))
    })
}

fn push_instruction(module: &mut Vec<u32>, op: Op, operands: &[u32]) {
    module.push(((1 + operands.len() as u32) << 16) | op as u32);
    module.extend(operands);
}

/// Under the Vulkan memory model, makes each store to these storage classes available to the workgroup, and each load see
/// what is available.
fn make_coherent(module: Vec<u32>, classes: &[u32]) -> Result<Vec<u32>, String> {
    let has_vulkan_model = instructions(&module)
        .any(|(op, words)| op == Some(Op::MemoryModel) && words[2] == MemoryModel::Vulkan as u32);
    if !has_vulkan_model {
        return Ok(module);
    }
    let scope = module[ID_BOUND];
    let mut patched = module[..HEADER_WORDS].to_vec();
    patched[ID_BOUND] += 1;

    // An id is defined before it is used, so one pass finds every pointer.
    let mut pointer_types = HashSet::new();
    let mut pointers = HashSet::new();
    for (op, words) in instructions(&module) {
        // The place of the pointer, the number of words before any memory operands, and the flag to add.
        let access = match op {
            Some(Op::TypePointer) if classes.contains(&words[2]) => {
                pointer_types.insert(words[1]);
                None
            }
            Some(Op::Variable | Op::AccessChain | Op::FunctionParameter | Op::CopyObject)
                if pointer_types.contains(&words[1]) =>
            {
                pointers.insert(words[2]);
                None
            }
            Some(Op::Load) => Some((3, 4, MemoryAccess::MAKE_POINTER_VISIBLE)),
            Some(Op::Store) => Some((1, 3, MemoryAccess::MAKE_POINTER_AVAILABLE)),
            Some(Op::CooperativeMatrixLoadKHR) => Some((3, 6, MemoryAccess::MAKE_POINTER_VISIBLE)),
            Some(Op::CooperativeMatrixStoreKHR) => Some((1, 5, MemoryAccess::MAKE_POINTER_AVAILABLE)),
            _ => None,
        };
        match op.zip(access).filter(|(_, (pointer, ..))| pointers.contains(&words[*pointer])) {
            Some((op, (_, plain_words, flag))) if words.len() == plain_words => {
                let flags = (flag | MemoryAccess::NON_PRIVATE_POINTER).bits();
                push_instruction(&mut patched, op, &[&words[1..], &[flags, scope]].concat());
            }
            Some((op, _)) => return Err(format!("naga's Op{op:?} has memory operands already")),
            None => patched.extend(words),
        }
        if let (Some(Op::TypeInt), &[_, unsigned, 32, 0]) = (op, words) {
            push_instruction(&mut patched, Op::Constant, &[unsigned, scope, Scope::Workgroup as u32]);
        }
    }
    Ok(patched)
}
