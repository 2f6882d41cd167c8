//! The HTTP server.
//!
//! Start at [`Server`]. A request is read (`read`), made into a job (`prepare`), run by the one thread that has the runtime
//! (`worker`) and written (`reply`). Invariant: that thread never waits for a client, and no request is an error of the
//! server's.

mod config;
mod connections;
mod error;
mod guard;
mod items;
mod job;
mod limits;
mod prepare;
mod read;
mod reply;
mod routes;
mod shutdown;
mod status;
mod worker;

use std::io;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use minke_runtime::Runtime;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;

pub use crate::config::{Access, Config, Defaults, Served};
use crate::items::Items;
pub use crate::read::{SETTINGS, setting};
use crate::shutdown::{Signals, drain};
use crate::status::Status;
use crate::worker::Command;

/// How long the last replies may take to go out, once the engine has stopped.
const FAREWELL: Duration = Duration::from_secs(2);
/// Lines that may wait for a reader of the log. Further ones are dropped.
const LOG_BACKLOG: usize = 1024;

/// A server that listens. Requests wait until it is [`run`](Self::run).
pub struct Server {
    shared: Arc<Shared>,
    commands: mpsc::Receiver<Command>,
    tokio: tokio::runtime::Runtime,
    serving: JoinHandle<()>,
}

/// What all requests have in common.
struct Shared {
    config: Config,
    model: Served,
    images: read::Seen,
    items: Arc<Items>,
    /// One for each sequence that may run or wait.
    places: Arc<Semaphore>,
    /// One for each body that may be parsed and tokenized at a time.
    readers: Arc<Semaphore>,
    /// One for each grammar that may be compiled at a time.
    compilers: Arc<Semaphore>,
    commands: mpsc::Sender<Command>,
    log: mpsc::SyncSender<String>,
    status: Mutex<Status>,
    /// Ends the taking of connections.
    closing: Notify,
}

impl Shared {
    fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An error's cause and the way out, in the operator's flags.
    fn explain(&self, error: &(dyn std::error::Error + 'static)) -> String {
        minke_runtime::explain(error, &self.config.setting_names)
    }

    fn error(&self, error: minke_runtime::Error) -> error::Error {
        error::Error::from_runtime(&error, self.explain(&error))
    }

    fn log(&self, line: String) {
        let _ = self.log.try_send(line);
    }

    /// An agent sends the same with every request, so each warning is logged only the first time.
    fn warn_once(&self, warning: &str) {
        if self.status().is_new_warning(warning) {
            self.log(format!("warning: {warning}"));
        }
    }
}

impl Server {
    /// Starts to answer on a socket.
    pub fn start(socket: TcpListener, config: Config, model: Served) -> io::Result<Self> {
        let (sender, commands) = mpsc::channel();
        let (log, lines) = mpsc::sync_channel(LOG_BACKLOG);
        let write = config.log;
        std::thread::spawn(move || lines.into_iter().for_each(write));
        let shared = Arc::new(Shared {
            images: Default::default(),
            items: Default::default(),
            places: Arc::new(Semaphore::new(config.parallel + config.queue)),
            readers: Arc::new(Semaphore::new(limits::READERS)),
            compilers: Arc::new(Semaphore::new(limits::COMPILERS)),
            commands: sender,
            log,
            status: Mutex::default(),
            closing: Notify::new(),
            config,
            model,
        });

        let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let _inside = tokio.enter();
        socket.set_nonblocking(true)?;
        let serving =
            tokio.spawn(connections::serve(tokio::net::TcpListener::from_std(socket)?, shared.clone()));
        Ok(Self { shared, commands, tokio, serving })
    }

    /// From now on, SIGTERM and Ctrl-C drain the server, as do Ctrl-Break and closing the console on Windows. Before it
    /// runs, they end the process.
    pub fn drain_on_signal(&self) -> io::Result<()> {
        let _inside = self.tokio.enter();
        self.tokio.spawn(drain(self.shared.clone(), Signals::new()?));
        Ok(())
    }

    /// Drives the runtime on this thread, until the server has been drained. It fails if a model file is changed for good.
    pub fn run(self, runtime: Runtime) -> minke_runtime::Result<()> {
        let outcome = worker::run(runtime, &self.shared, self.commands);
        self.shared.closing.notify_one();
        let _ = self.tokio.block_on(async { tokio::time::timeout(FAREWELL, self.serving).await });
        self.tokio.shutdown_background();
        outcome
    }
}
