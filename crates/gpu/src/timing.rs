//! Timestamps around each dispatch of a step.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use minke_graph::{Counters, Result};
use wgpu::BufferUsages as Usage;

use crate::Kernel;
use crate::block::Live;
use crate::device::Device;
use crate::plan::Plan;

/// The most timestamps that a query set holds. A dispatch takes two. Metal allows only 32 sets, so submissions share them.
const QUERIES: u32 = 4096;

/// Where a step's time went.
#[derive(Debug)]
pub struct StepTimes {
    /// When the backend got the step.
    pub start: Instant,
    /// From `start` until the host had recorded the first command buffer.
    pub recording: Duration,
    /// From the end of `recording` until the results could be read.
    pub waiting: Duration,
    /// Time spent afterwards on fetching the timestamps, which is no part of the step.
    pub overhead: Duration,
    /// The time of each dispatch. Empty on a device without timestamps.
    pub spans: Vec<Span>,
}

/// The time that one dispatch took, and the weights that it read.
#[derive(Debug)]
pub struct Span {
    /// The op's scope in the model, and its name. `None` for the `tick` that ends a submission.
    pub node: Option<(String, &'static str)>,
    /// The kernel that ran.
    pub kernel: Arc<Kernel>,
    /// Seconds on the device's clock, from the start of the step's first dispatch.
    pub time: std::ops::Range<f64>,
    /// Bytes of weights read, each as often as it was read. For experts it is an upper bound.
    pub bytes: u64,
    /// Bytes of weights read, each counted once: the least that any kernel could read. For experts it is an upper bound.
    pub floor: u64,
}

pub(crate) struct Timer {
    probe: mpsc::Sender<StepTimes>,
    within_passes: bool,
    /// Query sets, each with the buffer that it is resolved to.
    sets: Vec<(wgpu::QuerySet, wgpu::Buffer)>,
    /// For each submission of the step, its set and its first query. Empty on a device without timestamps.
    places: Vec<(usize, u32)>,
}

impl Timer {
    pub fn new(probe: mpsc::Sender<StepTimes>, device: &Device, per_pass: bool) -> Self {
        let within_passes =
            !per_pass && device.features().contains(wgpu::Features::TIMESTAMP_QUERY_INSIDE_PASSES);
        Self { probe, within_passes, sets: Vec::new(), places: Vec::new() }
    }

    /// Assigns queries to the plan's submissions. Call it before the step, so that its time does not count.
    pub fn prepare(&mut self, device: &mut Device, plan: &Plan) -> Result<()> {
        self.places.clear();
        let mut set = 0;
        let mut first = 0;
        let can_time = device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        for submission in plan.submissions.iter().filter(|_| can_time) {
            // Queries are resolved to multiples of 256 bytes.
            let count = (2 * submission.dispatches.len() as u32).next_multiple_of(32);
            if count > QUERIES {
                return Err(device.failed("a submission has more dispatches than can be timed"));
            }
            if first + count > QUERIES {
                set += 1;
                first = 0;
            }
            if set == self.sets.len() {
                let resolved = device.uncounted_buffer(
                    "timestamps",
                    8 * u64::from(QUERIES),
                    Usage::QUERY_RESOLVE | Usage::COPY_SRC,
                )?;
                self.sets.push((device.timestamps(QUERIES), resolved));
            }
            self.places.push((set, first));
            first += count;
        }
        Ok(())
    }

    /// Records a submission with timestamps around each dispatch. On a device without timestamps inside passes, each
    /// dispatch gets a pass of its own.
    pub fn record(
        &self,
        index: usize,
        plan: &Plan,
        encoder: &mut wgpu::CommandEncoder,
        live: &Live,
        counters: &mut Counters,
    ) {
        let submission = &plan.submissions[index];
        let Some(&(set, first)) = self.places.get(index) else {
            return submission.record(encoder, live, counters);
        };
        let dispatches = submission.live(live).zip((first..).step_by(2));
        let query_set = &self.sets[set].0;
        if self.within_passes {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for ((dispatch, grid), query) in dispatches {
                pass.write_timestamp(query_set, query);
                dispatch.record(&mut pass, grid, live, counters);
                pass.write_timestamp(query_set, query + 1);
            }
        } else {
            for ((dispatch, grid), query) in dispatches {
                let writes = wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(query),
                    end_of_pass_write_index: Some(query + 1),
                };
                let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(writes) };
                dispatch.record(&mut encoder.begin_compute_pass(&descriptor), grid, live, counters);
            }
        }
    }

    /// Fetches the timestamps of a step that has finished. `marks` are its start, its first submission and its end.
    pub async fn report(
        &self,
        marks: [Instant; 3],
        plan: &Plan,
        live: &Live,
        device: &mut Device,
    ) -> Result<()> {
        let began = Instant::now();
        let counters = device.counters;
        let mut encoder = device.encoder("timestamps");
        let mut ranges = Vec::new();
        for (submission, &(set, first)) in plan.submissions.iter().zip(&self.places) {
            let (queries, resolved) = &self.sets[set];
            let end = first + 2 * submission.live(live).count() as u32;
            encoder.resolve_query_set(queries, first..end, resolved, 8 * u64::from(first));
            ranges.push((resolved, 8 * u64::from(first)..8 * u64::from(end)));
        }
        device.queue.submit([encoder.finish()]);
        let timestamps: Vec<u64> = bytemuck::pod_collect_to_vec(&device.download(&ranges).await?);
        device.counters = counters;

        let period = f64::from(device.queue.get_timestamp_period()) / 1e9;
        let seconds = |timestamp: u64| timestamp.saturating_sub(timestamps[0]) as f64 * period;
        let dispatches = plan.submissions.iter().flat_map(|submission| {
            let graph = &plan.stage.submissions[submission.source];
            submission.live(live).map(move |(dispatch, _)| (dispatch, graph))
        });
        let spans = dispatches.zip(timestamps.as_chunks().0).map(|((dispatch, graph), &[start, end])| Span {
            node: dispatch.node.map(|index| (graph.nodes[index].scope.clone(), graph.nodes[index].op.name())),
            kernel: dispatch.kernel.clone(),
            time: seconds(start)..seconds(end.max(start)),
            bytes: dispatch.reads.iter().map(|reads| reads.total_bytes(live)).sum(),
            floor: dispatch.reads.iter().map(|reads| reads.distinct_bytes(live)).sum(),
        });
        let spans = spans.collect();
        let [start, submitted, finished] = marks;
        let times = StepTimes {
            start,
            recording: submitted - start,
            waiting: finished - submitted,
            overhead: began.elapsed(),
            spans,
        };
        let _ = self.probe.send(times);
        Ok(())
    }
}
