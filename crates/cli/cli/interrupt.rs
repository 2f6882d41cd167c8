//! Ctrl-C. It ends the program and takes any unfinished file with it, unless a command catches it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, PoisonError};

/// As shells report a program that SIGINT ended.
pub const STATUS: i32 = 130;

static CAUGHT: AtomicBool = AtomicBool::new(false);
static PRESSED: AtomicBool = AtomicBool::new(false);
static DRAFT: Mutex<Option<PathBuf>> = Mutex::new(None);

fn listen() {
    static ONCE: Once = Once::new();
    // Without a handler, Ctrl-C still ends the program.
    ONCE.call_once(|| drop(ctrlc::set_handler(on_interrupt)));
}

fn on_interrupt() {
    PRESSED.store(true, Ordering::Relaxed);
    if !CAUGHT.load(Ordering::Relaxed) {
        let _ = DRAFT.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(std::fs::remove_file);
        std::process::exit(STATUS);
    }
}

/// From now on, Ctrl-C only sets this flag.
pub fn catch() -> &'static AtomicBool {
    CAUGHT.store(true, Ordering::Relaxed);
    listen();
    &PRESSED
}

/// Names the file to remove, or none.
pub fn set_draft(path: Option<PathBuf>) {
    listen();
    *DRAFT.lock().unwrap_or_else(PoisonError::into_inner) = path;
}
