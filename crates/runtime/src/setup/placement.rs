//! Checks the options for placing layers and experts against the model and the devices.

use minke_graph::DeviceKind;
use minke_models::Model;

use super::{Device, SetupError};
use crate::{Experts, Options};

pub(super) fn check(options: &Options, model: &Model, devices: &[Device]) -> Result<(), SetupError> {
    let Options { experts, expert_cache, split_at, lab, .. } = options;
    let layers = model.info().layers;
    let moves_experts = matches!(experts, Experts::Cpu | Experts::Disk) || expert_cache.is_some();
    let edges = [&[0], &split_at[..], &[layers]].concat();
    let split_suits = split_at.len() + 1 == devices.len() && edges.is_sorted_by(|a, b| a < b);
    let fault = if moves_experts && model.info().experts.is_none() {
        SetupError::NoExperts
    } else if *experts == Experts::Device && expert_cache.is_some() {
        SetupError::ExpertCacheWithExpertsOnDevice
    } else if *experts == Experts::Cpu && devices.iter().any(Device::is_remote) {
        SetupError::CpuExpertsAcrossMachines
    } else if *experts == Experts::Cpu && devices[0].backend.info().kind == DeviceKind::Cpu {
        SetupError::CpuExpertsWithoutGpu
    } else if devices.len() > 1 && lab.needs_one_device() {
        SetupError::NeedsOneDevice
    } else if devices.len() > layers {
        SetupError::MoreDevicesThanLayers { devices: devices.len(), layers }
    } else if !split_at.is_empty() && devices.len() == 1 {
        SetupError::SplitWithOneDevice
    } else if !split_at.is_empty() && !split_suits {
        SetupError::BadSplit { devices: devices.len(), layers }
    } else {
        return Ok(());
    };
    Err(fault)
}
