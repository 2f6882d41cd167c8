//! The report of `bench`, as JSON and as text.

use std::fmt::{self, Display, Formatter};

use minke_graph::Counters;
use minke_runtime::setup::size;
use serde::Serialize;

/// Characters in the plot's longest bar.
const BAR: f64 = 40.0;

#[derive(Serialize)]
pub struct Report {
    pub model: String,
    pub device: String,
    pub layers: usize,
    pub prompt_tokens: u32,
    pub decode_tokens: u32,
    pub runs: u32,
    pub parallel: u32,
    /// The first of `depths`, repeated at the top level.
    #[serde(flatten)]
    pub first: Point,
    pub depths: Vec<Point>,
    /// From opening the file until the first step can start; that step compiles its kernels.
    pub load_seconds: f64,
    pub planned_bytes: u64,
    pub allocated_bytes: u64,
    pub imported_bytes: u64,
}

/// The speeds at one depth. A figure is null where its phase has no tokens.
#[derive(Clone, Copy, Serialize)]
pub struct Point {
    pub depth: u32,
    pub prefill_tok_s: Option<f64>,
    pub decode_tok_s: Option<f64>,
    pub dispatches_per_token: Option<f64>,
    /// Bytes copied from one device to another, when the model is split.
    pub crossed_bytes_per_token: Option<f64>,
    pub prefill_streaming: Option<Streaming>,
    pub decode_streaming: Option<Streaming>,
    /// CPU time of the thread that drives the device.
    pub host_ms_per_token: Option<f64>,
    /// The median of that thread's CPU time from the end of one decode step on a GPU to the first submission of the next. Null unless
    /// the model is on one GPU.
    pub host_ms_between_steps: Option<f64>,
    /// Bytes read back from GPUs.
    pub read_back_bytes_per_token: Option<f64>,
    /// The decode speed of all `--parallel` sequences together.
    pub parallel_tok_s: Option<f64>,
    /// `parallel_tok_s` over `decode_tok_s`.
    pub parallel_ratio: Option<f64>,
    pub drafts: Option<Drafts>,
}

/// Statistics of expert streaming from disk, over all runs.
#[derive(Clone, Copy, Serialize)]
pub struct Streaming {
    /// The fraction of routed experts that were already in the expert cache.
    pub hit_rate: f64,
    /// The fraction of misses that were prefetched.
    #[serde(rename = "foreseen")]
    pub prefetched: f64,
    pub bytes_per_token: u64,
}

impl Streaming {
    pub fn from_counters(counters: Counters, tokens: usize) -> Option<Self> {
        let Counters { expert_uses, expert_misses, experts_foreseen, streamed_bytes, .. } = counters;
        (expert_uses > 0 && tokens > 0).then(|| Self {
            hit_rate: 1.0 - expert_misses as f64 / expert_uses as f64,
            prefetched: experts_foreseen as f64 / expert_misses.max(1) as f64,
            bytes_per_token: streamed_bytes / tokens as u64,
        })
    }
}

/// The speed with speculative decoding, of all sequences together. Every other figure of a [`Point`] is without it.
#[derive(Clone, Copy, Serialize)]
pub struct Drafts {
    pub decode_tok_s: Option<f64>,
    /// The speedup over a run without draft tokens just before.
    pub ratio: Option<f64>,
    /// Draft tokens that the model verified, over all runs.
    #[serde(rename = "checked")]
    pub verified: usize,
    /// Draft tokens that the model accepted, over all runs.
    pub accepted: usize,
    pub acceptance: Option<f64>,
    /// The time of a decode step of six rows, over that of one row.
    pub six_rows_time: Option<f64>,
    /// The bytes of dense weights that a decode step of six rows reads, over those of one row.
    pub six_rows_dense_bytes: f64,
}

impl Report {
    fn plot(&self, f: &mut Formatter<'_>, title: &str, speed: fn(&Point) -> Option<f64>) -> fmt::Result {
        let Some(fastest) = self.depths.iter().filter_map(speed).reduce(f64::max) else { return Ok(()) };
        writeln!(f, "{title}\n{:>10}{:>11}", "depth", "tokens/s")?;
        for (depth, speed) in self.depths.iter().filter_map(|point| Some((point.depth, speed(point)?))) {
            let bar = if self.depths.len() > 1 {
                "#".repeat((BAR * speed / fastest).ceil() as usize)
            } else {
                String::new()
            };
            writeln!(f, "{}", format!("{depth:>10}{speed:>11.2}  {bar}").trim_end())?;
        }
        Ok(())
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.plot(f, &format!("prefill of {} tokens", self.prompt_tokens), |point| point.prefill_tok_s)?;
        self.plot(f, &format!("decode of {} tokens", self.decode_tokens), |point| point.decode_tok_s)?;
        if let Some(ratio) = self.first.parallel_ratio {
            let title = format!(
                "decode of {} sequences in one batch, {ratio:.2} times as fast as one at depth {}",
                self.parallel, self.first.depth
            );
            self.plot(f, &title, |point| point.parallel_tok_s)?;
        }
        if let Some(Drafts {
            ratio: Some(ratio),
            verified,
            accepted,
            six_rows_time: Some(time),
            six_rows_dense_bytes: bytes,
            ..
        }) = self.first.drafts
        {
            let title = format!(
                "speculative decoding, {ratio:.2} times as fast at depth {}; {accepted} of {verified} draft tokens accepted",
                self.first.depth
            );
            self.plot(f, &title, |point| point.drafts?.decode_tok_s)?;
            writeln!(
                f,
                "a step of six rows takes {time:.2} times as long as a step of one, and reads {bytes:.2} times the dense weights"
            )?;
        }
        if let Some((count, host)) = self.first.dispatches_per_token.zip(self.first.host_ms_per_token) {
            writeln!(
                f,
                "{count:.0} dispatches per token for {} layers, and {host:.2} ms of host CPU time",
                self.layers
            )?;
        }
        if let Some((gap, bytes)) = self.first.host_ms_between_steps.zip(self.first.read_back_bytes_per_token)
        {
            writeln!(
                f,
                "the GPU waits {gap:.2} ms for the host between decode steps; {} per token read back",
                size(bytes as u64)
            )?;
        }
        for (phase, streaming) in
            [("prefill", self.first.prefill_streaming), ("decode", self.first.decode_streaming)]
        {
            let Some(Streaming { hit_rate, prefetched, bytes_per_token }) = streaming else { continue };
            writeln!(
                f,
                "{phase} found {:.0}% of its experts in the expert cache and prefetched {:.0}% of the rest; it read {} per token from disk",
                100.0 * hit_rate,
                100.0 * prefetched,
                size(bytes_per_token)
            )?;
        }
        if let Some(bytes) = self.first.crossed_bytes_per_token.filter(|&bytes| bytes > 0.0) {
            writeln!(f, "{} per token copied between devices", size(bytes as u64))?;
        }
        let [planned, allocated, imported] =
            [self.planned_bytes, self.allocated_bytes, self.imported_bytes].map(size);
        writeln!(
            f,
            "loaded in {:.2} s: {imported} used in place and {allocated} allocated, of {planned} planned",
            self.load_seconds
        )
    }
}
