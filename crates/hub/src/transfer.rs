//! Resumable downloads, over a connection that may break at any point, and the check of their hashes.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::time::Duration;

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::client::{Client, RemoteFile};
use crate::{Error, Result};

/// A transfer is resumed after this long, which is also how a stalled one gets noticed.
const TIMEOUT: Duration = Duration::from_secs(120);
/// A download fails after so many requests in a row that bring no new byte.
const MAX_STALLS: usize = 3;
/// The Hub refuses to send its largest files whole, so a file above this size, which is the Python client's limit, is
/// requested in ranges of `PIECE_BYTES`.
const MAX_WHOLE_BYTES: u64 = 50_000_000_000;
const PIECE_BYTES: u64 = 64_000_000;
const BUFFER_BYTES: usize = 1 << 20;

impl Client<'_> {
    /// Downloads the rest of a file into `partial`. `progress` is called with the number of bytes so far.
    pub fn download(
        &self,
        commit: &str,
        file: &RemoteFile,
        partial: &mut File,
        progress: &dyn Fn(u64),
    ) -> Result<()> {
        self.fill(commit, file, partial, file.size, progress)
    }

    /// Extends `head`, the start of a file, to `len` bytes.
    pub fn extend(&self, commit: &str, file: &RemoteFile, head: &mut Vec<u8>, len: u64) -> Result<()> {
        self.fill(commit, file, &mut Cursor::new(head), len, &|_| {})
    }

    /// Extends `out` to the file's first `len` bytes, resuming after each break.
    fn fill(
        &self,
        commit: &str,
        file: &RemoteFile,
        out: &mut (impl Write + Seek),
        len: u64,
        progress: &dyn Fn(u64),
    ) -> Result<()> {
        let mut complete = out.seek(SeekFrom::End(0))?;
        let mut stalls = 0;
        let mut timeout = TIMEOUT;
        let mut buffer = vec![0; BUFFER_BYTES];
        while complete < len {
            let end = if file.size > MAX_WHOLE_BYTES { len.min(complete + PIECE_BYTES) } else { len };
            let (start, body) = self.range(commit, file, complete..end, timeout)?;
            if start < complete {
                // The server ignores ranges, so the whole file must come in one go.
                timeout = timeout.saturating_mul(16).min(Duration::from_hours(48));
            }
            let mut position = out.seek(SeekFrom::Start(start))?;
            let mut body = body.take(len - start);
            while let Ok(read @ 1..) = body.read(&mut buffer) {
                out.write_all(&buffer[..read])?;
                position += read as u64;
                progress(position);
            }
            if position > complete {
                complete = position;
                stalls = 0;
            } else {
                stalls += 1;
            }
            if stalls >= MAX_STALLS {
                return Err(Error::KeepsBreaking { file: file.path.clone() });
            }
        }
        Ok(())
    }
}

/// Checks a finished download against its hash, and empties it if that differs.
pub fn verify(file: &RemoteFile, partial: &mut File) -> Result<()> {
    if !is_intact(file, partial)? {
        partial.set_len(0)?;
        return Err(Error::Damaged { file: file.path.clone() });
    }
    Ok(partial.sync_all()?)
}

pub fn is_intact(file: &RemoteFile, contents: &mut File) -> io::Result<bool> {
    // Git LFS hashes the plain contents. Git hashes a header and then the contents.
    let found = match file.is_lfs() {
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
