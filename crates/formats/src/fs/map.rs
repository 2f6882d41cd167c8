//! Mapping files into memory.
#![allow(unsafe_code)]

use std::io;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use crate::bytes::Storage;
use crate::{Bytes, ModelFile, Result};

struct Mapped {
    /// Only Unix needs one: Windows lets no program truncate a mapped file.
    #[cfg(unix)]
    _handler: BusErrorHandler,
    map: Mmap,
    file: Arc<ModelFile>,
}

/// Touching a page that the file no longer has, or that its disk cannot deliver, raises SIGBUS. While this handler
/// lives, such a fault ends the process with an error that names the file.
#[cfg(unix)]
struct BusErrorHandler(signal_hook_registry::SigId);

#[cfg(unix)]
impl BusErrorHandler {
    fn new(map: &Mmap, file: &str) -> io::Result<Self> {
        use std::sync::atomic::{AtomicBool, Ordering};
        /// Many threads may fault at once, and only the first prints the error.
        static IS_EXITING: AtomicBool = AtomicBool::new(false);

        let addresses = map.as_ptr().addr()..map.as_ptr().addr() + map.len();
        let error =
            crate::Error::Changed { file: file.to_owned(), what: "it has shrunk, or its disk has gone" };
        let message = format!("\nerror: {}\n", error.to_string().replace(char::is_control, "?"));
        let on_fault = move |info: &libc::siginfo_t| {
            // SAFETY: every SIGBUS has an address. `write`, `_exit` and `pause` are async-signal-safe.
            unsafe {
                if !addresses.contains(&info.si_addr().addr()) {
                    return;
                }
                while IS_EXITING.swap(true, Ordering::Relaxed) {
                    libc::pause();
                }
                libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
                libc::_exit(1);
            }
        };
        // SAFETY: the action neither allocates nor locks. Other faults go to the handler that was there before.
        unsafe { signal_hook_registry::register_unchecked(libc::SIGBUS, on_fault) }.map(Self)
    }
}

#[cfg(unix)]
impl Drop for BusErrorHandler {
    fn drop(&mut self) {
        signal_hook_registry::unregister(self.0);
    }
}

impl Bytes {
    /// Maps a whole file.
    pub fn map(path: &Path) -> io::Result<Self> {
        let file = Arc::new(ModelFile::open(path)?);
        // SAFETY: the mapping is read-only. Another program can still change the file in place, so the engine checks it
        // around each step, and uses nothing that was computed since. minke's own writers replace files by renaming.
        let map = unsafe { Mmap::map(&file.file) }?;
        Ok(Self::new(Mapped {
            #[cfg(unix)]
            _handler: BusErrorHandler::new(&map, file.name())?,
            map,
            file,
        }))
    }

    /// Stands in for a file of `len` bytes of which only `head` is available. The rest reads as zeros, and takes no
    /// memory.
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
    let mut file = std::fs::File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .share_mode(0)
        .custom_flags(FILE_FLAG_DELETE_ON_CLOSE)
        .open(std::env::temp_dir().join(name))?;
    let handle = file.as_raw_handle();
    let mut written = 0;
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
    fn file(&self) -> Option<&Arc<ModelFile>> {
        Some(&self.file)
    }

    fn bytes(&self) -> &[u8] {
        &self.map
    }

    fn read(&self, start: usize, out: &mut [u8]) -> Result<()> {
        self.file.read_at(start as u64, out)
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
