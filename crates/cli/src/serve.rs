//! `minke serve`: turns the options into the server's configuration, and loads the model while the server already listens.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use minke_chat::{Reasoning, Template};
use minke_engine::{MAX_SEQUENCES, Store};
use minke_models::Pooling;
use minke_runtime::setup::Setup;
use minke_runtime::{Cause, InputProcessor, OpenModel, Runtime, SettingNames};
use minke_server::{Access, Config, Defaults, ServedModel, Server};

use crate::args::AnsweringArgs;
use crate::flags::FLAGS;
use crate::logging::{LogQueue, bypass_queue};
use crate::{interrupt, load, terminal};

/// The most prompt tokens whose logprobs are computed in one step. Their logits take 1 MB each with DeepSeek's vocabulary.
const PROMPT_LOGPROB_ROWS: usize = 128;

const SETTING_NAMES: SettingNames = SettingNames { raw_prompt: "/v1/completions", ..FLAGS };

const SERVER_HEADING: &str = "Server";

// The display order starts at 1, so that `--model` is first.
#[derive(clap::Args)]
#[command(next_display_order = 1)]
pub struct Serve {
    /// The address to listen on; 0.0.0.0 for every network interface
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// An API key that requests must carry; may be given several times, and each key gets a separate prefix cache
    #[arg(long, value_name = "KEY", help_heading = SERVER_HEADING)]
    api_key: Vec<String>,
    /// A file of API keys, one on each line, with comments after #; unlike --api-key, it does not show in the process list
    #[arg(long, value_name = "FILE", help_heading = SERVER_HEADING)]
    api_key_file: Option<PathBuf>,
    /// A Host header to accept, besides localhost and the server's addresses; * for any
    #[arg(long, value_name = "NAME", help_heading = SERVER_HEADING)]
    allow_host: Vec<String>,
    /// A CORS origin whose pages may call the server, such as http://localhost:3000; * for any
    #[arg(long, value_name = "ORIGIN", help_heading = SERVER_HEADING)]
    allow_origin: Vec<String>,
    /// The model's name in replies; requests may name any model [default: the name of its file or repository]
    #[arg(short, long, value_name = "NAME", help_heading = SERVER_HEADING)]
    alias: Option<String>,
    /// How many answers are generated at once, by continuous batching; each may use the whole context
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=MAX_SEQUENCES as i64))]
    parallel: u16,
    /// How many requests may wait while --parallel answers are being generated
    #[arg(long, value_name = "N", default_value_t = 256, help_heading = SERVER_HEADING)]
    queue: u16,
    /// A setting that requests cannot override, such as temperature, max-tokens or reasoning-effort; may be given several times
    #[arg(long, value_name = "FIELD", value_delimiter = ',', value_parser = parse_setting, help_heading = SERVER_HEADING)]
    force: Vec<&'static str>,
    /// How /v1/embeddings pools the hidden states of a text's tokens [default: as the model's files declare]
    #[arg(long, value_name = "TYPE", help_heading = SERVER_HEADING)]
    pooling: Option<PoolingType>,
    /// The longest silence in a streamed reply before a keep-alive is sent
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = parse_interval, help_heading = SERVER_HEADING)]
    keep_alive: Duration,
    /// Close a connection that sends no request, or reads none of its reply, for this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_interval, help_heading = SERVER_HEADING)]
    idle_timeout: Duration,
    /// How long running answers may continue after SIGTERM, Ctrl-C or Ctrl-Break
    #[arg(long, value_name = "SECONDS", default_value_t = 30, help_heading = SERVER_HEADING)]
    drain: u32,
    /// Log the text of prompts and answers
    #[arg(long, help_heading = SERVER_HEADING)]
    log_prompts: bool,
    #[command(flatten)]
    args: AnsweringArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum PoolingType {
    Last,
    Mean,
    Cls,
}

