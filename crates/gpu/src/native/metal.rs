use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Once;

use minke_graph::DeviceMemory;
use objc2::rc::Retained;
use objc2::runtime::ProtocolObject;
use objc2_metal::{MTLDevice, MTLResidencySet, MTLResidencySetDescriptor, MTLResourceOptions};
use wgpu::hal::api::Metal;

use crate::residents::ResidencySet;

/// Apple Silicon's page size, in bytes.
const PAGE: usize = 16 << 10;

/// Call it before Metal is first used. macOS ends compute work that keeps the window server waiting, unless its GPU driver
/// finds this variable set. llama.cpp sets it too.
pub fn prepare() {
    const RELAX_WATCHDOG: &str = "AGX_RELAX_CDM_CTXSTORE_TIMEOUT";
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if std::env::var_os(RELAX_WATCHDOG).is_none() {
            // SAFETY: macOS's `setenv` and `getenv` take a lock, and adding a variable frees no string that `getenv` has returned.
            unsafe { std::env::set_var(RELAX_WATCHDOG, "1") };
        }
    });
}

pub fn takes_spirv_1_6(_: &wgpu::Adapter) -> bool {
    false
}

/// Always `None`: wgpu's usual way to open a Metal device suffices.
pub fn open(_: &wgpu::Adapter, _: &wgpu::DeviceDescriptor, _: bool) -> Option<(wgpu::Device, wgpu::Queue)> {
    None
}

fn raw_device(device: &wgpu::Device) -> Option<Retained<ProtocolObject<dyn MTLDevice>>> {
    // SAFETY: Metal's objects are reference-counted, so a second reference destroys nothing.
    unsafe { device.as_hal::<Metal>() }.map(|hal| hal.raw_device().clone())
}

pub fn memory(_: &wgpu::Adapter, device: &wgpu::Device) -> DeviceMemory {
    raw_device(device).map_or(DeviceMemory::System, |raw| match raw.recommendedMaxWorkingSetSize() {
        bytes if raw.hasUnifiedMemory() => DeviceMemory::WorkingSet(bytes),
        total => DeviceMemory::Dedicated { total, free: None },
    })
}

/// What an imported range's address and length must be multiples of; `None` if the device cannot import.
pub fn import_page(device: &wgpu::Device) -> Option<usize> {
    (cfg!(target_arch = "aarch64") && raw_device(device)?.hasUnifiedMemory()).then_some(PAGE)
}

/// A storage buffer over host memory; `None` if Metal declines.
///
/// # Safety
/// The range is whole pages, as [`import_page`] gives them, and stays mapped while the device lives. Nothing writes
/// through the buffer.
pub unsafe fn import(device: &wgpu::Device, start: NonNull<c_void>, descriptor: &wgpu::BufferDescriptor) -> Option<wgpu::Buffer> {
    let len = descriptor.size as usize;
    let shared = MTLResourceOptions::StorageModeShared;
    // SAFETY: the caller vouches for the range. With no deallocator, Metal leaves the mapping alone.
    unsafe {
        let raw = raw_device(device)?.newBufferWithBytesNoCopy_length_options_deallocator(start, len, shared, None)?;
        Some(device.create_buffer_from_hal::<Metal>(wgpu::hal::metal::Device::buffer_from_raw(raw), descriptor))
    }
}

struct Set(Retained<ProtocolObject<dyn MTLResidencySet>>);

// SAFETY: a residency set may be used from any one thread at a time.
unsafe impl Send for Set {}

impl ResidencySet for Set {
    fn request(&self) {
        self.0.requestResidency();
    }

    fn end(&self) {
        self.0.endResidency();
    }
}

/// `None` before macOS 15, where each submission wires what it uses.
pub fn residency_set(device: &wgpu::Device, buffers: &[wgpu::Buffer]) -> Option<Box<dyn ResidencySet>> {
    if !objc2::available!(macos = 15.0) {
        return None;
    }
    let set = raw_device(device)?.newResidencySetWithDescriptor_error(&MTLResidencySetDescriptor::new()).ok()?;
    for buffer in buffers {
        // SAFETY: the set only takes a reference of its own.
        set.addAllocation(ProtocolObject::from_ref(unsafe { buffer.as_hal::<Metal>() }?.raw_handle()));
    }
    // It joins no queue: a queue takes only 32 sets, and wgpu still binds each buffer itself.
    set.commit();
    Some(Box::new(Set(set)))
}
