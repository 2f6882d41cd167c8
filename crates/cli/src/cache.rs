//! `minke cache`: shows or clears the prefix cache on disk.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Result, anyhow};
use minke_disk::Contents;
use minke_runtime::setup::size;
use serde_json::json;

use crate::args::CacheFolderArgs;
use crate::terminal;

#[derive(clap::Args)]
pub struct Cache {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    folder: CacheFolderArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show where the cache is and what it holds; this is the default
    Show,
    /// Remove all cached prefixes and answers; downloaded models stay
    Clear,
}

impl Cache {
    pub fn run(self) -> Result<()> {
        let parent =
            self.folder.path().ok_or_else(|| anyhow!("there is no home folder; pass --cache-dir"))?;
        let folder = parent.display().to_string();
        let contents = Contents::of(&parent);
        if let Some(Action::Clear) = self.action {
            minke_disk::clear(&parent).map_err(|cause| {
                anyhow!("cannot clear the cache in {folder} ({}); check its permissions, or stop what is using it", cause.kind())
            })?;
            let report = json!({ "folder": folder, "removed_bytes": contents.bytes() });
            return terminal::report(
                &report,
                self.json,
                format!("removed {} from {folder}\n", size(contents.bytes())),
            );
        }

        let Contents { prefixes, pages, answers, other, oldest } = contents;
        let mut report = json!({ "folder": folder, "bytes": contents.bytes() });
        let mut text = format!("{folder}: {}\n", size(contents.bytes()));
        for (key, label, tally) in [
            ("prefixes", "cached prefixes", prefixes),
            ("pages", "their KV cache pages", pages),
            ("answers", "the server's answers", answers),
            ("other", "hashes and expert statistics", other),
        ] {
            report[key] = json!({ "files": tally.files, "bytes": tally.bytes });
            writeln!(text, "  {label:<29}{:>8}{:>11}", tally.files, size(tally.bytes))?;
        }
        if let Some(unused) = oldest.map(|used| used.elapsed().unwrap_or_default().as_secs()) {
            report["oldest_unused_seconds"] = unused.into();
            let unused = humantime::format_duration(Duration::from_secs(unused));
            writeln!(
                text,
                "The oldest entry was last used {unused} ago. `minke cache clear` removes them all."
            )?;
        }
        terminal::report(&report, self.json, text)
    }
}
