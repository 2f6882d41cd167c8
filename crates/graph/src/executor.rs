//! Runs compiled graphs across devices, with pipeline parallelism where there are several.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use futures_util::future::join_all;

use crate::{
    Backend, CacheRange, Capacity, Counters, DeviceInfo, Graph, PlanId, Resources, Result, SlotEnvelope,
    Stage, Step, Value,
};

/// A graph that is compiled and ready to replay.
#[derive(Debug)]
pub struct Program {
    graph: Graph,
    plans: Vec<PlanId>,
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

    fn part(&self, blocks: &[Value], rows: &Range<usize>) -> Self {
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

    /// Whether a block is still needed after the first `done` stages have run.
    fn needs(&self, block: usize, done: usize) -> bool {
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
        Ok(Program { plans: plans.collect::<Result<_>>()?, graph })
    }

    /// Hot-reloads edited kernels on every backend, and says whether there were any.
    pub fn refresh(&mut self) -> bool {
        self.backends.iter_mut().fold(false, |changed, backend| backend.refresh() | changed)
    }

    /// Runs a step. `held` has the graph's inputs, if it takes any. With [pipeline
    /// parallelism](crate::Placement::pipeline_depth), a step may have several times the bucket's prefill rows, and is
    /// cut into micro-batches.
    pub async fn run(&mut self, program: &Program, step: &Step, mut held: Results) -> Result<Results> {
        let Graph { stages, inputs, .. } = &program.graph;
        if self.resources.placement().pipeline_depth() == 1 {
            return self.run_pipeline(program, &mut [(step, &mut held)]).await.map(|()| held);
        }
        let cuts = step.cuts(&stages[0].bucket).into_iter();
        let mut parts = Vec::from_iter(cuts.map(|rows| (step.part(rows.clone()), held.part(inputs, &rows))));
        self.run_pipeline(program, &mut Vec::from_iter(parts.iter_mut().map(|(step, held)| (&*step, held))))
            .await?;
        let mut whole = Results::default();
        for (block, rows) in parts.into_iter().flat_map(|(_, results)| results.0) {
            whole.0.entry(block).or_default().extend(rows);
        }
        Ok(whole)
    }

    /// The pipeline's schedule. In each round every micro-batch advances by one stage, staying one stage behind the
    /// micro-batch before it, and all devices work at once.
    async fn run_pipeline(&mut self, program: &Program, parts: &mut [(&Step, &mut Results)]) -> Result<()> {
        let stages = &program.graph.stages;
        for (step, _) in parts.iter() {
            step.assert_fits(&stages[0].bucket, &self.capacity);
        }
        for round in 0..stages.len() + parts.len() - 1 {
            let moving = (round + 1).saturating_sub(stages.len())..parts.len().min(round + 1);
            let mut queues = Vec::from_iter(self.backends.iter_mut().map(|backend| (backend, Vec::new())));
            for (number, part) in moving.clone().zip(&mut parts[moving.clone()]) {
                queues[stages[round - number].device].1.push((round - number, part));
            }
            let work = queues.into_iter().rev().map(|(backend, queue)| async move {
                for (index, (step, held)) in queue {
                    let Stage { inputs, outputs, .. } = &stages[index];
                    let inputs = Vec::from_iter(inputs.iter().map(|value| held.0[&value.block].as_slice()));
                    let blocks = backend.run(program.plans[index], step, &inputs).await?;
                    held.0.extend(outputs.iter().map(|value| value.block).zip(blocks));
                    held.0.retain(|&block, _| program.needs(block, index + 1));
                }
                Ok(())
            });
            join_all(work).await.into_iter().collect::<Result<()>>()?;
            for number in moving {
                let stage = &stages[round - number];
                let step = parts[number].0;
                let crossed = stage.inputs.iter().filter(|value| !program.graph.inputs.contains(value));
                self.crossed_bytes +=
                    crossed.map(|value| 4 * (step.live(value.rows) * value.stride) as u64).sum::<u64>();
                self.mirror(stage, step).await?;
            }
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
