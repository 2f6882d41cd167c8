//! Runs compiled graphs across devices, with pipeline parallelism where there are several.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use futures_util::future::join_all;

use crate::pipeline::MicroBatch;
use crate::{
    Backend, CacheRange, Capacity, Counters, DeviceInfo, Graph, PendingStep, PlanId, Resources, Result,
    SlotEnvelope, Stage, Step, Value,
};

/// A graph that is compiled and ready to replay.
#[derive(Clone, Debug)]
pub struct Program {
    graph: Arc<Graph>,
    plans: Arc<[PlanId]>,
}

/// The activation blocks that the host holds, by number: a graph's inputs before a step, and its results after it.
#[derive(Clone, Debug, Default)]
pub struct Results(HashMap<usize, Vec<f32>>);

impl Results {
    /// Supplies the step's rows of the whole block that `value` is part of.
    pub fn insert(&mut self, value: Value, block: Vec<f32>) {
        self.0.insert(value.block, block);
    }

    /// One row of a value.
    pub fn row(&self, value: Value, row: usize) -> &[f32] {
        &self.0[&value.block][value.row(row)]
    }

    pub(crate) fn block(&self, value: Value) -> &[f32] {
        &self.0[&value.block]
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(usize) -> bool) {
        self.0.retain(|&block, _| keeps(block));
    }

    /// Appends the rows of the next micro-batch.
    pub(crate) fn followed_by(mut self, next: Self) -> Self {
        for (block, rows) in next.0 {
            self.0.entry(block).or_default().extend(rows);
        }
        self
    }

    pub(crate) fn part(&self, blocks: &[Value], rows: &Range<usize>) -> Self {
        let slice =
            |value: &Value| self.0[&value.block][rows.start * value.stride..rows.end * value.stride].to_vec();
        Self(blocks.iter().map(|value| (value.block, slice(value))).collect())
    }
}

impl Program {
    /// What was compiled.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn plan(&self, stage: usize) -> PlanId {
        self.plans[stage]
    }

    /// Whether a block is still needed after the first `done` stages have run.
    pub(crate) fn needs(&self, block: usize, done: usize) -> bool {
        let inputs = self.graph.stages[done..].iter().flat_map(|stage| &stage.inputs);
        inputs.chain(self.graph.results.iter().map(|(_, value)| value)).any(|value| value.block == block)
    }
}

/// Runs graphs on one backend or several, and carries activations from each device to the next.
pub struct Executor {
    backends: Vec<Box<dyn Backend>>,
    resources: Arc<Resources>,
    capacity: Capacity,
    crossed_bytes: u64,
}

impl Executor {
    /// Gives each backend its share of the resources. `progress` is called with the bytes of each batch of weights.
    pub async fn load(
        mut backends: Vec<Box<dyn Backend>>,
        resources: Resources,
        capacity: Capacity,
        progress: &dyn Fn(u64),
    ) -> Result<Self> {
        assert_eq!(backends.len(), resources.placement().devices());
        let resources = resources.for_loading();
        // Remote ranks come last in the list. Starting them first lets them load while the local devices do.
        let all = backends.iter_mut().enumerate().rev();
        let loads =
            join_all(all.map(|(device, backend)| backend.load(&resources, device, capacity, progress)));
        loads.await.into_iter().collect::<Result<()>>()?;
        Ok(Self { backends, resources, capacity, crossed_bytes: 0 })
    }

    /// Reopens and reloads every backend, as after a lost device. The KV cache is then empty, and no earlier program
    /// may be run.
    pub async fn rebuild(&mut self) -> Result<()> {
        for (device, backend) in self.backends.iter_mut().enumerate() {
            // The old backend is dropped before the new one loads: there is no room for the weights twice.
            *backend = backend.reopen().await?;
            backend.load(&self.resources, device, self.capacity, &|_| {}).await?;
        }
        Ok(())
    }

    /// One more backend on the first device, with nothing loaded.
    pub async fn another_backend(&self) -> Result<Box<dyn Backend>> {
        self.backends[0].reopen().await
    }

    /// What was loaded.
    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    /// The sizes of the caches.
    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    /// The devices, in order.
    pub fn devices(&self) -> impl Iterator<Item = &DeviceInfo> {
        self.backends.iter().map(|backend| backend.info())
    }

