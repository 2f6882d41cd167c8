//! A compiled stage: everything that replaying it needs, made once.

use std::num::NonZeroU64;
use std::sync::Arc;

use minke_graph::{Counters, Excess, Node, Result, SlotPlan, Stage, Value};
use wgpu::BufferUsages as Usage;

use crate::block::Live;
use crate::buffer_pool::BufferPool;
use crate::device::{Device, Failure};
use crate::kernel::{Access, Kernel};
use crate::launch::{Extent, Launch, Reads, Resource, View};
use crate::lower::Lowered;
use crate::residents::Residents;

/// The largest alignment that WebGPU may ask of a binding's offset.
const BINDING_ALIGN: usize = 256;

pub(crate) struct Plan {
    pub stage: Stage,
    pub submissions: Vec<Submission>,
    pub memory: SlotPlan,
    /// The scratch slots, which hold activations.
    pub slots: Vec<Slot>,
    /// Words of guard values on each side of a scratch slot.
    pub margin: usize,
    /// The host writes the step's parameter block here, and each submission copies it to `block`.
    pub upload: wgpu::Buffer,
    pub block: wgpu::Buffer,
    /// What the host reads back is copied here: the tick sum, then the outputs or the MoE routing choices.
    pub read_back: wgpu::Buffer,
}

pub(crate) struct Slot {
    pub buffer: wgpu::Buffer,
    /// What this plan binds of the buffer, margins included.
    pub bytes: u64,
}

/// The dispatches of one command buffer.
pub(crate) struct Submission {
    pub name: String,
    /// The index of the stage's submission that it is part of.
    pub source: usize,
    pub dispatches: Vec<Dispatch>,
    /// If its op streams experts: the submission that follows once for each wave of them, and the table in which that finds
    /// the expert slot of each routing choice.
    pub wave: Option<(Box<Submission>, View)>,
}

pub(crate) struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    grid: [Extent; 2],
    pub reads: Vec<Reads>,
    pub kernel: Arc<Kernel>,
    /// The index of its op among the nodes of the submission.
    pub node: Option<usize>,
}

impl Plan {
    /// The buffer that holds a value's activation block, and the byte offset of the block's first row.
    pub fn locate(&self, value: Value) -> (&wgpu::Buffer, u64) {
        (&self.slots[self.memory.slot(value)].buffer, 4 * self.margin as u64)
    }
}

impl Submission {
    /// The dispatches that have work in this step, with their workgroups.
    pub fn live(&self, live: &Live) -> impl Iterator<Item = (&Dispatch, [u32; 2])> {
        let grids = self
            .dispatches
            .iter()
            .map(|dispatch| (dispatch, dispatch.grid.map(|extent| extent.resolve(live))));
        grids.filter(|(_, grid)| !grid.contains(&0))
    }

    /// Records the dispatches that have work in this step, in one compute pass.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, live: &Live, counters: &mut Counters) {
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
        for (dispatch, grid) in self.live(live) {
            dispatch.record(&mut pass, grid, live, counters);
        }
    }
}

impl Dispatch {
    pub fn record(
        &self,
        pass: &mut wgpu::ComputePass,
        [x, y]: [u32; 2],
        live: &Live,
        counters: &mut Counters,
    ) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(x, y, 1);
        counters.dispatches += 1;
        let dense = self.reads.iter().filter(|reads| reads.experts.is_none());
        counters.dense_bytes += dense.map(|reads| reads.total_bytes(live)).sum::<u64>();
    }
}

/// Makes plans, and holds what they share.
pub(crate) struct Compiler {
    bounds_checks: bool,
    slots: BufferPool,
    uploads: BufferPool,
    blocks: BufferPool,
    read_backs: BufferPool,
}

impl Compiler {
    pub fn new(bounds_checks: bool) -> Self {
        Self {
            bounds_checks,
            slots: BufferPool::new("values", Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST),
            uploads: BufferPool::new("upload", Usage::MAP_WRITE | Usage::COPY_SRC),
            blocks: BufferPool::new("block", Usage::STORAGE | Usage::UNIFORM | Usage::COPY_DST),
            read_backs: BufferPool::new("read-back", Usage::MAP_READ | Usage::COPY_DST),
        }
    }

    /// Allocates scratch slots of these sizes ahead of the plans that will share them.
    pub fn reserve(&mut self, device: &mut Device, slot_words: &[usize]) -> Result<()> {
        let sizes = slot_words.iter().map(|&words| (4 * words as u64).min(device.abilities.binding_bytes()));
        self.slots.lease(device, &Vec::from_iter(sizes)).map(drop)
    }

