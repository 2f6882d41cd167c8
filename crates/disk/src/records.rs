//! Checksummed records in a folder, under a size cap and a time to live. Every call here waits for the disk.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A record's file is this magic, then the BLAKE3 hash of its namespace, name and contents, then the contents.
const MAGIC: &[u8; 8] = b"minkekv1";
const HEADER_BYTES: usize = MAGIC.len() + blake3::OUT_LEN;
/// Each time that `cap / TRIM_DIVISOR` bytes have been written, the folder is measured again and trimmed to leave that
/// much free. That is also how far a second process can take it over the cap.
const TRIM_DIVISOR: u64 = 16;
/// Keeps backup programs out of the folder, as <https://bford.info/cachedir/> specifies.
const TAG: [&str; 2] = ["CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n"];

/// A folder of records. A file's modification time is its last use, which drives expiry and LRU eviction.
#[derive(Clone)]
pub(crate) struct Records {
    pub root: PathBuf,
    cap: u64,
    ttl: Option<Duration>,
    /// Bytes that can be written before the folder is measured again.
    allowance: u64,
}

/// A record's file, or a temporary file that a writer has left behind.
pub(crate) struct Entry {
    pub used: SystemTime,
    pub bytes: u64,
    pub namespace: String,
    path: PathBuf,
}

/// Whether part of a prompt or an answer can be recovered from a namespace. The other namespaces hold expert usage
/// statistics.
pub(crate) fn holds_text(namespace: &str) -> bool {
    !namespace.starts_with("experts-")
}

impl Records {
    pub fn new(root: PathBuf, cap: u64, ttl: Option<Duration>) -> Self {
        Self { root, cap, ttl, allowance: 0 }
    }

    pub fn capacity(&self) -> u64 {
        self.cap - self.cap / TRIM_DIVISOR
    }

    fn path(&self, namespace: &str, name: &str) -> PathBuf {
        self.root.join(namespace).join(name)
    }

    pub fn list(&self, namespace: &str) -> Vec<String> {
        children(&self.root.join(namespace))
            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
            .collect()
    }

    /// Only a regular file counts: opening a pipe would wait for a writer.
    pub fn has(&self, namespace: &str, name: &str) -> bool {
        let found = self.path(namespace, name).metadata().ok().filter(fs::Metadata::is_file);
        found.and_then(|found| found.modified().ok()).is_some_and(|used| !self.has_expired(namespace, used))
    }

