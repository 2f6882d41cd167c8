//! `inspect`: a model's tensors and formats, its memory plan and its speed ceiling, without loading its weights.

mod text;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use minke_graph::Bucket;
use minke_models::{Family, Model, Revision};
use minke_runtime::setup::{Device, Setup};
use serde::Serialize;

pub use self::text::summarise;
use super::args::{CacheArgs, DeviceArgs, DraftArgs, ModelArgs, VisionArgs};
use super::terminal;
use crate::flags::FLAGS;
use crate::plan_text;

#[derive(clap::Args)]
pub struct Inspect {
    /// The model to inspect, as -m takes it. Of a model on Hugging Face, only the headers are downloaded
    #[arg(value_name = "MODEL", conflicts_with = "model")]
    path: Option<PathBuf>,
    /// Memory bandwidths at which to give the upper bound on decode speed; the defaults are an M4 Pro's, an M4 Max's and an M3 Ultra's
    #[arg(long, value_name = "GB/S", value_delimiter = ',', default_value = "273,546,819", value_parser = clap::value_parser!(u32).range(1..))]
    bandwidth: Vec<u32>,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    /// Print the compute graph of a decode step, with its submissions and ops, instead of the report
    #[arg(long, conflicts_with = "json")]
    graph: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    vision: VisionArgs,
    #[command(flatten)]
    draft: DraftArgs,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    cache: CacheArgs,
}

#[derive(Serialize)]
struct Report {
    model: String,
    family: &'static str,
    /// The convention by which the file names and stores its tensors.
    dialect: String,
    revision: Option<&'static str>,
    /// How the revision was determined.
    revision_source: Option<&'static str>,
    layers: usize,
    experts: Option<usize>,
    experts_per_token: Option<usize>,
    vocabulary: usize,
    max_context: usize,
    tensors: Vec<TensorGroup>,
    /// Bytes of Engram's tables in each format. They stay on disk, and count in no other figure.
    tables: BTreeMap<String, u64>,
    /// The vision encoder's file.
    #[serde(rename = "tower")]
    vision_encoder: Option<String>,
    /// Where the draft tokens of speculative decoding come from, in words.
    drafts: Option<String>,
    /// The draft model's weights, which count in the plan but not in `tensors`.
    drafter_bytes: u64,
    unused_tensors: Vec<String>,
    weight_bytes: u64,
    /// Bytes of weights that one decode step reads.
    bytes_per_token: u64,
    speed_ceiling: Vec<Ceiling>,
    /// Where routed experts are, in words, unless they are with their layers.
    experts_kept: Option<String>,
    /// The memory plan of the first device.
    plan: Plan,
    /// The memory plans of any other devices.
    further_plans: Vec<Plan>,
}

/// The tensors of one role, such as attention or the routed experts.
#[derive(Serialize)]
struct TensorGroup {
    #[serde(rename = "class")]
    role: &'static str,
    bytes: u64,
    bytes_per_token: u64,
    /// Bytes in each weight format.
    formats: BTreeMap<String, u64>,
}

/// The upper bound on decode speed at one memory bandwidth.
#[derive(Serialize)]
struct Ceiling {
    bandwidth_gb_s: u32,
    decode_tok_s: f64,
}

