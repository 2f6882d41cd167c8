//! Turns a stage's ops into kernel launches. No device is involved, so kernels can be listed and compiled without one.

mod attention;
mod experts;
mod fusion;
mod hyper_connections;
mod indexer;
mod kv_cache;
mod linear;
mod pieces;
mod shortlist;

use std::collections::HashMap;
use std::sync::Arc;

use minke_graph::ops::{Op, TopK};
use minke_graph::{Bucket, Capacity, MAX_WORK, Node, Precision, Resources, Rows, SlotPlan, Stage, Value};
use minke_wgsl::{Define, Defines};

use crate::abilities::Abilities;
use crate::banks::Banks;
use crate::block::RowSpan;
use crate::launch::{Launch, Resource, View};
use crate::placement::{Placement, Rules};
use crate::shaders::Shaders;
use crate::{CompileError, Kernel, Options, Stress, weight_windows};

type Result<T = ()> = std::result::Result<T, CompileError>;

/// A stage as launches, with the scratch memory that they need.
pub(crate) struct Lowered {
    pub submissions: Vec<Vec<Launch>>,
    /// For each of those, the index of the stage's submission that it is part of.
    pub sources: Vec<usize>,
    /// For each submission that streams experts, by its index: the launches that run once for each wave of experts, and the
    /// table in which they find the expert slot of each routing choice.
    pub waves: HashMap<usize, (Vec<Launch>, View)>,
    pub memory: SlotPlan,
    /// The size of each scratch slot, without margins: first the slots of `memory`, then the ops' temporaries.
    pub slot_words: Vec<usize>,
    /// Words of guard values on each side of a scratch slot.
    pub margin: usize,
}

impl Lowered {
    /// The kernel of every launch.
    pub fn kernels(&self) -> impl Iterator<Item = &Arc<Kernel>> {
        let waves = self.waves.values().map(|(launches, _)| launches);
        self.submissions.iter().chain(waves).flatten().map(|launch| &launch.kernel)
    }
}

pub(crate) struct Context<'a> {
    pub shaders: &'a mut Shaders,
    pub placement: &'a Placement,
    pub banks: &'a Banks,
    /// Words of guard values before the first row of every scratch slot.
    pub margin: usize,
    /// The most multiply-adds in a submission.
    pub max_work: u64,
}

/// The role of the temporary that an op's `scratch` has planned for.
const SCRATCH: &str = "scratch";

struct Lowering<'a> {
    shaders: &'a mut Shaders,
    placement: &'a Placement,
    banks: &'a Banks,
    bucket: Bucket,
    /// The precision of the op that is being lowered.
    precision: Precision,
    lowered: Lowered,
    /// The scratch slot of each role.
    temporaries: HashMap<&'static str, usize>,
    /// The launches of the current submission so far.
    launches: Vec<Launch>,
    /// The multiply-adds that [`make_room`](Self::make_room) has counted in the current submission.
    work: u64,
    max_work: u64,
    /// The index of the op that is being lowered, among the nodes of its submission.
    node: Option<usize>,
    /// The number of ops to come that have been fused into an earlier one.
    fused: usize,
    /// A top-k that has been left to the attention after it.
    deferred_top_k: Option<TopK>,
}

pub(crate) fn lower(
    stage: &Stage,
    Context { shaders, placement, banks, margin, max_work }: Context,
) -> Result<Lowered> {
    let memory = SlotPlan::new(stage);
    let lowered = Lowered {
        submissions: Vec::new(),
        sources: Vec::new(),
        waves: HashMap::new(),
        slot_words: memory.slot_words().to_vec(),
        memory,
        margin,
    };
    let mut lowering = Lowering {
        shaders,
        placement,
        banks,
        bucket: stage.bucket,
        precision: stage.bucket.precision,
        lowered,
        temporaries: HashMap::new(),
        launches: Vec::new(),
        work: 0,
        max_work,
        node: None,
        fused: 0,
        deferred_top_k: None,
    };
    let nodes = Vec::from_iter(stage.nodes());
    let mut later = &nodes[..];
    for (source, submission) in stage.submissions.iter().enumerate() {
        for (index, node) in submission.nodes.iter().enumerate() {
            lowering.node = Some(index);
            later = &later[1..];
            lowering.node(node, later)?;
        }
        let launches = lowering.end_submission()?;
        lowering.lowered.submissions.push(launches);
        lowering.lowered.sources.resize(lowering.lowered.submissions.len(), source);
    }
    Ok(lowering.lowered)
}

/// The kernels that loading and a stage would run on a device with these abilities.
pub fn shaders_of(
    stage: &Stage,
    resources: &Resources,
    capacity: &Capacity,
    options: &Options,
    abilities: &Abilities,
) -> std::result::Result<Vec<Arc<Kernel>>, String> {
    let Stress { window_bytes, bank_bytes, .. } = options.stress;
    let rules =
        Rules { window_bytes: window_bytes.unwrap_or(abilities.binding_bytes()), page: None, shuffle: None };
    let placement = Placement::new(resources, stage.device, rules)
        .map_err(|oversize| format!("{} does not fit one storage binding", oversize.tensor))?;
    let banks = &Banks { capacity: *capacity, bytes: bank_bytes.unwrap_or(abilities.binding_bytes()) };
    let mut shaders = Shaders::new(options, abilities.clone());
    let sample = shaders.get(weight_windows::SAMPLE, Defines::new()).map_err(|error| error.message)?;
    let context =
        Context { shaders: &mut shaders, placement: &placement, banks, margin: 0, max_work: MAX_WORK };
    let lowered = lower(stage, context).map_err(|error| error.message)?;
    Ok(lowered.kernels().cloned().chain([sample]).collect())
}

