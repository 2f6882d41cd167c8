//! Runs one step of a plan: uploads the parameter block, submits the command buffers, and reads back once. While it
//! waits, it may record the next step: see `lookahead`.
//!
//! Only expert streaming makes the host wait in between, for the routing choices and for storage. No submission ever waits
//! for the host.

use std::collections::HashMap;
use std::time::Instant;

use minke_graph::ops::{Experts, Fetch};
use minke_graph::{Counters, PlanId, Result, Step, Value, let_others_start};

use crate::backend::Loaded;
use crate::block::{Live, RowSpan};
use crate::device::{After, Device};
use crate::launch::View;
use crate::lookahead::{Commands, Lookahead};
use crate::plan::{Plan, Submission};
use crate::timing::Timer;
use crate::{GapProbe, Stress, guards};

pub(crate) struct Replay<'a> {
    pub device: &'a mut Device,
    pub loaded: &'a mut Loaded,
    pub plan: &'a Plan,
    pub timer: Option<&'a Timer>,
    pub gap_probe: Option<&'a mut GapProbe>,
    pub stress: Stress,
    pub live: Live,
}

/// A submission that has been made, and the tick sum to expect once it has run.
struct Submitted {
    after: After,
    ticks: u32,
}

impl<'a> Replay<'a> {
    /// `id` is the plan's, and `block` the step's parameter block.
    pub async fn run(
        mut self,
        id: PlanId,
        step: &Step,
        block: &[u32],
        inputs: &[&[f32]],
        lookahead: &mut Lookahead,
    ) -> Result<Vec<Vec<f32>>> {
        let Self { plan, timer, stress, .. } = self;
        // A browser has no clock.
        let now = || timer.map(|_| Instant::now());
        let start = now();
        let mut submitted = None;

        self.device.write(&plan.upload, bytemuck::cast_slice(block)).await?;
        if stress.guards {
            guards::set(self.device, plan);
        }
        for (value, rows) in plan.stage.inputs.iter().zip(inputs) {
            let (buffer, offset) = plan.locate(*value);
            self.device.queue.write_buffer(buffer, offset, bytemuck::cast_slice(rows));
            self.loaded.residents.ticks.note_writes();
        }

        let mut recorded_ahead = lookahead.take(id, &self.live).into_iter();
        self.device.counters.recorded_ahead += recorded_ahead.len() as u64;
        let mut last = self.latest();
        let mut second_last = None;
        for (index, submission) in plan.submissions.iter().enumerate() {
            let commands = recorded_ahead.next().unwrap_or_else(|| self.record(index, &self.live, 0));
            submitted = submitted.or_else(now);
            let previous = std::mem::replace(&mut last, self.submit(commands));
            if let Some(probe) = &mut self.gap_probe {
                probe.end();
            }
            second_last.clone_from(&previous.after);
            if let Some((op, wave)) = self.fetch(index).zip(submission.wave.as_ref()) {
                self.stream_experts(op, wave, previous).await?;
            }
        }

        // With pipeline parallelism, a stage may end in streamed experts, so the outputs are copied after the last wave. If
        // this copy is lost, the tick sum is stale.
        if plan.submissions.last().is_some_and(|submission| submission.wave.is_some()) {
            let mut encoder = self.device.encoder("outputs");
            self.copy_back(&mut encoder, &plan.stage.outputs);
            self.device.queue.submit([encoder.finish()]);
        }

        let_others_start().await;
        self.record_ahead(id, lookahead);
        // wgpu frees finished command buffers as it polls. This way, only the last is left for when the device is idle.
        if second_last.is_some() {
            self.device.poll(second_last)?;
        }
        if let Some(probe) = &mut self.gap_probe {
            probe.begin();
        }
        let outputs = self.read_back(&plan.stage.outputs, self.latest()).await?;
        if let (Some(timer), [Some(start), Some(submitted), Some(finished)]) =
            (timer, [start, submitted, now()])
        {
            timer.report([start, submitted, finished], plan, &self.live, self.device).await?;
        }
        if stress.guards {
            guards::check(self.device, plan, step).await?;
        }
        Ok(outputs)
    }

