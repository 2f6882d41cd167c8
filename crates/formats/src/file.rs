//! An open file of weights: positioned reads, detection of changes while it is in use, and a resumable hash of all its
//! bytes.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use crate::{Error, Result};

/// A file is hashed in segments, so that several threads can share the work and a later process can resume it.
const SEGMENT_BYTES: u64 = 64 << 20;
/// The coarsest file times, FAT's. A file that changes twice within this may keep its times.
const CLOCK_TICK: Duration = Duration::from_secs(2);

type Digest = [u8; blake3::OUT_LEN];

/// An open file of weights. It stays the same file if its name is removed or given to another.
#[derive(Debug)]
pub struct ModelFile {
    name: String,
    pub(crate) file: File,
    /// On Windows, positioned reads of a plain `File` map a view each time, and this avoids that. On Linux it would
    /// turn off read-ahead.
    #[cfg(windows)]
    reader: positioned_io::RandomAccessFile,
    opened: Stamp,
    opened_at: SystemTime,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// The latest stamp under which the file is known to have the bytes that it was opened with.
    accepted: Stamp,
    /// The latest stamp under which the file was found to have different bytes.
    rejected: Option<Stamp>,
    /// The hashes of the file's first segments, as it was opened.
    hashes: Vec<Digest>,
}

/// The file system's metadata for a file. Every write changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    /// The inode number and the ctime. No program can set the ctime back, but renaming changes it too. Windows offers
    /// only the creation time.
    inode: (u64, Option<SystemTime>),
    is_removed: bool,
}

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        #[cfg(unix)]
        let inode = {
            use std::os::unix::fs::MetadataExt;
            let since_epoch = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
            (metadata.ino(), SystemTime::UNIX_EPOCH.checked_add(since_epoch))
        };
        #[cfg(not(unix))]
        let inode = (0, metadata.created().ok());
        #[cfg(unix)]
        let is_removed = std::os::unix::fs::MetadataExt::nlink(&metadata) == 0;
        #[cfg(not(unix))]
        let is_removed = false;
        Ok(Self { size: metadata.len(), modified: metadata.modified().ok(), inode, is_removed })
    }
}