    /// Returns a record's contents. A record that is damaged or longer than `max_bytes` is removed.
    pub fn read(&self, namespace: &str, name: &str, max_bytes: usize) -> Option<Vec<u8>> {
        let file = self.has(namespace, name).then(|| File::open(self.path(namespace, name)).ok())??;
        let mut bytes = Vec::new();
        file.take((HEADER_BYTES + max_bytes + 1) as u64).read_to_end(&mut bytes).ok()?;
        let stated = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk::<{ blake3::OUT_LEN }>);
        if stated.is_some_and(|(hash, contents)| {
            contents.len() <= max_bytes && checksum(namespace, name, contents) == *hash
        }) {
            return Some(bytes.split_off(HEADER_BYTES));
        }
        self.remove(namespace, name);
        None
    }

    /// A record that is larger than the cap is left out.
    pub fn write(&mut self, namespace: &str, name: &str, contents: &[u8]) -> io::Result<()> {
        let bytes = (HEADER_BYTES + contents.len()) as u64;
        if bytes > self.cap {
            return Ok(());
        }
        if bytes > self.allowance {
            self.make_room(bytes);
        }
        self.allowance -= bytes;
        let header = [&MAGIC[..], checksum(namespace, name, contents).as_bytes()].concat();
        write_privately(&self.path(namespace, name), &[&header, contents])
    }

    /// Marks a record as just used.
    pub fn renew(&self, namespace: &str, name: &str) {
        touch(&self.path(namespace, name));
    }

    pub fn remove(&self, namespace: &str, name: &str) {
        let _ = fs::remove_file(self.path(namespace, name));
    }

    /// Marks the folder as a cache. Returns whether it had no mark, as when it is new or all in it has expired.
    pub fn tag(&self) -> bool {
        let [name, contents] = TAG;
        let path = self.root.join(name);
        let is_current =
            path.metadata().and_then(|found| found.modified()).is_ok_and(|used| !self.has_expired("", used));
        if is_current {
            touch(&path)
        }
        !is_current && write_privately(&path, &[contents.as_bytes()]).is_ok()
    }

    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for folder in children(&self.root) {
            let namespace = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            entries.extend(children(&folder).filter_map(|path| {
                let found = path.symlink_metadata().ok()?;
                Some(Entry {
                    used: found.modified().ok()?,
                    bytes: found.len(),
                    namespace: namespace.clone(),
                    path,
                })
            }));
        }
        entries
    }

    /// Removes what has outlived the time to live.
    pub fn expire(&self) {
        for entry in self.entries().into_iter().filter(|entry| self.has_expired(&entry.namespace, entry.used))
        {
            let _ = fs::remove_file(entry.path);
        }
    }

    fn has_expired(&self, namespace: &str, used: SystemTime) -> bool {
        holds_text(namespace) && self.ttl.is_some_and(|ttl| used.elapsed().is_ok_and(|age| age > ttl))
    }

    /// Evicts the least recently used files until `bytes` fit. Leftover temporary files count, and age like any other.
    fn make_room(&mut self, bytes: u64) {
        let mut entries = self.entries();
        entries.sort_unstable_by_key(|entry| entry.used);
        self.allowance = bytes.max(self.cap / TRIM_DIVISOR);
        let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
        for entry in entries {
            if total + self.allowance <= self.cap {
                break;
            }
            let _ = fs::remove_file(entry.path);
            total -= entry.bytes;
        }
        // `remove_dir` removes only the namespaces that are empty.
        for namespace in children(&self.root) {
            let _ = fs::remove_dir(namespace);
        }
    }
}

/// Writes a file atomically, by renaming. Only its owner can read it, or list its folders.
fn write_privately(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let folder = path.parent().expect("a record is in a folder");
    let mut private = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
    private.recursive(true).create(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    for part in parts {
        temporary.write_all(part)?;
    }
    // The timestamps that the OS gives files are too coarse for LRU order.
    temporary.as_file().set_modified(SystemTime::now())?;
    temporary.persist(path).map(drop).map_err(|failure| failure.error)
}

fn touch(path: &Path) {
    if path.is_file() {
        let _ = File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The checksum covers the namespace and name, so that a record copied from another model's namespace is rejected.
fn checksum(namespace: &str, name: &str, contents: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(format!("{namespace}/{name}/").as_bytes()).update(contents).finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_holds_and_what_was_used_last_stays() {
        let parent = tempfile::tempdir().unwrap();
        let mut records = Records::new(parent.path().to_owned(), 10_000, None);
        for number in 0..100 {
            records.write("s", &number.to_string(), &[1; 460]).unwrap();
            records.renew("s", "0");
            assert!(records.list("s").len() <= 20);
        }
        assert_eq!(["0", "85", "1"].map(|name| records.read("s", name, 460).is_some()), [true, true, false]);
    }

    #[test]
    fn any_change_to_a_record_is_found() {
        let parent = tempfile::tempdir().unwrap();
        let mut records = Records::new(parent.path().to_owned(), 10_000, None);
        records.write("s", "a", b"contents").unwrap();
        assert_eq!(records.read("s", "a", 8).unwrap(), b"contents");
        let whole = fs::read(records.path("s", "a")).unwrap();
        let flipped =
            (0..whole.len()).map(|at| ("a", [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat()));
        let cut = (0..whole.len()).map(|len| ("a", whole[..len].to_vec()));
        for (name, bytes) in flipped.chain(cut).chain([("b", whole.clone())]) {
            fs::write(records.path("s", name), bytes).unwrap();
            assert!(records.read("s", name, 8).is_none() && !records.path("s", name).exists());
        }
    }
}
