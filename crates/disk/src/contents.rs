//! Showing and clearing the cache.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use crate::records::{Records, holds_text};
use crate::{PREFIXES, WEIGHTS};

/// The number and total size of one kind of the cache's files.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// The number of files.
    pub files: usize,
    /// Their total size, in bytes.
    pub bytes: u64,
}

/// What the cache holds.
#[derive(Debug, Default)]
pub struct Contents {
    /// The sliding-window and compressor state at the end of each cached prefix: one file for each prefix.
    pub prefixes: Tally,
    /// The KV cache pages, which prefixes share.
    pub pages: Tally,
    /// The server's answer cache.
    pub answers: Tally,
    /// Files that hold nothing of any prompt: expert usage statistics, and hashes of model files.
    pub other: Tally,
    /// The last use of the prefix, page or answer that has gone unused longest.
    pub oldest: Option<SystemTime>,
}

impl Contents {
    /// Measures the cache in `parent`, which need not exist.
    pub fn of(parent: &Path) -> Self {
        let mut contents = Self::default();
        for folder in [PREFIXES, WEIGHTS] {
            for entry in Records::new(parent.join(folder), 0, None).entries() {
                let has_text = folder == PREFIXES && holds_text(&entry.namespace);
                let tally = match entry.namespace.rsplit('-').next() {
                    _ if !has_text => &mut contents.other,
                    Some("states") => &mut contents.prefixes,
                    Some("answers") => &mut contents.answers,
                    _ => &mut contents.pages,
                };
                tally.files += 1;
                tally.bytes += entry.bytes;
                if has_text && contents.oldest.is_none_or(|oldest| entry.used < oldest) {
                    contents.oldest = Some(entry.used);
                }
            }
        }
        contents
    }

    /// The size of the whole cache, in bytes.
    pub fn bytes(&self) -> u64 {
        self.prefixes.bytes + self.pages.bytes + self.answers.bytes + self.other.bytes
    }
}

/// Removes the cache from a folder, and nothing else that is in it.
pub fn clear(parent: &Path) -> io::Result<()> {
    for folder in [PREFIXES, WEIGHTS].map(|name| parent.join(name)) {
        // The folder itself stays, since it may be a link to another disk.
        let children = match folder.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            children => children?,
        };
        for child in children {
            let child = child?;
            if child.file_type()?.is_dir() {
                std::fs::remove_dir_all(child.path())?;
            } else {
                std::fs::remove_file(child.path())?;
            }
        }
    }
    Ok(())
}
