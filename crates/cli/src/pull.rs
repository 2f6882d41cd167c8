use anyhow::{Context, Result};

use super::{hub, terminal};

#[derive(clap::Args)]
pub struct Pull {
    /// A model on Hugging Face; QUANT is any part of a GGUF's name that no other has
    #[arg(value_name = "ORG/REPO[:QUANT]")]
    repo: String,
    /// A branch, tag or commit; other commands then take ORG/REPO@REVISION [default: main]
    #[arg(long)]
    revision: Option<String>,
    /// Only look in the Hugging Face cache
    #[arg(long)]
    offline: bool,
}

impl Pull {
    /// Prints the path that `-m` takes.
    pub fn run(self) -> Result<()> {
        let repo = hub::Repo::parse(&self.repo)
            .with_context(|| format!("{:?} is no repository; write ORG/REPO or ORG/REPO:QUANT", self.repo))?;
        let repo = match self.revision {
            Some(revision) => repo
                .at(&revision)
                .with_context(|| format!("{revision:?} is no revision; name a branch, a tag or a commit"))?,
            None => repo,
        };
        Ok(terminal::print(&format!("{}\n", hub::pull(&repo, self.offline)?.display()))?)
    }
}
