//! What the server knows of itself, for `/health` and `/metrics`.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{Display, Write};

use minke_engine::{Engine, PAGE_TOKENS, Stats};

use minke_runtime::Usage;

/// Warnings that are remembered, so that each is logged once. Further ones are not logged.
const MAX_WARNINGS: usize = 4096;

#[derive(Default)]
pub(crate) struct Status {
    /// None while the model loads.
    pub engine: Option<Stats>,
    pub draining: bool,
    /// From a failure of the device until it has been reopened and has its weights again.
    pub is_lost: bool,
    pub last_failure: Option<String>,
    /// By HTTP status.
    pub replies: BTreeMap<u16, u64>,
    outcomes: BTreeMap<&'static str, u64>,
    total: Usage,
    warnings: HashSet<blake3::Hash>,
}

impl Status {
    pub fn note_engine(&mut self, engine: &Engine) {
        self.engine = Some(engine.stats());
        self.is_lost = engine.is_device_lost();
    }

    pub fn note_job(&mut self, outcome: &'static str, usage: &Usage) {
        *self.outcomes.entry(outcome).or_default() += 1;
        let total = &mut self.total;
        (total.prompt_tokens, total.cached_tokens) =
            (total.prompt_tokens + usage.prompt_tokens, total.cached_tokens + usage.cached_tokens);
        (total.answer_tokens, total.reasoning_tokens) =
            (total.answer_tokens + usage.answer_tokens, total.reasoning_tokens + usage.reasoning_tokens);
        (total.drafted_tokens, total.accepted_tokens) =
            (total.drafted_tokens + usage.drafted_tokens, total.accepted_tokens + usage.accepted_tokens);
        total.queue_time += usage.queue_time;
        total.prefill_time += usage.prefill_time;
        total.decode_time += usage.decode_time;
    }

    pub fn is_new_warning(&mut self, warning: &str) -> bool {
        self.warnings.len() < MAX_WARNINGS && self.warnings.insert(blake3::hash(warning.as_bytes()))
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        let (mut out, total) = (Metrics(String::new()), &self.total);
        out.labelled("http_responses_total", "Responses, by status.", "status", &self.replies);
        out.labelled(
            "requests_total",
            "Requests that reached the engine, by how they ended.",
            "outcome",
            &self.outcomes,
        );
        out.one("prompt_tokens_total", "Tokens in their prompts.", total.prompt_tokens);
        out.one("cached_tokens_total", "Those of them that the prefix cache had.", total.cached_tokens);
        out.one("answer_tokens_total", "Tokens in their answers.", total.answer_tokens);
        out.one("reasoning_tokens_total", "Those of them that were reasoning.", total.reasoning_tokens);
        out.one("draft_tokens_total", "Guesses at their tokens that were checked.", total.drafted_tokens);
        out.one("accepted_draft_tokens_total", "Those of them that were right.", total.accepted_tokens);
        out.one("queue_seconds_total", "Time that they waited.", total.queue_time.as_secs_f64());
        out.one(
            "prefill_seconds_total",
            "Time from then to their first token.",
            total.prefill_time.as_secs_f64(),
        );
        out.one("decode_seconds_total", "Time from then to their end.", total.decode_time.as_secs_f64());
        if let Some(stats) = &self.engine {
            out.one("sequences_running", "Sequences that have a slot.", stats.running);
            out.one("sequences_waiting", "Sequences that wait for one.", stats.waiting);
            out.one(
                "cache_tokens_held",
                "Room in the cache that running sequences hold.",
                stats.pages_held * PAGE_TOKENS,
            );
            out.one(
                "parkings_total",
                "Times that a sequence gave up its room for an older one.",
                stats.preemptions,
            );
            out.one("evictions_total", "Checkpoints dropped from memory.", stats.evictions);
            out.one("disk_hits_total", "Checkpoints read from disk.", stats.disk_hits);
            out.one(
                "device_restarts_total",
                "Times that the device was started anew.",
                stats.device_restarts,
            );
            let own = stats.counters;
            out.one("expert_uses_total", "Streamed experts that steps needed.", own.expert_uses);
            out.one("expert_misses_total", "Those of them that were not in memory.", own.expert_misses);
            out.one("expert_read_bytes_total", "Bytes of experts read from disk.", own.streamed_bytes);
        }
        out.0
    }
}

struct Metrics(String);

impl Metrics {
    fn head(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP minke_{name} {help}\n# TYPE minke_{name} {kind}");
    }

    fn one(&mut self, name: &str, help: &str, value: impl Display) {
        self.head(name, help);
        let _ = writeln!(self.0, "minke_{name} {value}");
    }

    fn labelled(&mut self, name: &str, help: &str, label: &str, values: &BTreeMap<impl Display, u64>) {
        self.head(name, help);
        for (key, value) in values {
            let _ = writeln!(self.0, "minke_{name}{{{label}=\"{key}\"}} {value}");
        }
    }
}
