use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use minke_chat::{Reasoning, Template};
use minke_engine::{MAX_SEQUENCES, Store};
use minke_runtime::{InputProcessor, OpenModel, Runtime, SettingNames};
use minke_server::{Access, Config, Defaults, Served, Server};

use super::args::AnsweringArgs;
use super::{interrupt, load, terminal};
use crate::flags::FLAGS;
use minke_runtime::setup::Setup;

/// Prompt tokens that are scored in a step. Their logits take 1 MB each with DeepSeek's vocabulary.
const SCORED_ROWS: usize = 128;

const SETTING_NAMES: SettingNames = SettingNames { raw_prompt: "/v1/completions", ..FLAGS };

#[derive(clap::Args)]
pub struct Serve {
    /// The address to listen on; 0.0.0.0 for every network
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// A key that requests must have; may be given several times, and each key has a prefix cache of its own
    #[arg(long, value_name = "KEY")]
    api_key: Vec<String>,
    /// A file of API keys, one on each line, with comments after #; other users can see arguments, but not this
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// A name by which the server is reached, beside localhost and its addresses; * for any
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// A site whose pages may use the server, such as http://localhost:3000; * for any
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// The model's name in replies; requests may use any [default: its file's]
    #[arg(short, long, value_name = "NAME")]
    alias: Option<String>,
    /// Answers that are computed at once; each may use the whole context
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=MAX_SEQUENCES as i64))]
    parallel: u16,
    /// Further ones that may wait
    #[arg(long, value_name = "N", default_value_t = 256)]
    queue: u16,
    /// A setting that requests cannot change, such as temperature, max-tokens or reasoning-effort; may be given several times
    #[arg(long, value_name = "FIELD", value_delimiter = ',', value_parser = parse_setting)]
    force: Vec<&'static str>,
    /// The longest silence in a stream
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = parse_interval)]
    keep_alive: Duration,
    /// How long a connection may go without a request, or without taking any of its reply
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_interval)]
    idle_timeout: Duration,
    /// How long answers may go on after SIGTERM, Ctrl-C or Ctrl-Break
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    drain: u32,
    /// Print prompts and answers too
    #[arg(long)]
    log_prompts: bool,
    #[command(flatten)]
    args: AnsweringArgs,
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
        let vision_encoder = self.args.vision.apply(&mut model)?;
        let defaults = self.defaults(&model.input)?;
        let mut options = self.args.options(&model, None, None)?;
        options.parallel = self.parallel.into();
        let OpenModel { checkpoint, mut model, mut resources, revision, mut input } = model;
        let mut setup = Setup::drafting(&mut model, &mut resources, &checkpoint, &options, |settings| {
            settings.prefill_logits = SCORED_ROWS;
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
        describe(&input, &defaults);
        load::name_vision_encoder(vision_encoder);
        if keys.is_empty() && !address.ip().is_loopback() {
            terminal::note("warning: anyone who can reach this address can use the model; pass --api-key");
        }
        load::open_cache(&mut setup, &model, &resources, &options)?;
        setup.cache_answers(&mut input);
        let input = Arc::new(input);
        let served = Served { name, kind, context: setup.plan.context(), input: input.clone() };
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
            log: terminal::note,
            log_prompts: self.log_prompts,
        };
        // A download may have left a handler that ends the program.
        interrupt::catch();
        let server = Server::start(socket, config, served)?;
        server.drain_on_signal()?;
        terminal::note(format!("listening on http://{address}"));
        let mut engine = load::engine(model, resources, &options, setup)?;
        load::precompile(&mut engine)?;
        terminal::note("ready");
        let outcome = server.run(Runtime::new(engine, input));
        // A thread that is still reading a request may keep the folder open.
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
    let (sampling, limit) = (defaults.generation.sampling, defaults.generation.max_tokens);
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
        Ok(Template::Jinja(_)) => "prompts: a Jinja template, without tools".to_owned(),
        Ok(_) => format!("prompts: DeepSeek's format, with DSML tool calls; {reasoning}"),
        Err(error) => format!("warning: {}", minke_runtime::explain(&error, &SETTING_NAMES)),
    });
    if !defaults.forced.is_empty() {
        terminal::note(format!("forced: {}", defaults.forced.join(", ")));
    }
}
