//! Mapping files into memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::Mmap;

use crate::Bytes;
use crate::bytes::Storage;

pub(super) fn map(path: &Path) -> io::Result<Bytes> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // SAFETY: the mapping is read-only. As with every engine that maps weights, the file must not be
    // changed in place while it is in use; minke's own writers replace files by renaming.
    Ok(Bytes::new(unsafe { Mmap::map(&File::open(path)?) }?))
}

impl Storage for Mmap {
    fn bytes(&self) -> &[u8] {
        self
    }

    #[cfg(unix)]
    fn release(&self, range: std::ops::Range<usize>) {
        // SAFETY: pages of a shared, read-only file mapping come back from the file with the same contents.
        // A failure only leaves them resident.
        let _ = unsafe {
            self.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len())
        };
    }
}
