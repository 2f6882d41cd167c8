use std::ffi::c_void;
use std::ptr::NonNull;

use ash::ext::{external_memory_host, memory_budget, robustness2};
use ash::vk;
use minke_graph::DeviceMemory;
use wgpu::DeviceType;
use wgpu::hal::api::Vulkan;
use wgpu::hal::vulkan::Buffer;

use crate::residents::ResidencySet;

/// The page size for imports, in bytes. No system has smaller pages, so a mapping always covers whole ones of this size.
const PAGE: usize = 4096;
const HOST: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;
/// AMD's PCI vendor id.
const AMD: u32 = 0x1002;
/// The queue family that wgpu would use. It lists no adapter on which that lacks compute.
const QUEUE_FAMILY: u32 = 0;

/// Vulkan needs nothing set before it is first used.
pub fn prepare() {}

/// Whether both the loader and the driver have Vulkan 1.3.
pub fn takes_spirv_1_6(adapter: &wgpu::Adapter) -> bool {
    // SAFETY: the adapter is only asked for its properties.
    let Some(raw) = (unsafe { adapter.as_hal::<Vulkan>() }) else { return false };
    let driver = raw.physical_device_capabilities().properties().api_version;
    driver.min(raw.shared_instance().instance_api_version()) >= vk::API_VERSION_1_3
}

/// Opens a device as wgpu would, with two differences. `None` if the adapter is not Vulkan's, or the driver declines.
///
/// - Robust buffer access is off unless `is_robust`. wgpu always turns it on, and a driver then checks the bounds of every
///   load, which NVK does with further instructions.
/// - Where memory is unified, it can import host memory. Not on AMD, whose driver would fault all pages in again at each
///   submission.
pub fn open(adapter: &wgpu::Adapter, descriptor: &wgpu::DeviceDescriptor, is_robust: bool) -> Option<(wgpu::Device, wgpu::Queue)> {
    let wgpu::DeviceDescriptor { required_features, required_limits, memory_hints, .. } = descriptor;
    // SAFETY: nothing of the adapter is destroyed.
    let raw = unsafe { adapter.as_hal::<Vulkan>() }?;
    let info = adapter.get_info();
    let imports = matches!(info.device_type, DeviceType::IntegratedGpu | DeviceType::Cpu)
        && info.vendor != AMD
        && raw.physical_device_capabilities().supports_extension(external_memory_host::NAME);
    let mut extensions = raw.required_device_extensions(*required_features);
    extensions.extend(imports.then_some(external_memory_host::NAME));

    // `robustBufferAccess2` needs `robustBufferAccess`, so its extension is enabled without any of its features.
    let mut with_features = extensions.clone();
    with_features.retain(|&name| is_robust || name != robustness2::NAME);
    let mut features = raw.physical_device_features(&with_features, *required_features);
    let mut core_features = features.get_core();
    if !is_robust {
        core_features.robust_buffer_access = vk::FALSE;
    }

    let names = Vec::from_iter(extensions.iter().map(|name| name.as_ptr()));
    let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(QUEUE_FAMILY).queue_priorities(&[1.0])];
    let create_info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&names);
    let create_info = features.add_to_device_create(create_info).enabled_features(&core_features);
    // SAFETY: the extensions, features and limits are the adapter's, and the device goes straight to wgpu, which destroys it.
    // wgpu still believes the device robust, and so would leave the bounds checks of buffers and images out of a checked
    // shader. It relies on robustness for nothing else. minke has no images, and compiles checked kernels only if `is_robust`.
    unsafe {
        let device = raw.shared_instance().raw_instance().create_device(raw.raw_physical_device(), &create_info, None).ok()?;
        let opened = raw.device_from_raw(device, None, &extensions, *required_features, required_limits, memory_hints, QUEUE_FAMILY, 0);
        adapter.create_device_from_hal(opened.ok()?, descriptor).ok()
    }
}

