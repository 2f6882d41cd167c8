//! Text on standard input.

use std::io::{self, BufRead, IsTerminal, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::terminal;

/// About sixteen bytes for each of a million tokens.
const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Reads standard input to its end, however long that takes.
pub fn read() -> Result<String> {
    if io::stdin().is_terminal() {
        let end = if cfg!(windows) { "Ctrl-Z and Enter" } else { "Ctrl-D" };
        terminal::note(format!("reading the text from standard input; end it with {end}"));
    }
    let mut bytes = Vec::new();
    let read = io::stdin().take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes);
    read.map_err(|cause| anyhow!("cannot read standard input: {cause}; pass the text as an argument"))?;
    ensure!(
        bytes.len() as u64 <= MAX_TEXT_BYTES,
        "standard input is over the limit of {MAX_TEXT_BYTES} bytes; shorten it"
    );
    Ok(minke_formats::decode_text("standard input", &bytes)?)
}

/// Text that may be piped in beside an argument. A slow program looks like a script that has left the pipe open and will
/// never write, so the first byte has a deadline.
pub struct Piped {
    /// Receives true when the first byte arrives, or false if the input ends without one.
    has_text: Receiver<bool>,
    timeout: Duration,
    start: Instant,
}

impl Piped {
    /// Starts to wait for the first byte. `None` if standard input is a terminal, or `timeout` is zero.
    pub fn watch(timeout: Duration) -> Option<Self> {
        (!timeout.is_zero() && !io::stdin().is_terminal()).then(|| {
            let (sender, has_text) = mpsc::channel();
            std::thread::spawn(move || {
                sender.send(io::stdin().lock().fill_buf().is_ok_and(|bytes| !bytes.is_empty()))
            });
            Self { has_text, timeout, start: Instant::now() }
        })
    }

    /// Reads all of the text, which is empty if none has begun in time.
    pub fn read(&self) -> Result<String> {
        match self.has_text.recv_timeout(self.timeout.saturating_sub(self.start.elapsed())) {
            Ok(true) => return read(),
            Ok(false) | Err(RecvTimeoutError::Disconnected) => {}
            Err(RecvTimeoutError::Timeout) => terminal::note(format!(
                "note: standard input is open, but has had no text for {:?}; --stdin-timeout sets how long to wait",
                self.timeout
            )),
        }
        Ok(String::new())
    }

    /// Fails if text has come after the deadline, and so is missing from the prompt.
    pub fn check_unused(&self) -> Result<()> {
        ensure!(
            self.has_text.try_recv() != Ok(true),
            "text came on standard input after {:?}, and is not in the prompt; pass a longer --stdin-timeout",
            self.timeout
        );
        Ok(())
    }
}
