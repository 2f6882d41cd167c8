//! A setup's decisions in words, for the lines that are printed before loading and for `inspect`.

use minke_engine::MemoryPlan;
use minke_graph::{Home, Placement, Resources};
use minke_runtime::setup::{Budget, Drafting, Setup, size};

use crate::flags::{FLAGS, explain};

/// The part of the model that a device has, if there are several devices.
pub fn share(placement: &Placement, device: usize, layers: usize) -> Option<String> {
    let edges = [&[0], &placement.cuts[..], &[layers]].concat();
    (placement.devices() > 1).then(|| match edges[device..] {
        [first, end, ..] if first + 1 == end => format!("layer {first}"),
        [first, end, ..] => format!("layers {first} to {}", end - 1),
        _ => "experts".to_owned(),
    })
}

/// Where the routed experts are, unless all are on the device of their layer.
pub fn experts(setup: &Setup, resources: &Resources) -> Option<String> {
    let homes = &setup.settings.placement.homes;
    let layers_on_cpu = homes.iter().filter(|&&home| home == Home::Host).count();
    let expert_slots: usize =
        homes.iter().map(|home| if let Home::Slots(slots) = home { *slots } else { 0 }).sum();
    let experts: usize = resources.pools().iter().map(|pool| pool.experts.gate.count).sum();
    let place = match (layers_on_cpu, expert_slots) {
        (0, 0) => return None,
        (0, _) => format!("read from disk as they are needed, with room for {expert_slots} of {experts}"),
        _ => format!("on the CPU, for {layers_on_cpu} of {} layers", homes.len()),
    };
    let advice = setup.raise_for_experts.map(|raise| format!("; to hold them all, {}", raise.advice(&FLAGS)));
    Some(place + &advice.unwrap_or_default())
}

/// Where draft tokens come from, unless speculative decoding is off.
pub fn drafts(setup: &Setup) -> Option<String> {
    Some(match &setup.drafting {
        Drafting::Off => return None,
        Drafting::Lookup => "by lookup".to_owned(),
        Drafting::DrafterUnusable(error) => {
            format!("by lookup, since the model's drafter cannot be used: {}", explain(error))
        }
        Drafting::NoRoomFor(drafter) => format!("by lookup, since there is no room for {drafter}"),
        Drafting::Drafter(drafter) => format!("by {drafter}"),
    })
}

/// A warning for a plan that fits the budget, but not what other processes leave of it.
pub fn memory_warning(budget: &Budget, plan: &MemoryPlan) -> Option<String> {
    let free = size(budget.short_of(plan)?);
    let needed = size(plan.total());
    let option = if plan.experts > 0 { FLAGS.expert_cache } else { FLAGS.context };
    Some(format!(
        "only {free} of the {needed} needed is free; close other programs or lower {option}, or expect swapping"
    ))
}
