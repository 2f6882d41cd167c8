//! What wgpu does not offer: memory budgets, buffers over mapped files, keeping weights resident, and devices without robust
//! buffer access.
//!
//! Each graphics API's module has the same few functions. This is the only place that reaches under wgpu.
#![allow(unsafe_code)]

cfg_select! {
    target_os = "macos" => {
        mod metal;
        pub(crate) use metal::*;
    }
    any(target_os = "linux", windows) => {
        mod vulkan;
        pub(crate) use vulkan::*;
    }
    _ => {
        mod none;
        pub(crate) use none::*;
    }
}