fn numbers(defines: &[(&str, usize)]) -> Defines {
    defines.iter().map(|&(name, value)| (name.to_owned(), Define::Number(value as u32))).collect()
}

impl Lowering<'_> {
    /// `later` are the stage's nodes after this one.
    fn node(&mut self, node @ Node { op, results, precision, .. }: &Node, later: &[&Node]) -> Result {
        self.precision = *precision;
        if self.fused > 0 {
            self.fused -= 1;
            return self.rest_of_fused(node);
        }
        match op {
            Op::Embed(op) => self.embed(op, results[0]),
            Op::Gather(op) => self.gather(op, results[0]),
            Op::Add(op) => self.add(op, results[0]),
            Op::Bias(op) => self.bias(op, results[0]),
            Op::Scale(op) => self.scale(op, results[0]),
            Op::Norm(op) => self.norm(op, results[0]),
            Op::Project(op) => self.project(op, results),
            Op::SwiGlu(op) => self.swiglu(op, results[0]),
            Op::ArgMax(op) => self.arg_max(op, results[0]),
            Op::Shortlist(op) => self.shortlist(op, results[0]),
            Op::FoldStreams(op) => {
                let router = self.router_after(op, results[0], later);
                self.fused = if router.is_some() { 2 } else { 0 };
                self.fold_streams(op, results, router)
            }
            Op::UnfoldStreams(op) => self.unfold_streams(op, results[0]),
            Op::SumStreams(op) => self.sum_streams(op, results[0]),
            Op::Join(op) => self.join(op, results[0]),
            Op::Engram(op) => self.engram(op, results[0]),
            Op::Store(op) => {
                let compressors = self.compressors_after(op, later);
                self.fused = compressors.len();
                self.store(op, results.first().copied(), &compressors)
            }
            Op::Recall(op) => self.recall(op, results[0]),
            Op::Compress(op) => self.compress(op, results.first().copied()),
            Op::IndexScores(op) => self.index_scores(op, results[0]),
            Op::TopK(op) if self.leaves_to_attention(op, results[0], later) => {
                self.deferred_top_k = Some(op.clone());
                Ok(())
            }
            Op::TopK(op) => self.top_k(op, results[0]),
            Op::SparseAttention(op) => self.sparse_attention(op, results[0]),
            Op::Route(op) => self.route(op, results[0], RowSpan::All),
            Op::Experts(op) => self.experts(op, results[0]),
        }
    }

    fn launch(&mut self, kernel: &'static str, defines: &[(&str, usize)]) -> Result<Launch> {
        self.shaders.get(kernel, numbers(defines)).map(Launch::new)
    }

    /// The defines of a kernel that may run a tiled GEMM: see `wgsl/lib/tiles.wgsl`.
    fn tile_defines(&self) -> [(&'static str, usize); 3] {
        let abilities = self.shaders.abilities();
        [
            ("ROUNDS", (self.precision != Precision::Exact).into()),
            ("BROAD_SUBGROUPS", abilities.broad_subgroups.into()),
            ("F32_MATRICES", abilities.f32_matrices.into()),
        ]
    }

    /// Appends the `tick` that shows that the submission has run, and returns all its launches.
    fn end_submission(&mut self) -> Result<Vec<Launch>> {
        let mut tick = self.launch("tick", &[])?;
        tick.bind("ticks", Resource::Ticks);
        self.launches.push(tick);
        self.work = 0;
        Ok(std::mem::take(&mut self.launches))
    }

    /// Begins another submission, unless the current one has room for so many more multiply-adds.
    fn make_room(&mut self, work: u64) -> Result {
        if self.work > 0 && self.work + work > self.max_work {
            let launches = self.end_submission()?;
            self.lowered.submissions.push(launches);
        }
        self.work += work;
        Ok(())
    }

    fn push(&mut self, launch: &Launch) {
        self.launches.push_mut(launch.clone()).node = self.node;
    }

    fn view(&self, value: Value) -> View {
        View {
            slot: self.lowered.memory.slot(value),
            start: self.lowered.margin + value.start,
            stride: value.stride,
        }
    }

    /// Scratch memory that lasts for one op. Every op that asks for the same role gets the same scratch slot.
    fn temporary(&mut self, role: &'static str, rows: usize, stride: usize) -> View {
        let slot_words = &mut self.lowered.slot_words;
        let slot = *self.temporaries.entry(role).or_insert(slot_words.len());
        slot_words.resize(slot_words.len().max(slot + 1), 0);
        slot_words[slot] = slot_words[slot].max(rows * stride);
        View { slot, start: self.lowered.margin, stride }
    }

    /// The spans of a value's rows, each with the most rows that it can have. Prefill and decode rows take different
    /// kernels.
    fn spans(&self, rows: Rows) -> impl Iterator<Item = (RowSpan, usize)> + use<> {
        let Bucket { prefill_rows, decode_rows, output_rows, .. } = self.bucket;
        let spans = [
            (RowSpan::Prefill, prefill_rows),
            (RowSpan::Decode, decode_rows),
            (RowSpan::Output, output_rows),
        ];
        spans.into_iter().filter(move |&(span, max_rows)| {
            max_rows > 0 && (span == RowSpan::Output) == (rows == Rows::Output)
        })
    }
}
