//! Options that several subcommands share.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use minke_engine::MAX_CHUNK;
use minke_formats::{Checkpoint, read_text};
use minke_models::{ModelInfo, Revision};
use minke_tokenizer::Tokenizer;

use super::hub;
use crate::{Backend, Generation, Kernels, Message, Model, Options, Reasoning};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A GGUF or any part of one, a folder of safetensors, or ORG/REPO[@COMMIT][:QUANT] on Hugging Face
    #[arg(short, long, default_value = DEFAULT_MODEL)]
    model: PathBuf,
    /// Use only what the Hugging Face cache already has
    #[arg(long)]
    offline: bool,
    /// Start a download of more than 5 GB without asking
    #[arg(short, long)]
    yes: bool,
    /// Which release of DeepSeek-V4 it is, in place of what the file shows
    #[arg(long)]
    revision: Option<Release>,
    /// A tokenizer.json, in place of the model's tokenizer
    #[arg(long, value_name = "FILE")]
    tokenizer: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Release {
    April,
    #[value(name = "0731")]
    July,
}

impl ModelArgs {
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        self.open(|repo| hub::open(repo, self.offline, self.yes))
    }

    /// The same, but a model that is not at hand stays where it is, and its weights read as zeros.
    pub fn headers(&self) -> Result<Checkpoint> {
        self.open(|repo| hub::headers(repo, self.offline))
    }

    fn open(&self, remote: impl FnOnce(&hub::Repo) -> Result<Checkpoint>) -> Result<Checkpoint> {
        let mut checkpoint =
            match self.model.to_str().filter(|_| !self.model.exists()).and_then(hub::Repo::parse) {
                Some(repo) => remote(&repo)?,
                None => Checkpoint::open(&self.model)?,
            };
        if let Some(path) = &self.tokenizer {
            let file = if path.is_dir() { path.join("tokenizer.json") } else { path.clone() };
            let json = read_text(&file)?;
            // So that a fault in it is reported under its own name.
            Tokenizer::from_json(&file.display().to_string(), &json)?;
            checkpoint.add_sidecar("tokenizer.json", json);
        }
        Ok(checkpoint)
    }

    /// For a command that also takes the model without `-m`.
    pub fn or(self, model: Option<PathBuf>) -> Self {
        Self { model: model.unwrap_or(self.model), ..self }
    }

    pub fn revision(&self) -> Option<Revision> {
        self.revision.map(|release| match release {
            Release::April => Revision::April,
            Release::July => Revision::July,
        })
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
        Ok(Model::with_overrides(model.checkpoint()?, template, model.revision())?)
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
    /// Tokens in prompt and answer together; 0 for the model's limit [default: the most that fits]
    #[arg(short, long, value_name = "N")]
    ctx_size: Option<usize>,
    /// Prompt tokens in a step, up to 4096; it changes speed and memory, never results
    #[arg(long, value_name = "N", default_value_t = Options::default().chunk as u32, value_parser = clap::value_parser!(u32).range(1..=MAX_CHUNK as i64))]
    chunk: u32,
    /// What the model may take, such as 100GB or 96GiB [default: the device's budget]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Copy weights to the GPU even where it could read the mapped file
    #[arg(long)]
    copy_weights: bool,
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    text.trim()
        .parse::<ByteSize>()
        .map(|size| size.as_u64())
        .map_err(|_| "write a size such as 100GB or 96GiB")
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
            memory: self.memory,
            copy_weights: self.copy_weights,
        })
    }
}
