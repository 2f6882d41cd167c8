//! Makes barriers order workgroup memory under the Vulkan memory model.
//!
//! A module with cooperative matrices must declare that model. Under it a plain load or store is private to its thread, and no
//! barrier orders it. naga declares the model, but leaves every access plain (wgpu #8805).

use std::collections::HashSet;

use spirv::{MemoryAccess, MemoryModel, Op, Scope, StorageClass};

use super::module::{Instruction, Module};

/// Makes each store to these storage classes available to the workgroup, and each load see what is available. The older memory
/// model implies that, so a module that has it stays as it is.
pub(super) fn order_by_barriers(module: &mut Module, classes: &[StorageClass]) {
    let is_vulkan_model = |instruction: &Instruction| {
        instruction.op == Op::MemoryModel && instruction.operands[1] == MemoryModel::Vulkan as u32
    };
    let is_u32 =
        |instruction: &Instruction| instruction.op == Op::TypeInt && instruction.operands[1..] == [32, 0];
    let Some(place) = module.instructions.iter().position(is_u32) else { return };
    if !module.instructions.iter().any(is_vulkan_model) {
        return;
    }
    let scope = module.new_id();
    let u32_type = module.instructions[place].operands[0];
    module
        .instructions
        .insert(place + 1, Instruction::new(Op::Constant, [u32_type, scope, Scope::Workgroup as u32]));

    // An id is defined before it is used, so one pass finds every pointer.
    let mut pointer_types = HashSet::new();
    let mut pointers = HashSet::new();
    for instruction in &mut module.instructions {
        if let Some((ty, id)) = instruction.possible_pointer()
            && pointer_types.contains(&ty)
        {
            pointers.insert(id);
        }
        // The patterns end where memory operands would start.
        let (pointer, flag) = match (instruction.op, &instruction.operands[..]) {
            (Op::TypePointer, &[id, class, _]) if classes.iter().any(|&shared| shared as u32 == class) => {
                pointer_types.insert(id);
                continue;
            }
            (Op::Load, &[_, _, pointer]) | (Op::CooperativeMatrixLoadKHR, &[_, _, pointer, _, _]) => {
                (pointer, MemoryAccess::MAKE_POINTER_VISIBLE)
            }
            (Op::Store, &[pointer, _]) | (Op::CooperativeMatrixStoreKHR, &[pointer, _, _, _]) => {
                (pointer, MemoryAccess::MAKE_POINTER_AVAILABLE)
            }
            _ => continue,
        };
        if pointers.contains(&pointer) {
            instruction.operands.extend([(flag | MemoryAccess::NON_PRIVATE_POINTER).bits(), scope]);
        }
    }
}
