//! Keeps explicit layouts out of workgroup and function memory.
//!
//! Vulkan allows offsets and strides only on the types of buffers (VUID-StandaloneSpirv-None-10684). naga puts them on every
//! struct and array (wgpu #7696). Most drivers let that pass, but NVIDIA's compiler is reported to crash on it.

use std::collections::{HashMap, HashSet};

use spirv::{Decoration, Op, StorageClass};

use super::module::{Id, Instruction, Module};

/// Removes the layout from every struct and array type, and gives buffers copies of their types that keep it. A whole struct
/// or array that is loaded from a buffer or stored to one is converted on the way.
pub(super) fn confine_to_buffers(module: &mut Module) {
    let laid_out = buffer_types(module);
    let in_buffer = |ty: Id| laid_out.get(&ty).copied().unwrap_or(ty);
    // For each pointer type and pointer into a buffer, by id: the laid-out copy of the type that it points to, if there is
    // one.
    let mut pointees = HashMap::new();

    for mut instruction in std::mem::take(&mut module.instructions) {
        if let Some((ty, id)) = instruction.possible_pointer()
            && let Some(&pointee) = pointees.get(&ty)
        {
            pointees.insert(id, pointee);
        }
        match (instruction.op, &mut instruction.operands[..]) {
            (Op::Decorate, [ty, decoration, ..]) | (Op::MemberDecorate, [ty, _, decoration, ..])
                if is_layout(*decoration) =>
            {
                let Some(&copy) = laid_out.get(ty) else { continue };
                *ty = copy;
            }
            (Op::TypeStruct | Op::TypeArray | Op::TypeRuntimeArray, operands @ &mut [ty, ..])
                if laid_out.contains_key(&ty) =>
            {
                if in_buffer(ty) != ty {
                    module.instructions.push(Instruction::new(instruction.op, &*operands));
                }
                // The type's own id, and those of its members. An array's length is no type, and stays.
                for id in operands {
                    *id = in_buffer(*id);
                }
            }
            (Op::TypePointer, [id, class, pointee])
                if is_buffer(*class) && in_buffer(*pointee) != *pointee =>
            {
                *pointee = in_buffer(*pointee);
                pointees.insert(*id, *pointee);
            }
            (Op::Load, &mut [ty, result, pointer]) if pointees.contains_key(&pointer) => {
                let loaded = module.new_id();
                module.instructions.push(Instruction::new(Op::Load, [pointees[&pointer], loaded, pointer]));
                instruction = Instruction::new(Op::CopyLogical, [ty, result, loaded]);
            }
            (Op::Store, [pointer, value]) if pointees.contains_key(pointer) => {
                let converted = module.new_id();
                module
                    .instructions
                    .push(Instruction::new(Op::CopyLogical, [pointees[pointer], converted, *value]));
                *value = converted;
            }
            _ => {}
        }
        module.instructions.push(instruction);
    }
}

fn is_buffer(class: u32) -> bool {
    matches!(StorageClass::from_u32(class), Some(StorageClass::Uniform | StorageClass::StorageBuffer))
}

fn is_layout(decoration: u32) -> bool {
    use Decoration::{ArrayStride, Block, ColMajor, MatrixStride, Offset};
    matches!(Decoration::from_u32(decoration), Some(ArrayStride | Block | ColMajor | MatrixStride | Offset))
}

/// For each struct and array type that lies in a buffer, the id of the type that keeps the layout. A runtime-sized type can
/// lie only in a buffer, so it needs no copy and maps to itself.
fn buffer_types(module: &mut Module) -> HashMap<Id, Id> {
    // A type is declared before those that contain it, and those before the pointers to them.
    let mut reached = HashSet::new();
    for Instruction { op, operands } in module.instructions.iter().rev() {
        match (op, &operands[..]) {
            (Op::TypePointer, &[_, class, pointee]) if is_buffer(class) => reached.extend([pointee]),
            (Op::TypeStruct | Op::TypeArray | Op::TypeRuntimeArray, [ty, members @ ..])
                if reached.contains(ty) =>
            {
                reached.extend(members);
            }
            _ => {}
        }
    }
    let mut unsized_types = HashSet::new();
    let mut sized_types = Vec::new();
    for Instruction { op, operands } in &module.instructions {
        match (op, &operands[..]) {
            (Op::TypeRuntimeArray, &[ty, _]) => unsized_types.extend([ty]),
            (Op::TypeStruct, &[ty, .., last]) if unsized_types.contains(&last) => unsized_types.extend([ty]),
            (Op::TypeStruct | Op::TypeArray, &[ty, ..]) if reached.contains(&ty) => sized_types.push(ty),
            _ => {}
        }
    }
    let copies = sized_types.into_iter().map(|ty| (ty, module.new_id()));
    copies.chain(unsized_types.into_iter().map(|ty| (ty, ty))).collect()
}