    pub fn compile(
        &mut self,
        device: &mut Device,
        residents: &Residents,
        stage: &Stage,
        Lowered { submissions, sources, waves, memory, slot_words, margin }: Lowered,
        block_words: usize,
    ) -> Result<Plan, Failure> {
        let sizes: Vec<_> = slot_words.iter().map(|words| 4 * (words + 2 * margin) as u64).collect();
        let block_bytes = (4 * block_words as u64).next_power_of_two();
        for &bytes in sizes.iter().chain([&block_bytes]) {
            device.check_binding("a step's activations", bytes, Excess::Rows)?;
        }
        let slots = self.slots.lease(device, &sizes)?.into_iter().zip(sizes);
        let words = |values: &[Value]| -> usize {
            values.iter().map(|value| stage.bucket.rows(value.rows) * value.stride).sum()
        };
        let choices = stage.nodes().filter_map(Node::fetch).map(|(op, _)| 2 * words(&[op.choices]));
        let output_words = choices.fold(words(&stage.outputs), usize::max);
        let mut plan = Plan {
            stage: stage.clone(),
            submissions: Vec::new(),
            memory,
            slots: slots.map(|(buffer, bytes)| Slot { buffer, bytes }).collect(),
            margin,
            upload: self.uploads.lease_one(device, block_bytes)?,
            block: self.blocks.lease_one(device, block_bytes)?,
            read_back: self.read_backs.lease_one(device, 4 * (1 + output_words) as u64)?,
        };
        for (index, (launches, source)) in submissions.iter().zip(sources).enumerate() {
            let submission = &stage.submissions[source];
            let mut compile = |launches: &[Launch], wave| {
                let dispatches = self.dispatches(device, residents, &plan, launches);
                dispatches.map(|dispatches| Submission { name: submission.name(), source, dispatches, wave })
            };
            let wave = match waves.get(&index) {
                Some((wave_launches, slot_table)) => {
                    Some((Box::new(compile(wave_launches, None)?), *slot_table))
                }
                None => None,
            };
            let submission = compile(launches, wave)?;
            plan.submissions.push(submission);
        }
        device.check()?;
        Ok(plan)
    }

    fn dispatches(
        &mut self,
        device: &mut Device,
        residents: &Residents,
        plan: &Plan,
        launches: &[Launch],
    ) -> Result<Vec<Dispatch>, Failure> {
        // All parameters and tables of a submission share a buffer.
        let arguments: Vec<_> = launches.iter().map(Launch::arguments).collect();
        let padded = |words: &[u32]| (4 * words.len()).next_multiple_of(BINDING_ALIGN);
        let mut bytes = Vec::new();
        for resource in arguments.iter().flatten() {
            if let Resource::Table(words) = resource {
                let end = bytes.len() + padded(words);
                bytes.extend_from_slice(bytemuck::cast_slice(words));
                bytes.resize(end, 0);
            }
        }
        let tables =
            device.buffer("tables", bytes.len() as u64, Usage::STORAGE | Usage::UNIFORM | Usage::COPY_DST)?;
        device.queue.write_buffer(&tables, 0, &bytes);

        let mut next_table = 0;
        let mut dispatches = Vec::new();
        for (Launch { kernel, grid, reads, node, .. }, arguments) in launches.iter().zip(&arguments) {
            let pipeline = device.pipeline(kernel, self.bounds_checks)?;
            let entries = kernel.bindings.iter().zip(arguments).map(|(binding, resource)| {
                // A size of 0 binds the whole buffer.
                let (buffer, offset, size) = match resource {
                    Resource::Slot(slot) => (&plan.slots[*slot].buffer, 0, plan.slots[*slot].bytes),
                    Resource::Window(window) => (&residents.windows[*window], 0, 0),
                    Resource::Constant(id) => (&residents.constants[id], 0, 0),
                    Resource::Cache(id, bank) => (&residents.caches[id][*bank], 0, 0),
                    Resource::Block => {
                        (&plan.block, 0, if binding.access == Access::Uniform { 16 } else { 0 })
                    }
                    Resource::Ticks => (&residents.ticks.buffer, 0, 0),
                    Resource::Table(words) => {
                        next_table += padded(words);
                        (&tables, (next_table - padded(words)) as u64, 4 * words.len() as u64)
                    }
                };
                let resource = wgpu::BufferBinding { buffer, offset, size: NonZeroU64::new(size) };
                wgpu::BindGroupEntry {
                    binding: binding.number,
                    resource: wgpu::BindingResource::Buffer(resource),
                }
            });
            let bindings = device.bind_group(&pipeline, &entries.collect::<Vec<_>>());
            dispatches.push(Dispatch {
                pipeline: pipeline.raw,
                bindings,
                grid: *grid,
                reads: reads.clone(),
                kernel: kernel.clone(),
                node: *node,
            });
        }
        Ok(dispatches)
    }
}
