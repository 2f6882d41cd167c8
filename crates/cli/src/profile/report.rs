//! The steps of one phase, summed up.

use std::collections::BTreeMap;
use std::fmt;

use minke_gpu::Span;
use minke_runtime::setup::size;
use serde::Serialize;

use super::Measured;

/// The profile of prefill or of decode. Every figure but `steps` is a mean for one step.
#[derive(Serialize)]
pub struct PhaseProfile {
    steps: usize,
    /// The whole engine step, on the host's clock.
    wall_ms: f64,
    /// Time in kernels, on the GPU's clock.
    kernels_ms: f64,
    /// The gaps between kernels, on the GPU's clock.
    between_kernels_ms: f64,
    /// Recording commands, until the first command buffer is submitted.
    recording_ms: f64,
    /// Scheduling, copying the results and sampling.
    engine_ms: f64,
    /// The sum of the four parts above, over `wall_ms`. The rest is the driver's time before the first dispatch and after the last.
    accounted: f64,
    dispatches: f64,
    command_buffers: f64,
    read_backs: f64,
    /// Bytes of weights that the kernels read.
    weight_bytes: f64,
    /// The least that `weight_bytes` could be, with each weight read once.
    floor_bytes: f64,
    /// By the last part of an op's scope, such as `attn`, over all layers.
    stages: Vec<Row>,
    ops: Vec<Row>,
    kernels: Vec<Row>,
}

#[derive(Default, Serialize)]
struct Row {
    name: String,
    ms: f64,
    dispatches: f64,
    weight_bytes: f64,
}

fn ms(span: &Span) -> f64 {
    1e3 * (span.time.end - span.time.start)
}

impl PhaseProfile {
    pub(super) fn from_steps(steps: &[&Measured]) -> Option<Self> {
        let count = Some(steps.len() as f64).filter(|&count| count > 0.0)?;
        let mean =
            |figure: &dyn Fn(&Measured) -> f64| steps.iter().map(|step| figure(step)).sum::<f64>() / count;
        let total = |figure: fn(&Span) -> f64| mean(&|step| step.times.spans.iter().map(figure).sum());
        let rows = |name: fn(&Span) -> String| {
            let mut rows = BTreeMap::<_, Row>::new();
            for span in steps.iter().flat_map(|step| &step.times.spans) {
                let row = rows.entry(name(span)).or_default();
                row.ms += ms(span) / count;
                row.dispatches += 1.0 / count;
                row.weight_bytes += span.bytes as f64 / count;
            }
            let mut rows = Vec::from_iter(rows.into_iter().map(|(name, row)| Row { name, ..row }));
            rows.sort_by(|a, b| b.ms.total_cmp(&a.ms));
            rows
        };

        let wall_ms = 1e3 * mean(&|step| (step.end - step.start - step.times.overhead).as_secs_f64());
        let recording_ms = 1e3 * mean(&|step| step.times.recording.as_secs_f64());
        let engine_ms = wall_ms - recording_ms - 1e3 * mean(&|step| step.times.waiting.as_secs_f64());
        let device_ms =
            1e3 * mean(&|step| step.times.spans.iter().map(|span| span.time.end).fold(0.0, f64::max));
        Some(Self {
            steps: steps.len(),
            wall_ms,
            kernels_ms: total(ms),
            between_kernels_ms: device_ms - total(ms),
            recording_ms,
            engine_ms,
            accounted: (device_ms + recording_ms + engine_ms) / wall_ms,
            dispatches: mean(&|step| step.counters.dispatches as f64),
            command_buffers: mean(&|step| step.counters.submissions as f64),
            read_backs: mean(&|step| step.counters.read_backs as f64),
            weight_bytes: total(|span| span.bytes as f64),
            floor_bytes: total(|span| span.floor as f64),
            stages: rows(|span| {
                span.node
                    .as_ref()
                    .map_or("other", |(scope, _)| scope.rsplit('.').next().unwrap_or(scope))
                    .to_owned()
            }),
            ops: rows(|span| span.node.as_ref().map_or("other", |&(_, op)| op).to_owned()),
            kernels: rows(|span| format!("{}={}", span.kernel.name(), span.kernel.variant())),
        })
    }
}

impl fmt::Display for PhaseProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            steps, wall_ms, dispatches, command_buffers, read_backs, weight_bytes, floor_bytes, ..
        } = self;
        let share = |ms: f64| 100.0 * ms / wall_ms;
        writeln!(
            f,
            "{wall_ms:.2} ms per step, the mean of {steps}; the GPU is busy for {:.0}% of it",
            share(self.kernels_ms)
        )?;
        writeln!(
            f,
            "  dispatches {dispatches:.0}, command buffers {command_buffers:.0}, read-backs {read_backs:.0}"
        )?;
        writeln!(
            f,
            "  weights read: {}, {:.2} times the minimum",
            size(*weight_bytes as u64),
            weight_bytes / floor_bytes
        )?;
        writeln!(f, "\n  {:<30}{:>10}{:>8}", "part", "ms", "share")?;
        let parts = [
            ("kernels", self.kernels_ms),
            ("between kernels", self.between_kernels_ms),
            ("recording", self.recording_ms),
            ("engine", self.engine_ms),
            ("total", self.accounted * wall_ms),
        ];
        for (name, ms) in parts {
            writeln!(f, "  {name:<30}{ms:>10.3}{:>7.1}%", share(ms))?;
        }
        for (title, rows) in [("stage", &self.stages), ("op", &self.ops), ("kernel", &self.kernels)] {
            writeln!(f, "\n  {title:<30}{:>10}{:>8}{:>12}{:>8}", "ms", "share", "dispatches", "GB/s")?;
            for Row { name, ms, dispatches, weight_bytes } in rows {
                let rate = if *weight_bytes > 0.0 {
                    format!("{:>8.1}", weight_bytes / ms / 1e6)
                } else {
                    String::new()
                };
                writeln!(f, "  {name:<30}{ms:>10.3}{:>7.1}%{dispatches:>12.0}{rate}", share(*ms))?;
            }
        }
        Ok(())
    }
}