impl ModelFile {
    /// Opens a regular file.
    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let opened = Stamp::of(&file)?;
        Ok(Self {
            name: path.display().to_string(),
            #[cfg(windows)]
            reader: positioned_io::RandomAccessFile::try_new(file.try_clone()?)?,
            file,
            opened,
            opened_at: SystemTime::now(),
            state: Mutex::new(State { accepted: opened, rejected: None, hashes: Vec::new() }),
        })
    }

    /// Its path, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size in bytes when the file was opened.
    pub fn size(&self) -> u64 {
        self.opened.size
    }

    /// A hash of the file's size, inode and times when it was opened. It identifies the contents if the file [is
    /// settled](Self::is_settled).
    pub fn version(&self) -> Digest {
        let nanos =
            |time: Option<SystemTime>| Some(time?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos());
        let Stamp { size, modified, inode: (inode, changed), .. } = self.opened;
        let fields = [size.into(), inode.into(), nanos(modified).unwrap_or(0), nanos(changed).unwrap_or(0)];
        blake3::hash(fields.map(u128::to_le_bytes).as_flattened()).into()
    }

    /// Whether the file's last change was so long before it was opened that any further write would have changed its
    /// times.
    pub fn is_settled(&self) -> bool {
        let is_recent =
            |time: SystemTime| self.opened_at.duration_since(time).is_ok_and(|age| age < CLOCK_TICK);
        ![self.opened.modified, self.opened.inode.1].into_iter().flatten().any(is_recent)
    }

    /// Whether the file's metadata is entirely unchanged. A rename counts as a change, since it looks like a write
    /// whose modification time was set back.
    pub fn is_untouched(&self) -> bool {
        Stamp::of(&self.file).is_ok_and(|stamp| stamp == self.state().accepted)
    }

    /// Fails if the file's size or modification time has changed.
    pub fn check(&self) -> Result<()> {
        let now = Stamp::of(&self.file).map_err(|cause| self.lost(&cause))?;
        let accepted = self.state().accepted;
        if now.size == accepted.size && now.modified == accepted.modified {
            return Ok(());
        }
        let what =
            if now.size < accepted.size { "it has shrunk" } else { "it has been written to or touched" };
        Err(Error::Changed { file: self.name.clone(), what })
    }

    /// Like [`check`](Self::check), but if the [digest](Self::digest) is known, the contents decide after any change of
    /// metadata: a file that has got its bytes back passes, and a write whose time was set back fails. That reads the
    /// whole file.
    pub fn revalidate(&self) -> Result<()> {
        let checked = self.check();
        let now = Stamp::of(&self.file).map_err(|cause| self.lost(&cause))?;
        // Removing or replacing a file changes its inode, and after that no program can open it.
        let is_unchanged = now == self.state().accepted || (checked.is_ok() && now.is_removed);
        if is_unchanged || now.size != self.size() || self.digest().is_none() {
            return checked;
        }
        let error = Error::Changed { file: self.name.clone(), what: "it has been written to" };
        if self.state().rejected == Some(now) {
            return Err(error);
        }
        let expected = self.state().hashes.clone();
        let batch = parallelism();
        let is_equal = (0..).step_by(batch).zip(expected.chunks(batch)).all(|(first, expected)| {
            self.hash_segments(first..first + expected.len()).is_ok_and(|found| found == expected)
        });
        if !is_equal {
            self.state().rejected = Some(now);
            return Err(error);
        }
        self.state().accepted = now;
        self.check()
    }

    /// Fills a buffer from an offset. It fails if the bytes may not be those that the file was opened with.
    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let read = self.read_unchecked(offset, out);
        self.check()?;
        read.map_err(|cause| self.lost(&cause))
    }

    /// A hash of all its bytes, once [`hash_more`](Self::hash_more) has reached the end.
    pub fn digest(&self) -> Option<Digest> {
        let hashes = &self.state().hashes;
        (hashes.len() == self.segments()).then(|| blake3::hash(hashes.as_flattened()).into())
    }

    /// Hashes the next segment, or if `is_urgent` one for each core. Returns the number of bytes, which is 0 at the end.
    pub fn hash_more(&self, is_urgent: bool) -> Result<u64> {
        let first = self.state().hashes.len();
        let end = self.segments().min(first + if is_urgent { parallelism() } else { 1 });
        let hashes = self.hash_segments(first..end).map_err(|cause| self.lost(&cause));
        self.check()?;
        let mut state = self.state();
        // Another thread may have been quicker.
        if state.hashes.len() == first {
            state.hashes.extend(hashes?);
        }
        let offset = |segment: usize| self.size().min(segment as u64 * SEGMENT_BYTES);
        Ok(offset(end) - offset(first))
    }

    /// The hashes of the segments so far, 32 bytes for each 64 MiB.
    pub fn hash_progress(&self) -> Vec<u8> {
        self.state().hashes.as_flattened().to_vec()
    }

    /// Resumes hashing from the [progress](Self::hash_progress) that was saved for the same [version](Self::version) of
    /// the file.
    pub fn resume_hash(&self, progress: &[u8]) {
        let (hashes, _) = progress.as_chunks();
        let mut state = self.state();
        if (state.hashes.len()..=self.segments()).contains(&hashes.len()) {
            state.hashes = hashes.to_vec();
        }
    }

    fn segments(&self) -> usize {
        self.size().div_ceil(SEGMENT_BYTES) as usize
    }

    /// Hashes segments in parallel, with one thread for each.
    fn hash_segments(&self, segments: std::ops::Range<usize>) -> io::Result<Vec<Digest>> {
        let hash = |segment: usize| {
            let start = segment as u64 * SEGMENT_BYTES;
            let end = self.size().min(start + SEGMENT_BYTES);
            let mut buffer = vec![0; 1 << 20];
            let mut hasher = blake3::Hasher::new();
            for offset in (start..end).step_by(buffer.len()) {
                buffer.truncate((end - offset) as usize);
                self.read_unchecked(offset, &mut buffer)?;
                hasher.update(&buffer);
            }
            Ok(hasher.finalize().into())
        };
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(segments.map(|segment| scope.spawn(move || hash(segment))));
            threads.into_iter().map(|thread| thread.join().expect("hashing does not panic")).collect()
        })
    }

    #[cfg(unix)]
    fn read_unchecked(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, out, offset)
    }

    #[cfg(windows)]
    fn read_unchecked(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        positioned_io::ReadAt::read_exact_at(&self.reader, offset, out)
    }

    #[cfg(not(any(unix, windows)))]
    fn read_unchecked(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn lost(&self, cause: &io::Error) -> Error {
        Error::Lost { file: self.name.clone(), what: cause.to_string() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn parallelism() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
