//! A folder of checksummed records under a size cap: cached prefixes, the server's answers, and how often experts are used.
//!
//! Start at [`Folder`]. Invariant: nothing that happens to the folder is an error, and no lock is taken. A record appears
//! by renaming and is checked when it is read, so a crash, a full disk or a second process costs only hits.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use minke_engine::Store;

/// Each version of the format has a folder of its own.
const VERSION: &str = "prefixes-v1";
/// A record is this, the BLAKE3 hash of its shelf, name and contents, and the contents.
const MAGIC: &[u8; 8] = b"minkekv1";
const HEADER_BYTES: usize = MAGIC.len() + blake3::OUT_LEN;
/// The folder is measured again, and trimmed with this much to spare, each time that this share of the cap is written.
/// That is also how far a second process can take it over the cap.
const TRIM_SHARE: u64 = 16;

/// Records that are evicted in the order of their files' times of change.
pub struct Folder {
    root: PathBuf,
    cap: u64,
    /// Bytes that can be written before the folder is measured again.
    allowance: u64,
    /// Hears of the first failure to write.
    complain: Option<Box<dyn FnOnce(io::Error) + Send>>,
}

impl Folder {
    /// Keeps up to `cap` bytes in a folder of its own under `parent`. Nothing is created until something is written.
    pub fn new(parent: &Path, cap: u64, complain: impl FnOnce(io::Error) + Send + 'static) -> Self {
        Self { root: parent.join(VERSION), cap, allowance: 0, complain: Some(Box::new(complain)) }
    }

    fn path(&self, shelf: &str, name: &str) -> PathBuf {
        self.root.join(shelf).join(name)
    }

    /// Evicts until `bytes` fit. Unfinished files that were left behind count, and grow old like any other.
    fn make_room(&mut self, bytes: u64) {
        let files = children(&self.root).flat_map(|shelf| children(&shelf));
        let mut files: Vec<_> = files
            .filter_map(|path| {
                path.symlink_metadata()
                    .ok()
                    .and_then(|found| Some((found.modified().ok()?, found.len(), path)))
            })
            .collect();
        files.sort_unstable();
        self.allowance = bytes.max(self.cap / TRIM_SHARE);
        let mut total: u64 = files.iter().map(|(_, len, _)| len).sum();
        for (_, len, path) in files {
            if total + self.allowance <= self.cap {
                break;
            }
            let _ = fs::remove_file(path);
            total -= len;
        }
        // This takes only the empty ones.
        children(&self.root).for_each(|shelf| drop(fs::remove_dir(shelf)));
    }

    fn try_write(&self, shelf: &str, name: &str, parts: &[&[u8]]) -> io::Result<()> {
        let (folder, mut private) = (self.root.join(shelf), DirBuilder::new());
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
        private.recursive(true).create(&folder)?;
        // Only its owner can read a temporary file.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        [&[&MAGIC[..], checksum(shelf, name, parts).as_bytes()], parts]
            .concat()
            .into_iter()
            .try_for_each(|part| draft.write_all(part))?;
        // The system's own clock for files is too coarse to order them.
        draft.as_file().set_modified(SystemTime::now())?;
        draft.persist(self.path(shelf, name)).map(drop).map_err(|failure| failure.error)
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// It covers the place, so that a record that was copied from another model's shelf does not pass.
fn checksum(shelf: &str, name: &str, parts: &[&[u8]]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{shelf}/{name}/").as_bytes());
    parts.iter().fold(&mut hasher, |hasher, part| hasher.update(part)).finalize()
}

impl Store for Folder {
    fn capacity(&self) -> u64 {
        self.cap - self.cap / TRIM_SHARE
    }

    fn list(&mut self, shelf: &str) -> Vec<String> {
        children(&self.root.join(shelf))
            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
            .collect()
    }

    fn read(&mut self, shelf: &str, name: &str, max_bytes: usize) -> Option<Vec<u8>> {
        let (path, mut bytes) = (self.path(shelf, name), Vec::new());
        // Opening a pipe would wait for a writer.
        let file = path.is_file().then(|| File::open(&path).ok())??;
        file.take((HEADER_BYTES + max_bytes + 1) as u64).read_to_end(&mut bytes).ok()?;
        let stated = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk::<{ blake3::OUT_LEN }>);
        if stated.is_some_and(|(hash, contents)| {
            contents.len() <= max_bytes && checksum(shelf, name, &[contents]) == *hash
        }) {
            return Some(bytes.split_off(HEADER_BYTES));
        }
        self.remove(shelf, name);
        None
    }

    fn write(&mut self, shelf: &str, name: &str, parts: &[&[u8]]) -> bool {
        let bytes = (HEADER_BYTES + parts.iter().map(|part| part.len()).sum::<usize>()) as u64;
        if bytes > self.cap {
            return false;
        }
        if bytes > self.allowance {
            self.make_room(bytes);
        }
        self.allowance -= bytes;
        self.try_write(shelf, name, parts)
            .map_err(|error| self.complain.take().map(|complain| complain(error)))
            .is_ok()
    }

    fn renew(&mut self, shelf: &str, name: &str) -> bool {
        let path = self.path(shelf, name);
        path.is_file()
            && File::options()
                .write(true)
                .open(path)
                .and_then(|file| file.set_modified(SystemTime::now()))
                .is_ok()
    }

    fn remove(&mut self, shelf: &str, name: &str) {
        let _ = fs::remove_file(self.path(shelf, name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_holds_and_what_was_used_last_stays() {
        let parent = tempfile::tempdir().unwrap();
        let mut folder = Folder::new(parent.path(), 10_000, |error| panic!("{error}"));
        for number in 0..100 {
            assert!(folder.write("s", &number.to_string(), &[&[1; 460]]) && folder.renew("s", "0"));
            assert!(folder.list("s").len() <= 20);
        }
        assert!(
            folder.read("s", "0", 460).is_some()
                && folder.read("s", "85", 460).is_some()
                && folder.read("s", "1", 460).is_none()
        );
    }

    #[test]
    fn any_change_to_a_record_is_found() {
        let parent = tempfile::tempdir().unwrap();
        let mut folder = Folder::new(parent.path(), 10_000, |error| panic!("{error}"));
        assert!(folder.write("s", "a", &[b"con", b"tents"]));
        assert_eq!(folder.read("s", "a", 8).unwrap(), b"contents");
        let whole = fs::read(folder.path("s", "a")).unwrap();
        let flipped =
            (0..whole.len()).map(|at| ("a", [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat()));
        let cut = (0..whole.len()).map(|len| ("a", whole[..len].to_vec()));
        for (name, bytes) in flipped.chain(cut).chain([("b", whole.clone())]) {
            fs::write(folder.path("s", name), bytes).unwrap();
            assert!(folder.read("s", name, 8).is_none() && !folder.path("s", name).exists());
        }
    }
}
