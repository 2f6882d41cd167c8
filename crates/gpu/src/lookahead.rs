//! Command buffers that are recorded one step ahead.
//!
//! wgpu cannot submit a command buffer twice, as CUDA replays a graph, and recording V4-Flash's decode step takes milliseconds.
//! But tokens, positions and page tables all lie in the parameter block, so the commands depend only on the plan and on the
//! step's sizes. While a decode step runs, the host therefore records another of the same rows. If the next step differs, those
//! command buffers are dropped unsubmitted.

use minke_graph::{Counters, PlanId};

use crate::block::Live;

/// One submission, recorded.
pub(crate) struct Commands {
    pub buffer: wgpu::CommandBuffer,
    /// What it adds to the backend's counters, if it is submitted.
    pub counters: Counters,
}

/// What the backend expects of the next decode step.
#[derive(Default)]
pub(crate) struct Lookahead(Option<Expected>);

struct Expected {
    plan: PlanId,
    live: Live,
    /// Empty until a step has come as expected, so that steps which take turns waste no recording.
    commands: Vec<Commands>,
}

impl Lookahead {
    /// Whether this step is the one that was last [expected](Self::expect).
    pub fn expects(&self, plan: PlanId, live: &Live) -> bool {
        self.0.as_ref().is_some_and(|expected| expected.plan == plan && expected.live.covers(live))
    }

    /// Keeps the command buffers of a step that has yet to come.
    pub fn expect(&mut self, plan: PlanId, live: Live, commands: Vec<Commands>) {
        self.0 = Some(Expected { plan, live, commands });
    }

    /// The step's command buffers, or none if it is not the expected one.
    pub fn take(&mut self, plan: PlanId, live: &Live) -> Vec<Commands> {
        match &mut self.0 {
            Some(expected) if expected.plan == plan && expected.live.covers(live) => {
                std::mem::take(&mut expected.commands)
            }
            _ => Vec::new(),
        }
    }
}
