//! Ctrl-C. It removes any half-written output file and ends the program, unless a command catches it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, Once, PoisonError};

/// The exit status that shells report for a program that SIGINT ended.
pub const STATUS: i32 = 130;

/// How many further presses only set `PRESSED`, and do not end the program.
static PRESSES_TO_CATCH: AtomicUsize = AtomicUsize::new(0);
static PRESSED: AtomicBool = AtomicBool::new(false);
static PARTIAL_FILE: Mutex<Option<PathBuf>> = Mutex::new(None);

fn listen() {
    static ONCE: Once = Once::new();
    // Without a handler, Ctrl-C still ends the program.
    ONCE.call_once(|| drop(ctrlc::set_handler(on_interrupt)));
}

fn on_interrupt() {
    PRESSED.store(true, Ordering::Relaxed);
    if PRESSES_TO_CATCH.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_err()
    {
        if let Some(path) = &*PARTIAL_FILE.lock().unwrap_or_else(PoisonError::into_inner) {
            let _ = std::fs::remove_file(path);
        }
        std::process::exit(STATUS);
    }
}

/// From now on, Ctrl-C only sets the returned flag.
pub fn catch() -> &'static AtomicBool {
    catch_next(usize::MAX)
}

/// The next `presses` of Ctrl-C only set the returned flag. The press after them ends the program, even within a long step.
pub fn catch_next(presses: usize) -> &'static AtomicBool {
    PRESSES_TO_CATCH.store(presses, Ordering::Relaxed);
    listen();
    &PRESSED
}

/// Sets or clears the half-written file that Ctrl-C removes.
pub fn set_partial_file(path: Option<PathBuf>) {
    listen();
    *PARTIAL_FILE.lock().unwrap_or_else(PoisonError::into_inner) = path;
}
