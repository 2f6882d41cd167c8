//! Options that several subcommands share.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use minke_engine::{Engine, MAX_CHUNK};
use minke_formats::{Checkpoint, read_text};
use minke_graph::Resources;
use minke_models::ModelInfo;

use super::{hub, terminal};
use crate::{Backend, Generation, Kernels, Message, Model, Options, Reasoning, Session};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A GGUF or any part of one, a folder of safetensors, or ORG/REPO[:QUANT] on Hugging Face
    #[arg(short, long, default_value = DEFAULT_MODEL)]
    model: PathBuf,
    /// Use only what the Hugging Face cache already has
    #[arg(long)]
    offline: bool,
}

impl ModelArgs {
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        match hub::Repo::named_by(&self.model) {
            Some(repo) => hub::open(&repo, self.offline),
            None => Ok(Checkpoint::open(&self.model)?),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Prompt")]
pub struct PromptArgs {
    /// A system message
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Whether a model that can reason does so first
    #[arg(long, value_name = "on|off", default_value = "on", hide_possible_values = true)]
    reasoning: Switch,
    /// How much reasoning the prompt asks for; low adds nothing to it
    #[arg(long, value_name = "EFFORT", default_value = "low")]
    reasoning_effort: Effort,
    /// A Jinja chat template, or a file that holds one, in place of the model's format
    #[arg(long, value_name = "FILE")]
    chat_template: Option<String>,
    /// A tokenizer.json, in place of the model's tokenizer
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
enum Effort {
    None,
    Low,
    #[value(aliases = ["medium", "xhigh"])]
    High,
    Max,
}

impl PromptArgs {
    pub fn open(&self, model: &ModelArgs) -> Result<Model> {
        let template = match self.chat_template.as_deref() {
            Some(source) if source.contains("{{") || source.contains("{%") => Some(source.to_owned()),
            Some(file) => Some(read_text(Path::new(file))?),
            None => None,
        };
        Ok(Model::with_overrides(model.checkpoint()?, self.tokenizer.as_deref(), template)?)
    }

    /// The conversation before the user's first message.
    pub fn opening(&self) -> Vec<Message> {
        self.system.iter().map(Message::system).collect()
    }

    /// A conversation of one question.
    pub fn asking(&self, text: String) -> Vec<Message> {
        [self.opening(), vec![Message::user(text)]].concat()
    }

    pub fn reasoning(&self) -> Reasoning {
        match (self.reasoning, self.reasoning_effort) {
            (Switch::Off, _) | (_, Effort::None) => Reasoning::Off,
            (_, Effort::Low) => Reasoning::Low,
            (_, Effort::High) => Reasoning::High,
            (_, Effort::Max) => Reasoning::Max,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Sampling (the checkpoint's own settings by default)")]
pub struct SamplingArgs {
    /// The most tokens in an answer; by default, or with -1, it may fill the context
    #[arg(short = 'n', long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    max_tokens: Option<i64>,
    /// Temperature; 0 always picks the likeliest token
    #[arg(long, alias = "temperature", value_name = "T", allow_negative_numbers = true)]
    temp: Option<f32>,
    /// Keep the K likeliest tokens; 0 keeps all
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Keep the fewest tokens that reach this probability together
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Drop tokens less likely than this share of the likeliest
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// The same seed gives the same answer; by default one is drawn and printed
    #[arg(short, long, value_name = "N")]
    seed: Option<u64>,
    /// Go on past the end of the answer
    #[arg(long)]
    ignore_eos: bool,
}

impl SamplingArgs {
    pub fn generation(&self, model: &ModelInfo) -> Result<Generation> {
        let mut generation = Generation::new(model.sampling);
        let sampling = &mut generation.sampling;
        // A filter asks for sampling, and would do nothing at a greedy checkpoint's temperature.
        let filtered = self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some();
        let own = if filtered && sampling.temperature == 0.0 { 1.0 } else { sampling.temperature };
        sampling.temperature = self.temp.unwrap_or(own);
        sampling.top_k = self.top_k.unwrap_or(sampling.top_k);
        sampling.top_p = self.top_p.unwrap_or(sampling.top_p);
        sampling.min_p = self.min_p.unwrap_or(sampling.min_p);
        generation.seed = self.seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32);
        generation.max_tokens = self.max_tokens.and_then(|max| max.try_into().ok());
        generation.ignore_eos = self.ignore_eos;
        minke_engine::check_sampling(&generation.sampling)?;
        Ok(generation)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceArgs {
    /// What computes
    #[arg(long, value_enum, default_value_t)]
    backend: Backend,
    /// An adapter's number or part of its name, as `minke devices` lists them
    #[arg(long)]
    device: Option<String>,
    /// Which variants of the WGSL kernels run
    #[arg(long, value_enum, default_value_t)]
    kernels: Kernels,
    /// How much is rounded
    #[arg(long, default_value = "fast")]
    precision: Precision,
    /// Tokens in prompt and answer together; 0 for the model's limit [default: that limit, up to 32768]
    #[arg(short, long, value_name = "N")]
    ctx_size: Option<usize>,
    /// Prompt tokens in a step, up to 4096; it changes speed and memory, never results
    #[arg(long, value_name = "N", default_value_t = Options::default().chunk as u32, value_parser = clap::value_parser!(u32).range(1..=MAX_CHUNK as i64))]
    chunk: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    /// Keys and values are cached in F16
    Fast,
    /// F32 throughout
    Exact,
}

impl DeviceArgs {
    /// `needed` is the context to have if none is asked for.
    pub fn options(&self, model: &ModelInfo, needed: Option<usize>) -> Result<Options> {
        ensure!(
            self.backend != Backend::Cpu || self.device.is_none(),
            "--device names a GPU adapter; drop it, or drop --backend cpu"
        );
        let asked = self.ctx_size.map(|size| if size == 0 { model.max_context } else { size });
        Ok(Options {
            backend: self.backend,
            device: self.device.clone(),
            kernels: self.kernels,
            precision: match self.precision {
                Precision::Fast => crate::Precision::Fast,
                Precision::Exact => crate::Precision::Exact,
            },
            context: asked.or(needed.map(|needed| needed.clamp(1, model.max_context))),
            chunk: self.chunk as usize,
        })
    }
}

/// Loads a model for generating text, with a progress bar, and says where it runs.
pub fn load_session(model: Model, options: &Options) -> Result<Session> {
    let bar = terminal::bytes_bar("loading", model.resources.weight_bytes());
    let session = model.load_with_progress(options, &|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    Ok(session.inspect(|session| announce(&session.engine, options))?)
}

/// The same for token ids alone.
pub fn load_engine(model: minke_models::Model, resources: Resources, options: &Options) -> Result<Engine> {
    let bar = terminal::bytes_bar("loading", resources.weight_bytes());
    let engine = options.engine(model, resources, &|bytes| bar.inc(bytes));
    bar.finish_and_clear();
    Ok(engine.inspect(|engine| announce(engine, options))?)
}

fn announce(engine: &Engine, options: &Options) {
    for device in engine.devices() {
        let fell_back = options.backend == Backend::Auto && device.kind == minke_graph::DeviceKind::Cpu;
        let why = if fell_back { ", since there is no hardware GPU" } else { "" };
        terminal::note(format!("running on {}{why}; context of {} tokens", device.name, engine.context()));
    }
}
