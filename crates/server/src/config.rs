//! What the server is given.

use std::sync::Arc;
use std::time::Duration;

use minke_chat::Reasoning;
use minke_engine::{Generation, Store};
use minke_runtime::{InputProcessor, SettingNames};

/// How to serve.
pub struct Config {
    /// Who may ask.
    pub access: Access,
    /// What a request gets where it says nothing.
    pub defaults: Defaults,
    /// Sequences that run at once. The engine must have as many.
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
    /// What the operator calls the settings that an error's advice mentions.
    pub setting_names: SettingNames,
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
    /// Turns messages into its requests.
    pub input: Arc<InputProcessor>,
}