    /// Totals over all backends.
    pub fn counters(&self) -> Counters {
        let transfers = Counters { crossed_bytes: self.crossed_bytes, ..Counters::default() };
        self.backends.iter().map(|backend| backend.counters()).chain([transfers]).sum()
    }

    /// Sets scratch memory aside for graphs no larger than these.
    pub fn reserve(&mut self, graphs: &[Graph]) -> Result<()> {
        let mut envelopes = vec![SlotEnvelope::default(); self.backends.len()];
        for stage in graphs.iter().flat_map(|graph| &graph.stages) {
            envelopes[stage.device].cover(stage);
        }
        for (backend, slots) in self.backends.iter_mut().zip(&envelopes) {
            backend.reserve(slots)?;
        }
        Ok(())
    }

    /// Compiles the pipelines of these graphs ahead of time, one backend after another. `progress` gets the number of that
    /// backend's pipelines that are done, and its number in all.
    pub fn precompile(&mut self, graphs: Vec<Graph>, progress: &dyn Fn(usize, usize)) -> Result<()> {
        let mut stages = vec![Vec::new(); self.backends.len()];
        for stage in graphs.into_iter().flat_map(|graph| graph.stages) {
            stages[stage.device].push(stage);
        }
        for (backend, stages) in self.backends.iter_mut().zip(&stages) {
            backend.precompile(stages, progress)?;
        }
        Ok(())
    }

    /// Compiles each stage on its backend.
    pub fn compile(&mut self, graph: Graph) -> Result<Program> {
        let plans = graph.stages.iter().map(|stage| self.backends[stage.device].compile(stage));
        Ok(Program { plans: plans.collect::<Result<_>>()?, graph: graph.into() })
    }

    /// Hot-reloads edited kernels on every backend, and says whether there were any.
    pub fn refresh(&mut self) -> bool {
        self.backends.iter_mut().fold(false, |changed, backend| backend.refresh() | changed)
    }

    /// Runs a step. `inputs` has the graph's inputs, if it takes any.
    pub async fn run(&mut self, program: &Program, step: &Step, inputs: Results) -> Result<Results> {
        self.finish(self.prepare(program, step, inputs), &mut []).await
    }

    /// Checks a step, and runs nothing yet. With [pipeline parallelism](crate::Placement::pipeline_depth), it may have several
    /// times the bucket's prefill rows, and is cut into micro-batches.
    pub fn prepare(&self, program: &Program, step: &Step, inputs: Results) -> PendingStep {
        let pending = PendingStep::new(program, step, inputs);
        assert!(pending.micro_batches.len() <= self.resources.placement().pipeline_depth());
        for micro_batch in &pending.micro_batches {
            micro_batch.step.assert_fits(&program.graph.stages[0].bucket, &self.capacity);
        }
        pending
    }

    /// Runs a step to its end. The `later` steps, which must be of other sequences, follow it through the devices meanwhile.
    ///
    /// This is the pipeline's schedule. In each round, a micro-batch advances by one stage if the one before it is through that
    /// stage, and all devices work at once. Remote ranks go on with the later steps while the caller samples.
    pub async fn finish(
        &mut self,
        mut pending: PendingStep,
        later: &mut [&mut PendingStep],
    ) -> Result<Results> {
        // A step that runs alone, such as a drafter's, may come between the stages of others, and cannot see which have started.
        let is_alone = later.is_empty();
        loop {
            let is_finished = pending.remaining().is_empty();
            // An LM head that is tied to the embedding takes a step back to the first device. That stage is short, so its round
            // waits for no other device.
            let only_first_device = matches!(pending.remaining(), [Stage { device: 0, .. }]);
            let later = later.iter_mut().flat_map(|step| &mut step.micro_batches);
            let mut queues = self.ready_by_device(pending.micro_batches.iter_mut().chain(later));
            if !is_alone {
                self.start_in_background(&mut queues);
            }
            if is_finished {
                return Ok(pending.into_results());
            }
            if only_first_device {
                queues.truncate(1);
            }
            self.run_round(queues).await?;
        }
    }

