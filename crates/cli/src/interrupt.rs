//! Ctrl-C. It ends the program and takes any unfinished file with it, unless a command catches it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, Once, PoisonError};

/// As shells report a program that SIGINT ended.
pub const STATUS: i32 = 130;

/// Presses that will only set the flag.
static CAUGHT: AtomicUsize = AtomicUsize::new(0);
static PRESSED: AtomicBool = AtomicBool::new(false);
static DRAFT: Mutex<Option<PathBuf>> = Mutex::new(None);

fn listen() {
    static ONCE: Once = Once::new();
    // Without a handler, Ctrl-C still ends the program.
    ONCE.call_once(|| drop(ctrlc::set_handler(on_interrupt)));
}

fn on_interrupt() {
    PRESSED.store(true, Ordering::Relaxed);
    if CAUGHT.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_err() {
        let _ = DRAFT.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(std::fs::remove_file);
        std::process::exit(STATUS);
    }
}

/// From now on, Ctrl-C only sets this flag.
pub fn catch() -> &'static AtomicBool {
    catch_next(usize::MAX)
}

/// The same for so many presses. The one after them ends the program, even within a long step.
pub fn catch_next(presses: usize) -> &'static AtomicBool {
    CAUGHT.store(presses, Ordering::Relaxed);
    listen();
    &PRESSED
}

/// Names the file to remove, or none.
pub fn set_draft(path: Option<PathBuf>) {
    listen();
    *DRAFT.lock().unwrap_or_else(PoisonError::into_inner) = path;
}
