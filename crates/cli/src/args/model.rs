use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use minke_formats::{Checkpoint, read_text};
use minke_models::Revision;
use minke_tokenizer::Tokenizer;

use crate::{hub, synth};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A GGUF or any part of one, a folder of safetensors, ORG/REPO[@COMMIT][:QUANT] on Hugging Face, or synth:PRESET[:LAYERS] for random weights (see `synth --help`)
    #[arg(short, long, alias = "hf-repo", default_value = DEFAULT_MODEL)]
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
    /// Where iq1_xs.grid.npy, iq1_xxs.grid.npy and iq1_xxxs.grid.npy are, for a GGUF with those types [default: beside it]
    #[arg(long, value_name = "FOLDER")]
    codebooks: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Release {
    April,
    #[value(name = "0731")]
    July,
}

impl ModelArgs {
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        self.open(true, |repo| hub::open(repo, self.offline, self.yes))
    }

    /// The same, but a model that is not at hand stays where it is, and its weights read as zeros.
    pub fn headers(&self) -> Result<Checkpoint> {
        self.open(false, |repo| hub::headers(repo, self.offline))
    }

    fn open(
        &self,
        with_weights: bool,
        remote: impl FnOnce(&hub::Repo) -> Result<Checkpoint>,
    ) -> Result<Checkpoint> {
        let name = self.model.to_str().filter(|_| !self.model.exists());
        let mut checkpoint =
            match (name.and_then(|name| name.strip_prefix("synth:")), name.and_then(hub::Repo::parse)) {
                (Some(spec), _) => synth::in_memory(spec, with_weights)?,
                (_, Some(repo)) => remote(&repo)?,
                _ => Checkpoint::open(&self.model)?,
            };
        if let Some(folder) = &self.codebooks {
            checkpoint.read_codebooks(folder)?;
        }
        if let Some(path) = &self.tokenizer {
            let file = if path.is_dir() { path.join("tokenizer.json") } else { path.clone() };
            let json = read_text(&file)?;
            // So that a fault in it is reported under its own name.
            Tokenizer::from_json(&file.display().to_string(), &json)?;
            checkpoint.add_sidecar("tokenizer.json", json);
        }
        Ok(checkpoint)
    }

    /// The path of a drafter, which is downloaded if the name is one on Hugging Face.
    pub fn fetch_drafter(&self, name: &Path) -> Result<PathBuf> {
        match name.to_str().filter(|_| !name.exists()).and_then(hub::Repo::parse) {
            Some(repo) => hub::locate(&repo.drafter(), self.offline, self.yes),
            None => Ok(name.to_owned()),
        }
    }

    /// For a command that also takes the model without `-m`.
    pub fn or(self, model: Option<PathBuf>) -> Self {
        Self { model: model.unwrap_or(self.model), ..self }
    }

    /// The repository, or the last part of the path: a server does not tell where its files are.
    pub fn name(&self) -> String {
        let local = std::path::absolute(&self.model).ok().filter(|path| path.exists());
        let file = local.as_ref().and_then(|path| path.file_name()).map(|name| name.to_string_lossy());
        file.unwrap_or(self.model.to_string_lossy()).trim_end_matches(".gguf").to_owned()
    }

    pub fn revision(&self) -> Option<Revision> {
        self.revision.map(|release| match release {
            Release::April => Revision::April,
            Release::July => Revision::July,
        })
    }
}