pub fn memory(adapter: &wgpu::Adapter, _: &wgpu::Device) -> DeviceMemory {
    // SAFETY: the adapter is only asked for its properties.
    let Some(raw) = (unsafe { adapter.as_hal::<Vulkan>() }) else { return DeviceMemory::System };
    let instance = raw.shared_instance().raw_instance();
    let physical = raw.raw_physical_device();
    // SAFETY: both handles live as long as `raw`.
    let properties = unsafe { instance.get_physical_device_memory_properties(physical) };
    let heaps = properties.memory_heaps_as_slice().iter();
    let local = heaps.clone().enumerate().filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    match (adapter.get_info().device_type, local.max_by_key(|(_, heap)| heap.size)) {
        (DeviceType::IntegratedGpu, _) => DeviceMemory::Shared(heaps.map(|heap| heap.size).sum()),
        (DeviceType::Cpu, _) | (_, None) => DeviceMemory::System,
        (_, Some((index, heap))) => {
            let reports_budget = raw.physical_device_capabilities().supports_extension(memory_budget::NAME)
                && raw.shared_instance().instance_api_version() >= vk::API_VERSION_1_1;
            let free = reports_budget.then(|| {
                let mut budgets = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
                let mut query = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budgets);
                // SAFETY: the instance has the function, and the device the extension.
                unsafe { instance.get_physical_device_memory_properties2(physical, &mut query) };
                budgets.heap_budget[index]
            });
            DeviceMemory::Dedicated { total: heap.size, free }
        }
    }
}

/// What an imported range's address and length must be multiples of; `None` if the device cannot import.
pub fn import_page(device: &wgpu::Device) -> Option<usize> {
    let mut host = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT::default();
    // SAFETY: the device is only asked for its properties, and for these only if it has their extension.
    unsafe {
        let raw = device.as_hal::<Vulkan>().filter(|raw| raw.enabled_device_extensions().contains(&external_memory_host::NAME))?;
        let mut query = vk::PhysicalDeviceProperties2::default().push_next(&mut host);
        raw.shared_instance().raw_instance().get_physical_device_properties2(raw.raw_physical_device(), &mut query);
    }
    (host.min_imported_host_pointer_alignment <= PAGE as u64).then_some(PAGE)
}

/// A storage buffer over host memory; `None` if the driver declines.
///
/// # Safety
/// The range is whole pages, as [`import_page`] gives them, and stays mapped while the device lives. Nothing writes
/// through the buffer.
pub unsafe fn import(device: &wgpu::Device, start: NonNull<c_void>, descriptor: &wgpu::BufferDescriptor) -> Option<wgpu::Buffer> {
    // SAFETY: the caller vouches for the range. Every handle is this device's, and is either destroyed here or handed
    // to wgpu, which destroys it with the buffer.
    unsafe {
        let hal = device.as_hal::<Vulkan>()?;
        let raw = hal.raw_device();
        let size = descriptor.size;
        let host = external_memory_host::Device::new(hal.shared_instance().raw_instance(), raw);
        let mut accepted = vk::MemoryHostPointerPropertiesEXT::default();
        (host.fp().get_memory_host_pointer_properties_ext)(raw.handle(), HOST, start.as_ptr(), &mut accepted).result().ok()?;

        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HOST);
        let info = vk::BufferCreateInfo::default().size(size).usage(vk::BufferUsageFlags::STORAGE_BUFFER);
        let buffer = raw.create_buffer(&info.push_next(&mut external), None).ok()?;
        let bind = || {
            let needs = raw.get_buffer_memory_requirements(buffer);
            let kind = (needs.memory_type_bits & accepted.memory_type_bits).trailing_zeros();
            if kind == u32::BITS || needs.size > size {
                return None;
            }
            let mut pointer = vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HOST).host_pointer(start.as_ptr());
            let info = vk::MemoryAllocateInfo::default().allocation_size(size).memory_type_index(kind);
            let memory = raw.allocate_memory(&info.push_next(&mut pointer), None).ok()?;
            raw.bind_buffer_memory(buffer, memory, 0).inspect_err(|_| raw.free_memory(memory, None)).ok().map(|()| memory)
        };
        let Some(memory) = bind() else {
            raw.destroy_buffer(buffer, None);
            return None;
        };
        Some(device.create_buffer_from_hal::<Vulkan>(Buffer::from_raw_managed(buffer, memory, 0, size), descriptor))
    }
}

/// Always `None`: Vulkan has no residency sets.
pub fn residency_set(_: &wgpu::Device, _: &[wgpu::Buffer]) -> Option<Box<dyn ResidencySet>> {
    None
}
