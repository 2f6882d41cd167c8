//! The Prometheus metrics of `/metrics`. `prometheus-client` appends `_total` to each counter's name.

use std::sync::atomic::AtomicU64;

use minke_engine::{PAGE_TOKENS, Stats};
use minke_runtime::Usage;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::{Metric, Registry};

const PREFIX: &str = "minke";

/// A counter for each value of one label.
type LabelledCounter<Value> = Family<[(&'static str, Value); 1], Counter>;
type SecondsCounter = Counter<f64, AtomicU64>;

/// The counters that the server keeps. The engine keeps its own, in [`Stats`].
pub(crate) struct Metrics {
    registry: Registry,
    http_responses: LabelledCounter<u16>,
    requests: LabelledCounter<&'static str>,
    prompt_tokens: Counter,
    cached_tokens: Counter,
    answer_tokens: Counter,
    reasoning_tokens: Counter,
    draft_tokens: Counter,
    accepted_draft_tokens: Counter,
    queue_seconds: SecondsCounter,
    prefill_seconds: SecondsCounter,
    decode_seconds: SecondsCounter,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        Self {
            http_responses: register(&mut registry, "http_responses", "HTTP responses, by status code"),
            requests: register(
                &mut registry,
                "requests",
                "Requests that reached the engine, by how they ended",
            ),
            prompt_tokens: register(
                &mut registry,
                "prompt_tokens",
                "Prompt tokens of ended requests, cached ones included",
            ),
            cached_tokens: register(
                &mut registry,
                "cached_tokens",
                "Prompt tokens that were found in the prefix cache",
            ),
            answer_tokens: register(
                &mut registry,
                "answer_tokens",
                "Tokens generated for ended requests, reasoning included",
            ),
            reasoning_tokens: register(
                &mut registry,
                "reasoning_tokens",
                "Generated tokens that were reasoning",
            ),
            draft_tokens: register(
                &mut registry,
                "draft_tokens",
                "Draft tokens that speculative decoding verified",
            ),
            accepted_draft_tokens: register(
                &mut registry,
                "accepted_draft_tokens",
                "Draft tokens that the model accepted",
            ),
            queue_seconds: register(
                &mut registry,
                "queue_seconds",
                "Time that requests waited before their first step",
            ),
            prefill_seconds: register(
                &mut registry,
                "prefill_seconds",
                "Time that requests spent in prefill, up to their first token",
            ),
            decode_seconds: register(
                &mut registry,
                "decode_seconds",
                "Time that requests spent in decode, after their first token",
            ),
            registry,
        }
    }

    pub fn record_response(&self, status: u16) {
        self.http_responses.get_or_create(&[("status", status)]).inc();
    }

    /// Counts a request that has ended. `outcome` is its `stop_detail`, `embedded`, `cancelled` or `failed`.
    pub fn record_request(&self, outcome: &'static str, usage: &Usage) {
        self.prompt_tokens.inc_by(usage.prompt_tokens as u64);
        self.cached_tokens.inc_by(usage.cached_tokens as u64);
        self.answer_tokens.inc_by(usage.answer_tokens as u64);
        self.reasoning_tokens.inc_by(usage.reasoning_tokens as u64);
        self.draft_tokens.inc_by(usage.drafted_tokens as u64);
        self.accepted_draft_tokens.inc_by(usage.accepted_tokens as u64);
        self.queue_seconds.inc_by(usage.queue_time.as_secs_f64());
        self.prefill_seconds.inc_by(usage.prefill_time.as_secs_f64());
        self.decode_seconds.inc_by(usage.decode_time.as_secs_f64());
        self.requests.get_or_create(&[("outcome", outcome)]).inc();
    }

    /// All metrics in Prometheus's text format. The engine's are left out while the model loads.
    pub fn encode(&self, engine: Option<Stats>) -> String {
        let engine = engine.map(engine_registry);
        let mut text = String::new();
        for registry in [&self.registry].into_iter().chain(&engine) {
            prometheus_text::encode(&mut text, registry).expect("writing to a string cannot fail");
        }
        text
    }
}

/// Registers a new metric, and returns a handle that updates it.
fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// The engine's statistics as constant metrics, for one scrape.
fn engine_registry(stats: Stats) -> Registry {
    let gauges = [
        ("sequences_running", "Sequences in the scheduler's running queue", stats.running),
        (
            "sequences_waiting",
            "Sequences in the scheduler's waiting queue, preempted ones included",
            stats.waiting,
        ),
        (
            "cache_tokens_held",
            "Capacity in tokens of the KV cache pages that running sequences hold",
            stats.pages_held * PAGE_TOKENS,
        ),
    ];
    let counters = [
        (
            "preemptions",
            "Times that a sequence was preempted to free KV cache pages for an older one",
            stats.preemptions,
        ),
        ("evictions", "Snapshots evicted from the prefix cache in memory", stats.evictions),
        ("disk_hits", "Snapshots read from the prefix cache on disk", stats.disk_hits),
        ("device_restarts", "Times that a lost device was reopened", stats.device_restarts),
        (
            "expert_uses",
            "Streamed experts that steps needed, whether cached or not",
            stats.counters.expert_uses,
        ),
        (
            "expert_misses",
            "Streamed experts that a step needed and the expert cache lacked",
            stats.counters.expert_misses,
        ),
        ("expert_read_bytes", "Bytes of streamed experts read from disk", stats.counters.streamed_bytes),
    ];
    let mut registry = Registry::with_prefix(PREFIX);
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value));
    }
    for (name, help, value) in counters {
        registry.register(name, help, ConstCounter::new(value));
    }
    registry
}
