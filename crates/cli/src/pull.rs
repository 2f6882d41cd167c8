//! `minke pull`: downloads, updates or repairs a model.

use anyhow::{Context, Result};
use minke_hub::Repo;

use crate::{download, terminal};

#[derive(clap::Args)]
pub struct Pull {
    /// A model on Hugging Face; QUANT is any part of a GGUF's name that no other GGUF there has
    #[arg(value_name = "ORG/REPO[:QUANT]")]
    repo: String,
    /// The branch, tag or commit to download; other commands then take ORG/REPO@REVISION [default: main]
    #[arg(long)]
    revision: Option<String>,
    /// Download nothing, and only look in the Hugging Face cache
    #[arg(long)]
    offline: bool,
}

impl Pull {
    /// Prints the path that `-m` takes.
    pub fn run(self) -> Result<()> {
        let repo = Repo::parse(&self.repo)
            .with_context(|| format!("{:?} is no repository; write ORG/REPO or ORG/REPO:QUANT", self.repo))?;
        let repo = match self.revision {
            Some(revision) => repo
                .at(&revision)
                .with_context(|| format!("{revision:?} is no revision; name a branch, a tag or a commit"))?,
            None => repo,
        };
        let path = download::with_hub(self.offline, true, |hub| hub.pull(&repo))?;
        Ok(terminal::print(&format!("{}\n", path.display()))?)
    }
}
