//! Downloads as a user sees them: progress bars, notes, the question before a large download, and advice that names flags.

use std::cell::RefCell;
use std::io::{self, IsTerminal};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use minke_hub::{Error, Event, Hub, Observer, Task};
use minke_runtime::setup::size;

use crate::{files, terminal};

/// Runs `work` on the Hugging Face Hub, and shows its progress. With `confirmed`, a large download starts without a question.
pub fn with_hub<T>(
    offline: bool,
    confirmed: bool,
    work: impl FnOnce(&Hub) -> minke_hub::Result<T>,
) -> Result<T> {
    let observer = TerminalObserver { confirmed, bar: RefCell::new(None) };
    work(&Hub::new(offline, &observer)).map_err(with_advice)
}

fn with_advice(error: Error) -> anyhow::Error {
    match error {
        Error::NotCached { .. } => {
            anyhow!(
                "{error}; download it without --offline and HF_HUB_OFFLINE, or pass a local model with -m"
            )
        }
        Error::Unreachable { .. } => anyhow!("{error}; check the network, or pass a local model with -m"),
        Error::NotConfirmed { repo, bytes } => {
            anyhow!("{}; pass --yes, or fetch it with `minke pull`", needs_download(&repo, bytes))
        }
        Error::NoSpace { folder, needed, free } => {
            files::no_space(&folder, needed, free, "set HF_HOME to a folder on another disk")
        }
        // Unwrapped, so that `flags::explain` finds its advice.
        Error::Checkpoint(error) => error.into(),
        error => error.into(),
    }
}

fn needs_download(repo: &str, bytes: u64) -> String {
    format!("{repo} needs a download of {}", size(bytes))
}

struct TerminalObserver {
    confirmed: bool,
    /// The current task's progress bar. Dropping it clears it.
    bar: RefCell<Option<ProgressBar>>,
}

impl TerminalObserver {
    fn show_progress(&self, task: Task, done: u64, total: u64) {
        let label = match task {
            Task::ReadingHeaders => "reading headers",
            Task::Downloading => "downloading",
            Task::VerifyingCache | Task::VerifyingDownload => "verifying",
        };
        let mut bar = self.bar.borrow_mut();
        let bar = bar.get_or_insert_with(|| match task {
            Task::ReadingHeaders | Task::VerifyingCache => {
                terminal::count_bar(label, total as usize, "files")
            }
            Task::Downloading | Task::VerifyingDownload => terminal::bytes_bar(label, total),
        });
        bar.set_position(done);
        if bar.message() != label {
            bar.set_message(label);
        }
    }
}

impl Observer for TerminalObserver {
    fn notify(&self, event: Event) {
        match event {
            Event::Progress { task, done, total } => self.show_progress(task, done, total),
            Event::TaskEnded => drop(self.bar.take()),
            Event::DownloadStarts { repo, bytes, folder } => {
                terminal::note(format!("downloading {repo} ({}) into {}", size(bytes), folder.display()));
            }
            Event::CachedFileDamaged { file } => {
                terminal::note(format!("{file} is damaged, and is downloaded again"))
            }
            Event::WaitingForLock { file } => {
                terminal::note(format!("waiting for another download of {file}"))
            }
            Event::ServerBusy { endpoint, seconds } => {
                terminal::note(format!("{endpoint} is busy; trying again in {seconds} s"));
            }
        }
    }

    fn confirm_download(&self, repo: &str, bytes: u64) -> bool {
        if self.confirmed {
            return true;
        }
        if !io::stdin().is_terminal() {
            return false;
        }
        terminal::note(format!("{}. Go ahead? [y/N]", needs_download(repo, bytes)));
        let mut reply = String::new();
        io::stdin().read_line(&mut reply).is_ok() && matches!(&*reply.trim().to_lowercase(), "y" | "yes")
    }
}