impl From<PoolingType> for Pooling {
    fn from(pooling: PoolingType) -> Self {
        match pooling {
            PoolingType::Last => Self::Last,
            PoolingType::Mean => Self::Mean,
            PoolingType::Cls => Self::Cls,
        }
    }
}

fn parse_setting(text: &str) -> Result<&'static str, String> {
    let names = || minke_server::SETTINGS.map(|spellings| spellings[0]).join(", ");
    minke_server::setting(text.trim_start_matches('-')).ok_or_else(|| format!("use one of {}", names()))
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number from 0.001 to 3600")
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let keys = self.keys()?;
        let mut model = self.args.open()?;
        if let Some(pooling) = self.pooling {
            model.set_pooling(pooling.into())?;
        }
        let vision_encoder = self.args.vision.apply(&mut model)?;
        let defaults = self.defaults(&model.input)?;
        let mut options = self.args.options(&model, None, None)?;
        options.parallel = self.parallel.into();
        let OpenModel { checkpoint, mut model, mut resources, revision, mut input } = model;
        let mut setup = Setup::drafting(&mut model, &mut resources, &checkpoint, &options, |settings| {
            settings.prefill_logits = PROMPT_LOGPROB_ROWS;
        })?;
        setup.check()?;
        let socket = TcpListener::bind((self.host.trim_matches(['[', ']']), self.port)).map_err(|error| {
            anyhow!(
                "cannot listen on {} at port {} ({}); pass another --host or --port",
                self.host,
                self.port,
                error.kind()
            )
        })?;
        let address = socket.local_addr()?;

        let name = self.alias.clone().unwrap_or_else(|| self.args.model.name());
        let release = revision.map(|revision| format!(", revision {}", revision.name()));
        let kind = format!("{}{}", model.info().family.name(), release.unwrap_or_default());
        terminal::note(format!("model: {name} ({kind})"));
        if model.has_lm_head() {
            describe(&input, &defaults);
        }
        describe_embeddings(&input);
        load::name_vision_encoder(vision_encoder);
        if keys.is_empty() && !address.ip().is_loopback() {
            terminal::note("warning: anyone who can reach this address can use the model; pass --api-key");
        }
        load::open_cache(&mut setup, &model, &resources, &options)?;
        setup.cache_answers(&mut input);
        let input = Arc::new(input);
        let served = ServedModel { name, kind, context: setup.plan.context(), input: input.clone() };
        let store = setup.folder.clone().map(|folder| folder as Arc<dyn Store>);
        let hosts = [self.allow_host, vec![self.host]].concat();
        let config = Config {
            access: Access { keys, loopback: address.ip().is_loopback(), hosts, origins: self.allow_origin },
            defaults,
            parallel: self.parallel.into(),
            queue: self.queue.into(),
            keep_alive: self.keep_alive,
            idle_timeout: self.idle_timeout,
            drain: Duration::from_secs(self.drain.into()),
            store: store.clone(),
            setting_names: SETTING_NAMES,
            log_prompts: self.log_prompts,
        };
        // Ctrl-C is for the server to handle, so the handler in `interrupt` must not end the program.
        interrupt::catch();
        let _log_queue = LogQueue::start();
        let server = Server::start(socket, config, served)?;
        server.drain_on_signal()?;
        let engine = bypass_queue(|| -> Result<_> {
            terminal::note(format!("listening on http://{address}"));
            let mut engine = load::engine(model, resources, &options, setup)?;
            load::precompile(&mut engine)?;
            Ok(engine)
        })?;
        terminal::note("ready");
        let outcome = server.run(Runtime::new(engine, input));
        // A thread that is still reading a request may keep the store from being dropped, which is what would flush it.
        if let Some(store) = store {
            store.flush(Duration::MAX);
        }
        Ok(outcome?)
    }

    fn keys(&self) -> Result<Vec<String>> {
        let mut keys: Vec<_> = self.api_key.iter().map(|key| key.trim().to_owned()).collect();
        ensure!(
            keys.iter().all(|key| !key.is_empty()),
            "--api-key is empty; pass a key, or leave the option out"
        );
        if let Some(path) = &self.api_key_file {
            let text = minke_formats::read_text(path)?;
            let listed = Vec::from_iter(text.lines().filter_map(key_in).map(str::to_owned));
            ensure!(!listed.is_empty(), "{} has no key; write one on each line", path.display());
            keys.extend(listed);
        }
        Ok(keys)
    }

    fn defaults(&self, input: &InputProcessor) -> Result<Defaults> {
        Ok(Defaults {
            generation: self.args.sampling.generation(input)?,
            seed: self.args.sampling.seed,
            is_temperature_set: self.args.sampling.temp.is_some(),
            is_thinking_set: self.args.prompt.states_reasoning(),
            thinking: self.args.prompt.reasoning(input) != Reasoning::Off,
            effort: self.args.prompt.effort(input),
            reasoning_budget: self.args.sampling.reasoning_budget(),
            stops: self.args.sampling.stop.clone(),
            system: self.args.prompt.system.clone(),
            forced: self.force.clone(),
        })
    }
}

