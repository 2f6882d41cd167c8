//! One repository's folder in the Hugging Face cache: `blobs/HASH`, `snapshots/COMMIT/PATH` and `refs/BRANCH`.
//! minke adds `.minke/COMMIT`, a list of names, and `.minke/refs/BRANCH`.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::client::RemoteFile;
use super::{is_plain_name, variable};
use crate::{files, terminal};

pub struct Cache {
    folder: PathBuf,
}

const LISTING_HEADING: &str = "minke listing 1";

/// A variable that names a folder. As for Python's client, `~` stands for the home folder.
pub fn folder_in(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    Some(path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest))).unwrap_or(path))
}

/// Where Hugging Face tools keep their token and, by default, their cache.
pub fn home() -> Option<PathBuf> {
    let caches = || folder_in("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    folder_in("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

impl Cache {
    pub fn of(repo: &str) -> Result<Self> {
        let named = folder_in("HF_HUB_CACHE").or_else(|| folder_in("HUGGINGFACE_HUB_CACHE"));
        let root = named
            .or_else(|| Some(home()?.join("hub")))
            .context("there is no home folder for models; set HF_HOME")?;
        Ok(Self { folder: root.join(format!("models--{}", repo.replace('/', "--"))) })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// Other tools move the shared one before they download anything, even a README. So minke also keeps its own.
    fn refs(&self, revision: &str) -> [PathBuf; 2] {
        ["refs", ".minke/refs"].map(|folder| self.folder.join(folder).join(revision))
    }

    /// What a revision last stood for, to any tool and then to minke. A commit stands for itself.
    pub fn commits(&self, revision: &str) -> impl Iterator<Item = String> {
        let named = self.refs(revision).into_iter().flat_map(fs::read_to_string).chain([revision.to_owned()]);
        named.map(|commit| commit.trim().to_owned()).filter(|commit| is_plain_name(commit))
    }

    /// Comes last, so that a download that was cut off does not displace a whole one.
    pub fn set_commit(&self, revision: &str, commit: &str) -> Result<()> {
        let is_stale =
            |path: &PathBuf| revision != commit && !fs::read_to_string(path).is_ok_and(|own| own == commit);
        for path in self.refs(revision).into_iter().filter(is_stale) {
            fs::create_dir_all(path.parent().unwrap_or(&path)).map_err(|cause| self.unwritable(&cause))?;
            files::write_whole(&path, |out| Ok(out.write_all(commit.as_bytes())?))?;
        }
        Ok(())
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.folder.join(".minke").join(commit)
    }

    /// The names of all of a commit's files, downloaded or not, if minke has seen them.
    pub fn listing(&self, commit: &str) -> Option<Vec<String>> {
        let text = fs::read_to_string(self.listing_path(commit)).ok()?;
        let mut lines = text.lines();
        (lines.next() == Some(LISTING_HEADING)).then(|| lines.map(str::to_owned).collect())
    }

    pub fn set_listing(&self, commit: &str, files: &[RemoteFile]) -> Result<()> {
        let path = self.listing_path(commit);
        fs::create_dir_all(path.parent().unwrap_or(&path)).map_err(|cause| self.unwritable(&cause))?;
        let mut lines = std::iter::once(LISTING_HEADING).chain(files.iter().map(|file| file.path.as_str()));
        files::write_whole(&path, |out| Ok(lines.try_for_each(|line| writeln!(out, "{line}"))?))
    }

    /// Removes a file, so that it is downloaded again.
    pub fn discard(&self, commit: &str, file: &RemoteFile) {
        for path in [&self.snapshot(commit).join(&file.path), &self.blob(file)[0]] {
            let _ = fs::remove_file(path);
        }
    }

    /// A file's blob, and its name until it is whole.
    fn blob(&self, file: &RemoteFile) -> [PathBuf; 2] {
        ["", ".incomplete"].map(|suffix| self.folder.join("blobs").join([file.hash(), suffix].concat()))
    }

    pub fn has_blob(&self, file: &RemoteFile) -> bool {
        has_size(&self.blob(file)[0], file.size)
    }

    /// Bytes of a file that are still to be downloaded.
    pub fn lacks(&self, file: &RemoteFile) -> u64 {
        file.size.saturating_sub(self.blob(file)[1].metadata().map_or(0, |found| found.len()))
    }

    pub fn has(&self, commit: &str, file: &RemoteFile) -> bool {
        has_size(&self.snapshot(commit).join(&file.path), file.size)
    }

    /// Has `download` complete the file's blob, unless another process does so first, and links it into the snapshot.
    pub fn add(
        &self,
        commit: &str,
        file: &RemoteFile,
        download: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        let (blobs, link) = (self.folder.join("blobs"), self.snapshot(commit).join(&file.path));
        let [blob, partial] = self.blob(file);
        // The lock file that Hugging Face's own client takes.
        let locks = self.folder.with_file_name(".locks").join(self.folder.file_name().unwrap_or_default());
        let add = || -> Result<()> {
            [&blobs, &locks, link.parent().unwrap_or(&link)].into_iter().try_for_each(fs::create_dir_all)?;
            let lock = File::create(locks.join(format!("{}.lock", file.hash())))?;
            // Some file systems have no locks. The hash still catches what two writers might do.
            if let Err(TryLockError::WouldBlock) = lock.try_lock() {
                terminal::note(format!("waiting for another download of {}", file.path));
                lock.lock()?;
            }
            let is_new = !has_size(&blob, file.size);
            if is_new {
                download(
                    &mut File::options()
                        .read(true)
                        .write(true)
                        .create(true)
                        .truncate(false)
                        .open(&partial)?,
                )?;
                fs::rename(&partial, &blob)?;
            }
            if !self.has(commit, file) {
                let _ = fs::remove_file(&link);
                // Windows follows only a link that has its own separators.
                let up = std::iter::repeat_n("..", 2 + file.path.matches('/').count());
                let target = PathBuf::from_iter(up.chain(["blobs", file.hash()]));
                // Some file systems have no links. A blob that was there may be another snapshot's too.
                let stand_in =
                    |_| if is_new { fs::rename(&blob, &link) } else { fs::copy(&blob, &link).map(drop) };
                symlink(&target, &link).or_else(|_| fs::hard_link(&blob, &link)).or_else(stand_in)?;
            }
            Ok(())
        };
        add().map_err(|error| error.downcast_ref().map(|cause| self.unwritable(cause)).unwrap_or(error))
    }

    fn unwritable(&self, cause: &io::Error) -> anyhow::Error {
        anyhow!(
            "cannot write to {}: {cause}; make room there, or set HF_HOME to another folder",
            self.folder.display()
        )
    }
}

fn has_size(path: &Path, size: u64) -> bool {
    path.metadata().is_ok_and(|found| found.len() == size)
}

fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    cfg_select! {
        windows => std::os::windows::fs::symlink_file(target, link),
        _ => std::os::unix::fs::symlink(target, link),
    }
}

/// The paths of all files in a snapshot, as its repository names them.
pub fn files_under(folder: &Path) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            paths.extend(files_under(&entry.path()).iter().map(|path| format!("{name}/{path}")));
        } else {
            paths.push(name);
        }
    }
    paths
}
