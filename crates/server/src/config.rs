//! The server's configuration.

use std::sync::Arc;
use std::time::Duration;

use minke_chat::Reasoning;
use minke_engine::{Generation, Store};
use minke_runtime::{InputProcessor, SettingNames};

/// The operator's settings for a server.
pub struct Config {
    /// The API keys, hosts and origins that are allowed.
    pub access: Access,
    /// Values for the fields that a request leaves out.
    pub defaults: Defaults,
    /// The most sequences that run at once. The engine must have as many sequence slots.
    pub parallel: usize,
    /// The most sequences that may wait in the queue, beyond those that run.
    pub queue: usize,
    /// The longest pause in an SSE stream before an empty event is sent.
    pub keep_alive: Duration,
    /// How long a connection may go without sending any of a request, or without reading any of its reply.
    pub idle_timeout: Duration,
    /// How long running requests may go on after a shutdown signal.
    pub drain: Duration,
    /// The prefix cache on disk. A reply waits briefly for pending writes before it ends, so that a server restarted right
    /// afterwards finds the prefix.
    pub store: Option<Arc<dyn Store>>,
    /// What the operator calls the settings that an error's advice mentions.
    pub setting_names: SettingNames,
    /// Whether the text of prompts and answers is logged.
    pub log_prompts: bool,
}

/// Access control: which clients may use the server.
pub struct Access {
    /// API keys. If there are any, a request needs one. Each key has its own prefix cache.
    pub keys: Vec<String>,
    /// Whether only this machine can reach the socket. If not, any IP address is accepted in the `Host` header.
    pub loopback: bool,
    /// Names accepted in the `Host` header beside `localhost`; `*` allows all.
    pub hosts: Vec<String>,
    /// Origins whose web pages may use the server (CORS), beside its own; `*` allows all.
    pub origins: Vec<String>,
}

/// Values for the fields that a request leaves out.
pub struct Defaults {
    /// Sampling parameters and limits. Their seed is ignored in favour of `seed`.
    pub generation: Generation,
    /// The sampling seed. If it is `None`, each request gets a random one.
    pub seed: Option<u64>,
    /// Whether the operator has set the temperature. If not, a filter such as `top_p` in a request turns sampling on for a
    /// model whose default is greedy.
    pub is_temperature_set: bool,
    /// Whether the model reasons.
    pub thinking: bool,
    /// Whether the operator has set `thinking`. If not, a Messages request gets reasoning only by asking for it.
    pub is_thinking_set: bool,
    /// The reasoning effort, when reasoning is on.
    pub effort: Reasoning,
    /// The most reasoning tokens in an answer.
    pub reasoning_budget: Option<usize>,
    /// Stop strings.
    pub stops: Vec<String>,
    /// The system prompt of a conversation that starts without a system message.
    pub system: Option<String>,
    /// The [settings](crate::SETTINGS) that no request can change.
    pub forced: Vec<&'static str>,
}

/// What is known of the model before its weights are read.
pub struct ServedModel {
    /// The model's id in `/v1/models` and in replies.
    pub name: String,
    /// The model's family and release, for people to read.
    pub kind: String,
    /// The context length: tokens that a prompt and its answer may have together.
    pub context: usize,
    /// Renders and tokenizes messages into requests for the runtime.
    pub input: Arc<InputProcessor>,
}
