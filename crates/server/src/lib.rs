//! The HTTP server: OpenAI's and Anthropic's APIs over the runtime, and a chat page.
//!
//! Start at [`Server`]. A request passes the middleware (`guard`), is parsed (`read`), validated and tokenized into a job
//! (`prepare`), run by the one thread that owns the runtime (`worker`), and written out as JSON or server-sent events
//! (`reply`). The log goes to `tracing`.
//!
//! Invariant: the worker thread never waits for a client, and no request, however malformed, causes a server error.

mod config;
mod connections;
mod error;
mod guard;
mod items;
mod job;
mod limits;
mod metrics;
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

pub use crate::config::{Access, Config, Defaults, ServedModel};
use crate::items::ItemStore;
use crate::metrics::Metrics;
pub use crate::read::{SETTINGS, setting};
use crate::shutdown::{Signals, drain};
use crate::status::Status;
use crate::worker::Command;

/// How long the last replies may take to go out, once the engine has stopped.
const LAST_REPLIES_TIMEOUT: Duration = Duration::from_secs(2);

/// A server that listens. Requests wait until it is [`run`](Self::run).
pub struct Server {
    shared: Arc<Shared>,
    commands: mpsc::Receiver<Command>,
    tokio: tokio::runtime::Runtime,
    serving: JoinHandle<()>,
}

/// The state that the request handlers and the worker thread share.
struct Shared {
    config: Config,
    model: ServedModel,
    images: read::ImageCache,
    items: Arc<ItemStore>,
    /// One permit for each sequence that may run or wait. A request that finds too few gets a 429.
    queue_permits: Arc<Semaphore>,
    /// Bounds how many request bodies are parsed and tokenized at a time.
    parser_permits: Arc<Semaphore>,
    /// Bounds how many grammars are compiled at a time.
    compiler_permits: Arc<Semaphore>,
    commands: mpsc::Sender<Command>,
    metrics: Metrics,
    status: Mutex<Status>,
    /// Tells the accept loop to stop accepting connections.
    closing: Notify,
}

impl Shared {
    fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An error's message, with advice in terms of the operator's command-line flags.
    fn explain(&self, error: &(dyn std::error::Error + 'static)) -> String {
        minke_runtime::explain(error, &self.config.setting_names)
    }

    fn error(&self, error: minke_runtime::Error) -> error::Error {
        error::Error::from_runtime(&error, self.explain(&error))
    }

    /// Logs a warning only the first time, since an agent repeats the same fields in every request.
    fn warn_once(&self, warning: &str) {
        if self.status().is_new_warning(warning) {
            tracing::warn!("{warning}");
        }
    }
}

impl Server {
    /// Starts to accept connections on a socket. `/health` reports `loading` until [`run`](Self::run) is called.
    pub fn start(socket: TcpListener, config: Config, model: ServedModel) -> io::Result<Self> {
        let (sender, commands) = mpsc::channel();
        let shared = Arc::new(Shared {
            images: Default::default(),
            items: Default::default(),
            queue_permits: Arc::new(Semaphore::new(config.parallel + config.queue)),
            parser_permits: Arc::new(Semaphore::new(limits::PARSERS)),
            compiler_permits: Arc::new(Semaphore::new(limits::COMPILERS)),
            commands: sender,
            metrics: Metrics::new(),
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

    /// Makes SIGTERM and Ctrl-C shut the server down gracefully, as do Ctrl-Break and closing the console on Windows. Before
    /// [`run`](Self::run) is called, they end the process at once.
    pub fn drain_on_signal(&self) -> io::Result<()> {
        let _inside = self.tokio.enter();
        self.tokio.spawn(drain(self.shared.clone(), Signals::new()?));
        Ok(())
    }

    /// Runs the step loop on this thread, until the server has shut down. It fails if a model file has changed on disk and
    /// the engine cannot go on without it.
    pub fn run(self, runtime: Runtime) -> minke_runtime::Result<()> {
        let outcome = worker::run(runtime, &self.shared, self.commands);
        self.shared.closing.notify_one();
        let _ = self.tokio.block_on(async { tokio::time::timeout(LAST_REPLIES_TIMEOUT, self.serving).await });
        self.tokio.shutdown_background();
        outcome
    }
}