    /// Records the submission with this index, for a step of these sizes. `earlier` submissions will be made before it.
    fn record(&self, index: usize, live: &Live, earlier: usize) -> Commands {
        let Self { plan, .. } = *self;
        let submission = &plan.submissions[index];
        let mut encoder = self.encoder(submission, live, earlier);
        let mut counters = Counters::default();
        match self.timer {
            Some(timer) => timer.record(index, plan, &mut encoder, live, &mut counters),
            None => submission.record(&mut encoder, live, &mut counters),
        }
        if let Some((op, _)) = self.fetch(index + 1) {
            self.copy_back(&mut encoder, &choices(op));
        } else if index + 1 == plan.submissions.len() && submission.wave.is_none() {
            self.copy_back(&mut encoder, &plan.stage.outputs);
        }
        Commands { buffer: encoder.finish(), counters }
    }

    /// Records the next step, if this one decodes. Not so with expert streaming, where the device has little left to do by now,
    /// nor with a timer, whose queries are still in use.
    fn record_ahead(&self, id: PlanId, lookahead: &mut Lookahead) {
        let Self { plan, live, .. } = *self;
        // A drafter's passes have no output rows. They run between the model's steps, and must not displace their recording.
        let is_drafter = plan.stage.bucket.output_rows == 0;
        let streams = plan.submissions.iter().any(|submission| submission.wave.is_some());
        if live.rows(RowSpan::Prefill) > 0 || is_drafter || streams || self.timer.is_some() {
            return;
        }
        let next = live.next();
        let count = if lookahead.expects(id, &live) { plan.submissions.len() } else { 0 };
        lookahead.expect(id, next, (0..count).map(|index| self.record(index, &next, index)).collect());
    }

    /// The op that the submission with this index streams experts for, if any.
    fn fetch(&self, index: usize) -> Option<(&'a Experts, Fetch)> {
        self.plan.stage.submissions[self.plan.submissions.get(index)?.source].nodes[0].fetch()
    }

    /// Expert streaming: reads the routing choices back from the submission `routed`, and runs the routed experts wave by
    /// wave as they reach their expert slots. The shared expert is submitted already, and runs meanwhile.
    async fn stream_experts(
        &mut self,
        (op, Fetch { pool, predicted }): (&Experts, Fetch),
        (wave, slot_table): &(Box<Submission>, View),
        routed: Submitted,
    ) -> Result<()> {
        let values = choices(op);
        let blocks: Vec<Vec<u32>> = self.read_back(&values, routed).await?;
        let ids = Vec::from_iter(values.iter().zip(&blocks).map(|(value, block)| {
            Vec::from_iter((0..block.len() / value.stride).flat_map(|row| &block[value.row(row)]).copied())
        }));
        let pools = [pool].into_iter().chain(predicted.map(|(next, _)| next));
        let count = |pool: usize| self.loaded.resources.pools()[pool].experts.gate.count;
        if pools.zip(&ids).any(|(pool, ids)| ids.iter().any(|&id| id as usize >= count(pool))) {
            return Err(self.device.failed("the router chose an expert that does not exist"));
        }
        let streamer = self.loaded.streamer.as_mut().expect("expert slots have a streamer");
        streamer.begin(pool, &ids[0]);
        if let Some((next_pool, _)) = predicted {
            streamer.prefetch(next_pool, &ids[1]);
        }

        // Choices of experts that are in another wave point at the slot past the last, which is empty.
        let empty_slot = self.loaded.placement.slabs(op.routed.gate).len() as u32;
        let mut earlier = None;
        while let Some(filled) = self.loaded.next_wave(self.device, pool)? {
            let slots = HashMap::<_, _>::from_iter(filled);
            let table =
                Vec::from_iter(ids[0].iter().map(|id| slots.get(id).map_or(empty_slot, |&slot| slot as u32)));
            let buffer = &self.plan.slots[slot_table.slot].buffer;
            self.device.queue.write_buffer(buffer, 4 * slot_table.start as u64, bytemuck::cast_slice(&table));
            self.loaded.residents.ticks.note_writes();
            let mut encoder = self.encoder(wave, &self.live, 0);
            let mut counters = Counters::default();
            wave.record(&mut encoder, &self.live, &mut counters);
            let submitted = self.submit(Commands { buffer: encoder.finish(), counters });
            // Staging memory is freed only as waves finish, so wait for the wave before this one.
            if earlier.is_some() {
                self.device.poll(earlier)?;
            }
            earlier = submitted.after;
        }
        Ok(())
    }

