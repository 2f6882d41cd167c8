use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use minke_runtime::{Draft, Options};

use super::ModelArgs;

#[derive(Args)]
#[command(next_help_heading = "Speculative decoding")]
pub struct DraftArgs {
    /// Where draft tokens come from: auto (the model's drafter if it fits, else lookup), lookup (repeats of earlier text), off, or a DSpark or MTP draft model, named as for -m. It changes speed, never the answer [default: auto]
    #[arg(long, alias = "model-draft", value_name = "WHAT")]
    draft: Option<PathBuf>,
}

impl DraftArgs {
    pub fn is_given(&self) -> bool {
        self.draft.is_some()
    }

    /// Sets the source of draft tokens. A drafter on Hugging Face is downloaded, under `model`'s `--offline` and `--yes`.
    pub fn apply(&self, mut options: Options, model: &ModelArgs) -> Result<Options> {
        options.draft = match self.draft.as_deref().map(|name| (name.to_str(), name)) {
            None | Some((Some("auto"), _)) => Draft::Auto,
            Some((Some("lookup"), _)) => Draft::Lookup,
            Some((Some("off"), _)) => Draft::Off,
            Some((_, name)) => {
                let path = model.fetch_drafter(name)?;
                ensure!(
                    path.exists(),
                    "--draft {} is no file; pass auto, lookup, off, or the path of a drafter",
                    name.display()
                );
                Draft::File(path)
            }
        };
        Ok(options)
    }
}
