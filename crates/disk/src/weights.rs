//! The key that ties cached entries to every byte of a model's weights, without reading them all at each start.
//!
//! A file is hashed once for each of its versions: its size, inode and times. A small model's key is its hash. A large one
//! starts at once under a key made of its files' versions, and is hashed in the background. If its files come back under other
//! versions, as after renaming, they are hashed before use, and equal bytes get the earlier key.
//!
//! Records are in `weights-v1`, and hold nothing of any prompt:
//!
//! | Namespace | Name | Contents |
//! |---|---|---|
//! | `hashes` | A file's version | The hashes of its segments, as far as they are known |
//! | `FINGERPRINT-keys` | The hash of a large model | Its key |
//! | `FINGERPRINT-versions` | The key of a large model's present files | Nothing |
//! | `owners` | A fingerprint | The key of the first weights that were seen with it |

use std::sync::{Arc, Weak};

use minke_engine::{QUICKLY_HASHED_BYTES, WeightsKey};
use minke_formats::{ModelFile, Result};

use crate::records::Records;
use crate::{Folder, WEIGHTS};

/// The size limit of `weights-v1`, in bytes. A terabyte of weights takes half a megabyte.
const CAP: u64 = 16 << 20;

type Key = [u8; 32];

impl Folder {
    /// The key of the model that has these files and this sampled fingerprint. `progress` is called with the size of each
    /// batch of bytes that must be hashed first.
    pub fn weights_key(
        &self,
        fingerprint: Key,
        files: &[Arc<ModelFile>],
        progress: &dyn Fn(u64),
    ) -> Result<WeightsKey> {
        let known =
            HashRecords { records: Records::new(self.config.parent.join(WEIGHTS), CAP, None), fingerprint };
        known.key(files, QUICKLY_HASHED_BYTES, progress)
    }
}

/// The stored hashes and keys of the models that share a fingerprint.
#[derive(Clone)]
struct HashRecords {
    records: Records,
    fingerprint: Key,
}

impl HashRecords {
    fn key(
        mut self,
        files: &[Arc<ModelFile>],
        small_bytes: u64,
        progress: &dyn Fn(u64),
    ) -> Result<WeightsKey> {
        for file in files {
            let name = hex(&file.version());
            file.resume_hash(&self.records.read("hashes", &name, CAP as usize).unwrap_or_default());
            self.records.renew("hashes", &name);
        }
        let content = if files.iter().map(|file| file.size()).sum::<u64>() <= small_bytes {
            self.hash(files, progress)?
        } else {
            self.key_of_large(files, progress)?
        };
        // Entries of version 1 name only the fingerprint. They are taken to be of the first weights that come with it.
        let owner = self.key_or_insert("owners", &hex(&self.fingerprint), content);
        Ok(WeightsKey { content, sampled: (owner == content).then_some(self.fingerprint) })
    }

    /// Waits for the hash only if it is complete or the same bytes may already have a key. Otherwise returns a
    /// provisional key, made of the files' versions, and hashes in the background.
    fn key_of_large(&mut self, files: &[Arc<ModelFile>], progress: &dyn Fn(u64)) -> Result<Key> {
        let provisional = self.combine("versions", files.iter().map(|file| file.version()));
        let is_hashed = files.iter().all(|file| file.digest().is_some());
        let is_under_way = self.records.has(&self.namespace("versions"), &hex(&provisional));
        let may_be_known = !self.records.list(&self.namespace("keys")).is_empty() && !is_under_way;
        if is_hashed || may_be_known {
            let hash = self.hash(files, progress)?;
            return Ok(self.key_or_insert(&self.namespace("keys"), &hex(&hash), provisional));
        }
        let _ = self.records.write(&self.namespace("versions"), &hex(&provisional), &[]);
        let known = self.clone();
        let files = Vec::from_iter(files.iter().map(Arc::downgrade));
        std::thread::spawn(move || known.hash_in_background(&files, provisional));
        Ok(provisional)
    }

