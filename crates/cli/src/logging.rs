//! Standard error: `tracing` events become lines there, and a queue keeps the server from blocking on it.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::terminal;

/// The start of the names of minke's crates, and so of their events' targets.
const MINKE_TARGET: &str = "minke";
/// Lines that may wait for standard error. Further lines are dropped.
const MAX_QUEUED_LINES: usize = 1024;

/// Set while a [`LogQueue`] lives.
static QUEUE: Mutex<Option<NonBlocking>> = Mutex::new(None);

thread_local! {
    static BYPASSES_QUEUE: Cell<bool> = const { Cell::new(false) };
}

/// Prints minke's events from INFO up, and those of other crates from WARN up. That includes `log` records, such as wgpu's.
pub fn install() {
    let filter = Targets::new().with_default(Level::WARN).with_target(MINKE_TARGET, Level::INFO);
    // It fails only if the program has a subscriber or a logger already.
    let _ = tracing_subscriber::registry().with(filter).with(OneLinePerEvent).try_init();
}

struct OneLinePerEvent;

impl<S: Subscriber> Layer<S> for OneLinePerEvent {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut fields = Fields { target: event.metadata().target().to_owned(), text: String::new() };
        event.record(&mut fields);
        terminal::note(fields.line(*event.metadata().level()));
    }
}

struct Fields {
    /// The path of the module that the event comes from.
    target: String,
    /// The message, and any further fields as `name=value`.
    text: String,
}

impl Fields {
    fn line(&self, level: Level) -> String {
        let text = self.text.replace('\n', "\\n");
        let source = self.target.split("::").next().unwrap_or_default();
        match level {
            Level::WARN | Level::ERROR if source.starts_with(MINKE_TARGET) => format!("warning: {text}"),
            Level::WARN | Level::ERROR => format!("warning: {source}: {text}"),
            _ => text,
        }
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        // A `log` record arrives with the target "log", and with its real target in this field.
        if field.name() == "log.target" {
            value.clone_into(&mut self.target);
        } else {
            self.record_debug(field, &format_args!("{value}"));
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.text.insert_str(0, &format!("{value:?}")),
            name if name.starts_with("log.") => {}
            name => self.text += &format!(" {name}={value:?}"),
        }
    }
}

/// Writes a line to standard error, or queues it while a [`LogQueue`] lives. Nobody may be reading, so errors are ignored.
pub fn write_line(line: &str) {
    let line = format!("{line}\n");
    let queue = if BYPASSES_QUEUE.get() { None } else { queue().clone() };
    let _ = match queue {
        Some(mut queue) => queue.write_all(line.as_bytes()),
        None => io::stderr().write_all(line.as_bytes()),
    };
}

fn queue() -> MutexGuard<'static, Option<NonBlocking>> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While it lives, events and notes reach standard error in order through one background thread, so no other thread blocks
/// on a pipe that nobody reads. Dropping it waits up to a second for the queued lines.
pub struct LogQueue {
    worker: Option<WorkerGuard>,
}

impl LogQueue {
    pub fn start() -> Self {
        let builder = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(MAX_QUEUED_LINES);
        let (writer, worker) = builder.finish(io::stderr());
        *queue() = Some(writer);
        Self { worker: Some(worker) }
    }
}

/// Runs `work` with this thread's lines written at once. That is for lines beside progress bars, which are not queued, and for
/// an error after which the process exits.
pub fn bypass_queue<T>(work: impl FnOnce() -> T) -> T {
    let was_bypassing = BYPASSES_QUEUE.replace(true);
    let result = work();
    BYPASSES_QUEUE.set(was_bypassing);
    result
}

impl Drop for LogQueue {
    fn drop(&mut self) {
        let has_overflowed = queue().take().is_some_and(|writer| writer.error_counter().dropped_lines() > 0);
        // Given a full queue, the guard complains on standard output, which may be the same unread pipe.
        if has_overflowed {
            std::mem::forget(self.worker.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_and_only_other_crates_are_named() {
        let line =
            |target: &str, level| Fields { target: target.to_owned(), text: "a\nb".to_owned() }.line(level);
        assert_eq!(line("minke_server::worker", Level::INFO), "a\\nb");
        assert_eq!(line("minke_gpu", Level::ERROR), "warning: a\\nb");
        assert_eq!(line("wgpu_core::device", Level::WARN), "warning: wgpu_core: a\\nb");
    }
}
