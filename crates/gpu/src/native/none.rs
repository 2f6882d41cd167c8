//! Stubs for a browser, which has no memory budget, no buffer import and no residency sets.

use std::ffi::c_void;
use std::ptr::NonNull;

use minke_graph::DeviceMemory;

use crate::residents::ResidencySet;

pub fn prepare() {}

pub fn takes_spirv_1_6(_: &wgpu::Adapter) -> bool {
    false
}

pub fn open(_: &wgpu::Adapter, _: &wgpu::DeviceDescriptor, _: bool) -> Option<(wgpu::Device, wgpu::Queue)> {
    None
}

pub fn memory(_: &wgpu::Adapter, _: &wgpu::Device) -> DeviceMemory {
    DeviceMemory::System
}

pub fn import_page(_: &wgpu::Device) -> Option<usize> {
    None
}

pub unsafe fn import(_: &wgpu::Device, _: NonNull<c_void>, _: &wgpu::BufferDescriptor) -> Option<wgpu::Buffer> {
    None
}

pub fn residency_set(_: &wgpu::Device, _: &[wgpu::Buffer]) -> Option<Box<dyn ResidencySet>> {
    None
}