    /// Finishes the hashes of all files, on all cores, and combines them.
    fn hash(&mut self, files: &[Arc<ModelFile>], progress: &dyn Fn(u64)) -> Result<Key> {
        let mut digests = Vec::new();
        for file in files {
            while file.digest().is_none() {
                progress(file.hash_more(true)?);
                self.save_progress(file, file.is_settled());
            }
            digests.extend(file.digest());
        }
        Ok(self.combine("bytes", digests.into_iter()))
    }

    /// Hashes the files, and records `key` under their hash. Stops when the model is dropped, or its files change.
    fn hash_in_background(mut self, files: &[Weak<ModelFile>], key: Key) -> Option<()> {
        for file in files {
            while let file = file.upgrade()?
                && file.digest().is_none()
            {
                file.hash_more(false).ok()?;
                // The key already trusts the version, though the file may be fresh from a download.
                self.save_progress(&file, true);
            }
        }
        let files = files.iter().map(Weak::upgrade).collect::<Option<Vec<_>>>()?;
        let hash = self.hash(&files, &|_| {}).ok()?;
        self.key_or_insert(&self.namespace("keys"), &hex(&hash), key);
        Some(())
    }

    fn save_progress(&mut self, file: &ModelFile, trusts_version: bool) {
        if trusts_version && file.is_untouched() {
            // A failure only costs the same work again.
            let _ = self.records.write("hashes", &hex(&file.version()), &file.hash_progress());
        }
    }

    /// Returns the key that a record holds. If there is no such record, stores `new` and returns that.
    fn key_or_insert(&mut self, namespace: &str, name: &str, new: Key) -> Key {
        let known =
            self.records.read(namespace, name, size_of::<Key>()).and_then(|record| record.try_into().ok());
        match known {
            Some(_) => self.records.renew(namespace, name),
            None => drop(self.records.write(namespace, name, &new)),
        }
        known.unwrap_or(new)
    }

    /// Combines the files' hashes with the fingerprint, which covers what no file of weights holds, such as
    /// `config.json`.
    fn combine(&self, kind: &str, hashes: impl Iterator<Item = Key>) -> Key {
        let mut hashes = Vec::from_iter(hashes);
        // The order in which a drafter and a vision encoder are added changes nothing.
        hashes.sort_unstable();
        blake3::Hasher::new_keyed(&self.fingerprint)
            .update(kind.as_bytes())
            .update(hashes.as_flattened())
            .finalize()
            .into()
    }

    fn namespace(&self, kind: &str) -> String {
        format!("{}-{kind}", hex(&self.fingerprint))
    }
}

fn hex(hash: &Key) -> String {
    blake3::Hash::from(*hash).to_hex()[..32].to_owned()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs;
    use std::path::Path;

    use super::*;

    /// Opens a model as if it were large. Returns its key, and the bytes that were hashed before it could start.
    fn start(cache: &Path, model: &Path) -> (WeightsKey, u64) {
        let known =
            HashRecords { records: Records::new(cache.join(WEIGHTS), CAP, None), fingerprint: [7; 32] };
        let files = [Arc::new(ModelFile::open(model).unwrap())];
        let hashed = Cell::new(0);
        let key = known.clone().key(&files, 0, &|bytes| hashed.set(hashed.get() + bytes)).unwrap();
        while known.records.list(&known.namespace("keys")).iter().all(|name| name.starts_with('.')) {
            std::thread::yield_now();
        }
        (key, hashed.get())
    }

    #[test]
    fn a_large_model_starts_at_once_and_keeps_its_key_only_with_its_bytes() {
        let folder = tempfile::tempdir().unwrap();
        let [model, copy, tuned] = ["model", "copy", "tuned"].map(|name| folder.path().join(name));
        fs::write(&model, [1; 1000]).unwrap();
        let (key, hashed) = start(folder.path(), &model);
        assert!(hashed == 0 && key.sampled.is_some());
        assert_eq!(start(folder.path(), &model), (key, 0));

        fs::copy(&model, &copy).unwrap();
        assert_eq!(start(folder.path(), &copy), (key, 1000));
        fs::write(&tuned, [[1; 500], [2; 500]].concat()).unwrap();
        let (other, _) = start(folder.path(), &tuned);
        assert!(other.content != key.content && other.sampled.is_none());
    }
}
