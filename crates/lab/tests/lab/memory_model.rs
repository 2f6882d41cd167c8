//! The SPIR-V of kernels with cooperative matrices follows the Vulkan memory model, once minke has patched it.

use std::collections::{BTreeSet, HashMap, HashSet};

use minke_testing::kernels::{kernels_of, quick_cases};
use minke_wgsl::Library;
use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use spirv::{MemoryAccess, Op, Scope, StorageClass};

/// Counts the loads and stores of workgroup memory in a module with the Vulkan memory model. Returns the total, and the number
/// that no barrier orders.
fn count_workgroup_accesses(module: &[u32]) -> [usize; 2] {
    let mut constants = HashMap::new();
    let mut workgroup_ids = HashSet::new();
    let mut counts = [0; 2];
    let mut rest = &module[5..];
    while let Some(first) = rest.first() {
        let op = Op::from_u32(first & 0xffff).unwrap();
        let operands = &rest.split_off(..(first >> 16) as usize).unwrap()[1..];
        let (pointer, memory_operands, needed) = match (op, operands) {
            (Op::Load, [_, _, pointer, rest @ ..])
            | (Op::CooperativeMatrixLoadKHR, [_, _, pointer, _, _, rest @ ..]) => {
                (pointer, rest, MemoryAccess::MAKE_POINTER_VISIBLE)
            }
            (Op::Store, [pointer, _, rest @ ..])
            | (Op::CooperativeMatrixStoreKHR, [pointer, _, _, _, rest @ ..]) => {
                (pointer, rest, MemoryAccess::MAKE_POINTER_AVAILABLE)
            }
            (Op::Constant, &[_, id, value]) => {
                constants.insert(id, value);
                continue;
            }
            // The code under test knows a workgroup pointer by its type. To be independent, this follows it from its variable.
            (Op::Variable, &[_, id, class, ..]) if class == StorageClass::Workgroup as u32 => {
                workgroup_ids.insert(id);
                continue;
            }
            (Op::AccessChain, &[_, id, base, ..]) if workgroup_ids.contains(&base) => {
                workgroup_ids.insert(id);
                continue;
            }
            _ => continue,
        };
        if workgroup_ids.contains(pointer) {
            let flags = (needed | MemoryAccess::NON_PRIVATE_POINTER).bits();
            let is_ordered = matches!(memory_operands, &[found, scope] if found == flags && constants[&scope] == Scope::Workgroup as u32);
            counts[0] += 1;
            counts[1] += usize::from(!is_ordered);
        }
    }
    counts
}

#[test]
fn barriers_order_workgroup_memory_under_the_vulkan_memory_model() {
    let library = Library::embedded();
    let variants = library.kernels().flat_map(|kernel| library.variants(kernel).unwrap());
    let names = BTreeSet::from_iter(variants.map(|variant| variant.name));
    let mut with_matrices = kernels_of(&quick_cases(), names);
    with_matrices.retain(|kernel| kernel.source().contains("coopLoad"));
    for kernel in &with_matrices {
        let [all, unordered] = count_workgroup_accesses(&minke_gpu::to_spirv(kernel, false).unwrap());
        assert!(all > 0 && unordered == 0, "{}={}: {unordered} of {all}", kernel.name(), kernel.variant());
    }
    assert_eq!(
        HashSet::<_>::from_iter(with_matrices.iter().map(|kernel| (kernel.name(), kernel.variant()))).len(),
        8
    );

    // naga's own translation orders no access. Once it does, `gpu/src/spirv/coherence.rs` can go.
    let module = naga::front::wgsl::parse_str(with_matrices[0].source()).unwrap();
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).unwrap();
    let options = spv::Options { lang_version: (1, 6), ..Default::default() };
    let [all, unordered] = count_workgroup_accesses(&spv::write_vec(&module, &info, &options, None).unwrap());
    assert_eq!(all, unordered);
}