    /// For each device, the micro-batches that may go through a stage on it now.
    fn ready_by_device<'a>(
        &self,
        in_order: impl Iterator<Item = &'a mut MicroBatch>,
    ) -> Vec<Vec<&'a mut MicroBatch>> {
        let mut queues = Vec::from_iter(self.backends.iter().map(|_| Vec::new()));
        let mut done_by_previous = usize::MAX;
        for micro_batch in in_order {
            let done = micro_batch.done;
            if let Some(stage) = micro_batch.next_stage().filter(|_| done < done_by_previous) {
                queues[stage.device].push(micro_batch);
            }
            done_by_previous = done;
        }
        queues
    }

    /// Has each backend that can work in the background begin on its queue, unless it has begun already.
    fn start_in_background(&mut self, queues: &mut [Vec<&mut MicroBatch>]) {
        for (backend, queue) in self.backends.iter_mut().zip(queues) {
            let is_free = queue.iter().all(|micro_batch| !micro_batch.is_started);
            if let Some(first) = queue.first_mut().filter(|_| is_free) {
                first.start(backend.as_mut());
            }
        }
    }

    /// Takes each micro-batch of each device's queue through one stage.
    async fn run_round(&mut self, mut queues: Vec<Vec<&mut MicroBatch>>) -> Result<()> {
        // Remote ranks come last in the list, and must have their work before the CPU backend blocks on its own.
        let work = self.backends.iter_mut().zip(&mut queues).rev().map(|(backend, queue)| async move {
            for micro_batch in queue {
                micro_batch.advance(backend.as_mut()).await?;
            }
            Ok(())
        });
        join_all(work).await.into_iter().collect::<Result<()>>()?;
        for MicroBatch { program, step, done, .. } in queues.into_iter().flatten() {
            let stage = &program.graph.stages[*done - 1];
            let crossed = stage.inputs.iter().filter(|value| !program.graph.inputs.contains(value));
            self.crossed_bytes +=
                crossed.map(|value| 4 * (step.live(value.rows) * value.stride) as u64).sum::<u64>();
            self.mirror(stage, step).await?;
        }
        Ok(())
    }

    /// Copies the KV cache entries that a stage has just written to the later devices that read them.
    async fn mirror(&mut self, stage: &Stage, step: &Step) -> Result<()> {
        let mut ranges = Vec::new();
        for &cache in &stage.mirrored {
            for run in step.runs() {
                let sequence = &step.sequences[run[0].sequence];
                let [first, end] = [0, run.len()].map(|row| (run[0].position + row) / cache.ratio());
                ranges.extend(cache.ranges(&self.capacity, sequence, first..end));
            }
        }
        for (holders, ranges) in self.by_holders(&ranges) {
            let bytes = self.backends[stage.device].read_caches(ranges).await?;
            for device in holders.skip(1) {
                self.backends[device].write_caches(ranges, &bytes).await?;
                self.crossed_bytes += bytes.len() as u64;
            }
        }
        Ok(())
    }

    /// Reads these KV cache ranges, concatenated.
    pub async fn read_caches(&mut self, ranges: &[CacheRange]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for (holders, ranges) in self.by_holders(ranges) {
            let part = self.backends[*holders.start()].read_caches(ranges).await?;
            // A snapshot has many MB, and copies of such sizes leave holes in the heap.
            if bytes.is_empty() { bytes = part } else { bytes.extend(part) }
        }
        Ok(bytes)
    }

    /// The reverse of [`read_caches`](Self::read_caches), on every device that holds them.
    pub async fn write_caches(&mut self, ranges: &[CacheRange], mut bytes: &[u8]) -> Result<()> {
        for (holders, ranges) in self.by_holders(ranges) {
            let len: usize = ranges.iter().map(|range| range.bytes(&self.capacity).len()).sum();
            let share = bytes.split_off(..len).expect("the bytes fill the ranges");
            for device in holders {
                self.backends[device].write_caches(ranges, share).await?;
            }
        }
        Ok(())
    }

    /// Splits `ranges` into runs that the same devices hold.
    fn by_holders<'a>(&self, ranges: &'a [CacheRange]) -> Vec<(RangeInclusive<usize>, &'a [CacheRange])> {
        let holders = |range: &CacheRange| self.resources.cache_holders(range.cache);
        ranges.chunk_by(|a, b| holders(a) == holders(b)).map(|run| (holders(&run[0]), run)).collect()
    }
}
