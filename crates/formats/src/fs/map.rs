//! Mapping files into memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use memmap2::Mmap;
use positioned_io::ReadAt;

use crate::bytes::Storage;
use crate::{Bytes, Error, Result};

/// On Windows a plain file maps a view for each positioned read. On Linux the other turns off reading ahead.
#[cfg(windows)]
type Reader = positioned_io::RandomAccessFile;
#[cfg(not(windows))]
type Reader = File;

struct Mapped {
    map: Mmap,
    path: PathBuf,
    /// Opened by the first read. Few files get one, and macOS by default allows a process only 256.
    file: OnceLock<Reader>,
}

impl Bytes {
    /// Maps a whole file.
    pub fn map(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // SAFETY: the mapping is read-only. As with every engine that maps weights, the file must not be
        // changed in place while it is in use; minke's own writers replace files by renaming.
        let map = unsafe { Mmap::map(&File::open(path)?) }?;
        Ok(Self::new(Mapped { map, path: path.to_owned(), file: OnceLock::new() }))
    }

    /// A file of which only the start is at hand. The rest reads as zeros, and takes no memory.
    pub fn padded(head: &[u8], len: u64) -> io::Result<Self> {
        map_padded(head, len.max(head.len() as u64)).map(Self::owned)
    }
}

#[cfg(not(windows))]
fn map_padded(head: &[u8], len: u64) -> io::Result<memmap2::MmapMut> {
    let len = usize::try_from(len).map_err(io::Error::other)?;
    let mut zeros = memmap2::MmapOptions::new().len(len).no_reserve_swap().map_anon()?;
    zeros[..head.len()].copy_from_slice(head);
    Ok(zeros)
}

/// Windows counts all of an anonymous mapping against memory and page file, but nothing of a read-only file's. So this maps
/// a sparse temporary file, which goes when the mapping does.
#[cfg(windows)]
fn map_padded(head: &[u8], len: u64) -> io::Result<Mmap> {
    use std::ffi::c_void;
    use std::hash::{BuildHasher, RandomState};
    use std::io::Write;
    use std::os::windows::fs::OpenOptionsExt;
    use std::os::windows::io::{AsRawHandle, RawHandle};
    use std::ptr::{null, null_mut};

    const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
    const FSCTL_SET_SPARSE: u32 = 0x0009_00c4;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn DeviceIoControl(
            file: RawHandle,
            code: u32,
            input: *const c_void,
            input_len: u32,
            output: *mut c_void,
            output_len: u32,
            written: *mut u32,
            overlapped: *mut c_void,
        ) -> i32;
    }

    let name = format!("minke-{:016x}", RandomState::new().hash_one(std::process::id()));
    let mut file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .share_mode(0)
        .custom_flags(FILE_FLAG_DELETE_ON_CLOSE)
        .open(std::env::temp_dir().join(name))?;
    let (handle, mut written) = (file.as_raw_handle(), 0);
    // SAFETY: the handle is open and synchronous, and this request needs no buffers.
    let is_sparse = unsafe {
        DeviceIoControl(handle, FSCTL_SET_SPARSE, null(), 0, null_mut(), 0, &mut written, null_mut()) != 0
    };
    if !is_sparse {
        return Err(io::Error::last_os_error());
    }
    file.write_all(head)?;
    file.set_len(len)?;
    // SAFETY: the file is shared with nobody, and is not written again.
    unsafe { Mmap::map(&file) }
}

impl Storage for Mapped {
    fn is_mapped(&self) -> bool {
        true
    }

    fn bytes(&self) -> &[u8] {
        &self.map
    }

    fn read(&self, start: usize, out: &mut [u8]) -> Result<()> {
        let open = || Reader::open(&self.path).map(|file| self.file.get_or_init(|| file));
        let read =
            self.file.get().map_or_else(open, Ok).and_then(|file| file.read_exact_at(start as u64, out));
        read.map_err(|cause| Error::Lost {
            file: self.path.display().to_string(),
            what: match cause.kind() {
                io::ErrorKind::UnexpectedEof => "it has shrunk".to_owned(),
                _ => cause.to_string(),
            },
        })
    }

    #[cfg(unix)]
    fn read_ahead(&self, range: std::ops::Range<usize>) {
        // A failure only leaves the pages to be faulted in.
        let _ = self.map.advise_range(memmap2::Advice::WillNeed, range.start, range.len());
    }

    #[cfg(unix)]
    fn release(&self, range: std::ops::Range<usize>) {
        // SAFETY: pages of a shared, read-only file mapping come back from the file with the same contents.
        // A failure only leaves them resident.
        let _ = unsafe {
            self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len())
        };
    }
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use crate::Bytes;

    #[test]
    fn padding_may_be_far_larger_than_memory() {
        let bytes = Bytes::padded(b"head", 256 << 30).unwrap();
        assert_eq!((bytes.len(), &bytes[..5], bytes.last()), (256 << 30, &b"head\0"[..], Some(&0)));
    }
}