    /// `earlier` submissions will be made before this one.
    fn encoder(&self, submission: &Submission, live: &Live, earlier: usize) -> wgpu::CommandEncoder {
        let mut encoder = self.device.encoder(&submission.name);
        // Every submission copies the parameter block. Otherwise, after a lost submission, the rest would write the KV cache
        // at the positions of the step before.
        if self.stress.lose_block != Some(self.device.counters.submissions + earlier as u64) {
            encoder.copy_buffer_to_buffer(&self.plan.upload, 0, &self.plan.block, 0, live.block_bytes);
        }
        encoder
    }

    fn submit(&mut self, Commands { buffer, counters }: Commands) -> Submitted {
        let number = Some(self.device.counters.submissions);
        self.device.counters =
            [self.device.counters, Counters { submissions: 1, ..counters }].into_iter().sum();
        self.loaded.residents.ticks.expect(self.device, self.stress.lose_writes == number);
        if self.stress.lose_device == number {
            self.device.destroy();
        }
        let after = (self.stress.lose_submission != number).then(|| self.device.queue.submit([buffer]));
        Submitted { after: after.flatten(), ..self.latest() }
    }

    /// Stands for all submissions so far.
    fn latest(&self) -> Submitted {
        Submitted { after: None, ticks: self.loaded.residents.ticks.sum }
    }

    fn live_bytes(&self, value: &Value) -> u64 {
        4 * (self.live.rows(value.rows.into()) * value.stride) as u64
    }

    /// Records copies to the read-back buffer: the tick sum, and then the activation block of each value.
    fn copy_back(&self, encoder: &mut wgpu::CommandEncoder, values: &[Value]) {
        encoder.copy_buffer_to_buffer(&self.loaded.residents.ticks.buffer, 0, &self.plan.read_back, 0, 4);
        let mut at = 4;
        for value in values {
            let (buffer, offset) = self.plan.locate(*value);
            let bytes = self.live_bytes(value);
            encoder.copy_buffer_to_buffer(buffer, offset, &self.plan.read_back, at, bytes);
            at += bytes;
        }
    }

    /// Waits for a submission, and returns the values that it copied back. Fails if the tick sum shows that work was lost.
    async fn read_back<T: bytemuck::Pod>(
        &mut self,
        values: &[Value],
        Submitted { after, ticks: expected }: Submitted,
    ) -> Result<Vec<Vec<T>>> {
        let sizes = Vec::from_iter(values.iter().map(|value| self.live_bytes(value)));
        let split = |mut bytes: &[u8]| {
            let mut take =
                |size: u64| bytes.split_off(..size as usize).expect("the read-back holds every value");
            let ticks: u32 = bytemuck::pod_read_unaligned(take(4));
            (ticks, sizes.iter().map(|&size| bytemuck::pod_collect_to_vec(take(size))).collect())
        };
        let (ticks, blocks) =
            self.device.read(&self.plan.read_back, 4 + sizes.iter().sum::<u64>(), after, split).await?;
        if ticks != expected {
            let what = "a submission did not finish, as when memory runs out or the system stops the GPU";
            return Err(self.device.failed(what));
        }
        Ok(blocks)
    }
}

/// The routing choices of an op, and then those that it predicts for a later layer, if any.
fn choices(op: &Experts) -> Vec<Value> {
    let predicted = op.fetch.and_then(|fetch| fetch.predicted);
    [op.choices].into_iter().chain(predicted.map(|(_, choices)| choices)).collect()
}