/// The key on a line of `--api-key-file`. A comment starts at a `#` that starts the line or follows white space.
fn key_in(line: &str) -> Option<&str> {
    let starts_comment = |&(at, _): &(usize, &str)| at == 0 || line[..at].ends_with(char::is_whitespace);
    let end = line.match_indices('#').find(starts_comment).map_or(line.len(), |(at, _)| at);
    Some(line[..end].trim()).filter(|key| !key.is_empty())
}

/// Prints what a request gets by default.
fn describe(input: &InputProcessor, defaults: &Defaults) {
    let sampling = defaults.generation.sampling;
    let limit = defaults.generation.max_tokens;
    terminal::note(format!(
        "sampling: temperature {}, top-p {}, top-k {}, min-p {}; answers of up to {}",
        sampling.temperature,
        sampling.top_p,
        sampling.top_k,
        sampling.min_p,
        limit.map_or("the rest of the context".to_owned(), |tokens| format!("{tokens} tokens"))
    ));
    let reasoning = match defaults.thinking {
        true => format!("reasoning at {} effort", defaults.effort),
        false => "reasoning off".to_owned(),
    };
    terminal::note(match input.template() {
        Ok(template @ Template::Jinja(jinja)) => {
            let calls = template.call_format().map(|format| format!("with {format} tool calls"));
            let is_opt_in = !defaults.is_thinking_set && jinja.is_reasoning_opt_in(input.tokenizer());
            let switch = match (defaults.thinking, is_opt_in) {
                (true, true) => "; reasoning if a request asks for it",
                (true, false) => "; reasoning on",
                (false, _) => "; reasoning off",
            };
            let reasoning = if jinja.has_reasoning() { switch } else { "" };
            format!("prompts: a Jinja template, {}{reasoning}", calls.as_deref().unwrap_or("without tools"))
        }
        Ok(_) => format!("prompts: DeepSeek's format, with DSML tool calls; {reasoning}"),
        Err(error) => format!("warning: {}", minke_runtime::explain(&error, &SETTING_NAMES)),
    });
    if !defaults.forced.is_empty() {
        terminal::note(format!("forced: {}", defaults.forced.join(", ")));
    }
}

/// Prints how an embedding model pools, or why it cannot. Other models get no line.
fn describe_embeddings(input: &InputProcessor) {
    match input.pooler() {
        Ok(pooler) => terminal::note(format!(
            "embeddings: {} dimensions, {} pooling, {}",
            input.model().hidden,
            pooler.pooling.name(),
            if pooler.normalizes { "normalised" } else { "not normalised" }
        )),
        Err(error) if matches!(error.details(), Cause::NoPooling) => {}
        Err(error) => {
            terminal::note(format!(
                "warning: no embeddings: {}",
                minke_runtime::explain(&error, &SETTING_NAMES)
            ));
        }
    }
}