#[derive(Serialize)]
struct Plan {
    device: String,
    /// The part of the model that this device holds, in words. `None` if it holds all.
    share: Option<String>,
    budget_bytes: u64,
    budget_source: &'static str,
    headroom_bytes: u64,
    weight_bytes: u64,
    streamed_expert_bytes: u64,
    vision_bytes: u64,
    scratch_bytes: u64,
    /// The KV cache.
    cache_bytes: u64,
    total_bytes: u64,
    /// The prefix cache's snapshots, which are allocated as it fills, on top of the total.
    #[serde(rename = "checkpoint_bytes")]
    snapshot_bytes: u64,
    context: usize,
    chunk: usize,
    /// Whether the model fits all its devices.
    fits: bool,
    /// Why the model does not fit, and what would make it fit.
    refusal: Option<String>,
    warning: Option<String>,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let args = self.model.or(self.path);
        let checkpoint = args.headers()?;
        let (mut model, mut resources) = Model::load(&checkpoint)?;
        let vision_encoder = self.vision.add_vision_encoder(&mut model, &checkpoint)?;
        let options = self.cache.apply(self.device.options(model.info(), None)?);
        let mut options = self.draft.apply(options, &args)?;
        options.state_dir = None;
        let setup = Setup::drafting(&mut model, &mut resources, &checkpoint, &options, |_| {})?;
        let info = model.info();
        let inventory = model.inventory();
        if self.graph {
            let bucket =
                Bucket { score_tile: setup.settings.score_budget, ..Bucket::one_row(setup.plan.context()) };
            return Ok(terminal::print(
                &model.graph(bucket, &resources.placed(setup.settings.placement)).to_string(),
            )?);
        }

        let revision = args.revision().map(|revision| (revision, "--revision")).or(info.revision);
        let revision = (info.family == Family::DeepSeekV4)
            .then(|| revision.unwrap_or((Revision::July, "default: nothing in the file tells")));
        let groups = inventory.roles.iter().map(|(role, share)| TensorGroup {
            role: role.name(),
            bytes: share.bytes(),
            bytes_per_token: share.bytes_per_token,
            formats: share.formats.iter().map(|(format, bytes)| (format.to_string(), *bytes)).collect(),
        });
        let bytes_per_token = inventory.bytes_per_token();
        let ceiling = |&bandwidth_gb_s: &u32| Ceiling {
            bandwidth_gb_s,
            decode_tok_s: f64::from(bandwidth_gb_s) * 1e9 / bytes_per_token as f64,
        };
        let report = Report {
            model: checkpoint.name().to_owned(),
            family: info.family.name(),
            dialect: inventory.dialect.clone(),
            revision: revision.map(|(revision, _)| revision.name()),
            revision_source: revision.map(|(_, source)| source),
            layers: info.layers,
            experts: info.experts.map(|(_, all)| all),
            experts_per_token: info.experts.map(|(per_token, _)| per_token),
            vocabulary: info.vocabulary,
            max_context: info.max_context,
            weight_bytes: groups.clone().map(|group| group.bytes).sum(),
            tensors: groups.collect(),
            tables: inventory.tables.iter().map(|(format, bytes)| (format.to_string(), *bytes)).collect(),
            vision_encoder,
            drafts: plan_text::drafts(&setup),
            drafter_bytes: inventory.drafter_bytes,
            unused_tensors: inventory.unused.clone(),
            bytes_per_token,
            speed_ceiling: self.bandwidth.iter().map(ceiling).collect(),
            experts_kept: plan_text::experts(&setup, &resources),
            plan: Plan::for_device(&setup, 0, info.layers),
            further_plans: (1..setup.devices.len())
                .map(|device| Plan::for_device(&setup, device, info.layers))
                .collect(),
        };
        terminal::report(&report, self.json, &report)
    }
}

impl Plan {
    fn for_device(setup: &Setup, device: usize, layers: usize) -> Self {
        let Device { backend, budget, .. } = &setup.devices[device];
        let plan = setup.plan.0[device];
        Self {
            device: backend.info().name.clone(),
            share: plan_text::share(&setup.settings.placement, device, layers),
            budget_bytes: plan.budget,
            budget_source: budget.source(&FLAGS),
            headroom_bytes: plan.headroom,
            weight_bytes: plan.weights,
            streamed_expert_bytes: plan.experts,
            vision_bytes: plan.vision,
            scratch_bytes: plan.scratch,
            cache_bytes: plan.cache,
            total_bytes: plan.total(),
            snapshot_bytes: plan.snapshots,
            context: plan.context,
            chunk: plan.chunk,
            fits: setup.plan.fits(),
            refusal: setup.refusal.as_ref().map(|refusal| refusal.explain(&FLAGS)),
            warning: plan_text::memory_warning(budget, &plan).filter(|_| plan.fits()),
        }
    }
}
