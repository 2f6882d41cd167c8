//! Moving a file's bytes over a connection that may break at any point.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::client::{Client, RemoteFile};

/// A transfer is resumed after this long, which is also how a stalled one gets noticed.
const TIMEOUT: Duration = Duration::from_secs(120);
/// Attempts in a row that may bring no new byte.
const ATTEMPTS: usize = 3;
/// The Hub refuses to send its largest files whole. Python's client draws the line here.
const MAX_WHOLE_BYTES: u64 = 50_000_000_000;
const PIECE_BYTES: u64 = 64_000_000;
const BUFFER_BYTES: usize = 1 << 20;

impl Client {
    /// Completes `partial`. `progress` hears how many bytes it has.
    pub fn download(
        &self,
        commit: &str,
        file: &RemoteFile,
        partial: &mut File,
        progress: &dyn Fn(u64),
    ) -> Result<()> {
        self.fill(commit, file, partial, file.size, progress)
    }

    /// Makes `head` the first `len` bytes of a file.
    pub fn extend(&self, commit: &str, file: &RemoteFile, head: &mut Vec<u8>, len: u64) -> Result<()> {
        self.fill(commit, file, &mut Cursor::new(head), len, &|_| {})
    }

    fn fill(
        &self,
        commit: &str,
        file: &RemoteFile,
        out: &mut (impl Write + Seek),
        len: u64,
        progress: &dyn Fn(u64),
    ) -> Result<()> {
        let (mut most, mut fruitless, mut timeout) = (out.seek(SeekFrom::End(0))?, 0, TIMEOUT);
        let mut buffer = vec![0; BUFFER_BYTES];
        while most < len {
            let end = if file.size > MAX_WHOLE_BYTES { len.min(most + PIECE_BYTES) } else { len };
            let (start, body) = self.range(commit, file, most..end, timeout)?;
            if start < most {
                // The server ignores ranges, so the whole file must come in one go.
                timeout = timeout.saturating_mul(16).min(Duration::from_hours(48));
            }
            let (mut has, mut body) = (out.seek(SeekFrom::Start(start))?, body.take(len - start));
            while let Ok(read @ 1..) = body.read(&mut buffer) {
                out.write_all(&buffer[..read])?;
                has += read as u64;
                progress(has);
            }
            (fruitless, most) = if has > most { (0, has) } else { (fruitless + 1, most) };
            ensure!(
                fruitless < ATTEMPTS,
                "the download of {} keeps breaking off; check the network and run again to resume",
                file.path
            );
        }
        Ok(())
    }
}

/// Checks a finished download against its hash, and empties it if that differs.
pub fn verify(file: &RemoteFile, partial: &mut File) -> Result<()> {
    if !is_intact(file, partial)? {
        partial.set_len(0)?;
        bail!("{} arrived damaged; run again to download it anew", file.path);
    }
    Ok(partial.sync_all()?)
}

pub fn is_intact(file: &RemoteFile, contents: &mut File) -> io::Result<bool> {
    // Small files are Git's, which hashes them after a header.
    let found = match file.is_large() {
        true => digest(Sha256::new(), contents)?,
        false => digest(Sha1::new_with_prefix(format!("blob {}\0", file.size)), contents)?,
    };
    Ok(found == file.hash())
}

fn digest(mut hasher: impl Digest, file: &mut File) -> io::Result<String> {
    file.rewind()?;
    let mut buffer = vec![0; BUFFER_BYTES];
    while let read @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
