//! What the server is given.

use std::sync::Arc;
use std::time::Duration;

use minke_chat::{Reasoning, Spelling, Template};
use minke_engine::{Generation, Store};
use minke_image::Geometry;
use minke_tokenizer::Tokenizer;

/// How to serve.
pub struct Config {
    /// Who may ask.
    pub access: Access,
    /// What a request gets where it says nothing.
    pub defaults: Defaults,
    /// Sequences that run at once. The engine must have as many, and a queue without a bound.
    pub parallel: usize,
    /// Further ones that may wait.
    pub queue: usize,
    /// The longest silence in a stream.
    pub keep_alive: Duration,
    /// How long a connection may go without a request, or without taking any of its reply.
    pub idle_timeout: Duration,
    /// How long answers may go on after a signal.
    pub drain: Duration,
    /// The cache on disk. A reply waits briefly for it before it ends, so that a restart right after it finds its prefix.
    pub store: Option<Arc<dyn Store>>,
    /// Takes each line of the log.
    pub log: fn(String),
    /// Whether prompts and answers go there too.
    pub log_prompts: bool,
}

/// Who may ask.
pub struct Access {
    /// If there are any, a request needs one. Each has a prefix cache of its own.
    pub keys: Vec<String>,
    /// Whether only this machine can reach the socket. Otherwise, any IP address is a name of the server.
    pub loopback: bool,
    /// Its names beside `localhost`; `*` allows all.
    pub hosts: Vec<String>,
    /// The sites whose pages may use it, beside its own; `*` allows all.
    pub origins: Vec<String>,
}

/// What a request gets where it says nothing.
pub struct Defaults {
    /// All but the seed.
    pub generation: Generation,
    /// Without one, each request draws its own.
    pub seed: Option<u64>,
    /// Whether the operator has chosen the temperature. If not, a request's filter makes a greedy model sample.
    pub is_temperature_set: bool,
    /// Whether the model reasons.
    pub thinking: bool,
    /// Whether the operator has chosen that. If not, a Messages request gets reasoning only by asking for it.
    pub is_thinking_set: bool,
    /// How much, if it does.
    pub effort: Reasoning,
    /// And for how many tokens at most.
    pub reasoning_budget: Option<usize>,
    /// Stop strings.
    pub stops: Vec<String>,
    /// For a conversation that starts without a system message.
    pub system: Option<String>,
    /// The [settings](crate::SETTINGS) that no request can change.
    pub forced: Vec<&'static str>,
}

/// What is known of the model before its weights are read.
pub struct Served {
    /// As `/v1/models` lists it.
    pub name: String,
    /// Its family and release, for people.
    pub kind: String,
    /// Tokens that a prompt and its answer may have together.
    pub context: usize,
    /// Token ids are below this.
    pub vocabulary: usize,
    /// Tokens that end an answer.
    pub stop_tokens: Vec<u32>,
    /// Its tokenizer.
    pub tokenizer: Arc<Tokenizer>,
    /// Or why it has none, and serves only raw prompts.
    pub template: Result<Template, String>,
    /// How it takes images, or why it takes none and the way out.
    pub sight: Result<Geometry, &'static str>,
}

impl Served {
    pub(crate) fn spelling(&self) -> Spelling {
        self.template.as_ref().map(Template::spelling).unwrap_or_default()
    }
}
