//! The HTTP server.
//!
//! Start at [`Server`]. A request is read (`read`), made into a job (`prepare`), run by the one thread that has the engine
//! (`worker`) and written (`reply`). Invariant: that thread never waits for a client, and no request is an error of the
//! server's.

mod answer;
mod config;
mod connections;
mod error;
mod grammar;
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

use std::collections::HashSet;
use std::io;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use minke_chat::{Echoes, Grammars};
use minke_engine::Engine;
use tokio::runtime::Runtime;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;

pub use crate::config::{Access, Config, Defaults, Served};
use crate::items::Items;
pub use crate::read::{SETTINGS, setting};
use crate::shutdown::{Signals, drain};
use crate::status::Status;
use crate::worker::Order;

/// How long the last replies may take to go out, once the engine has stopped.
const FAREWELL: Duration = Duration::from_secs(2);
/// Lines that may wait for a reader of the log. Further ones are dropped.
const LOG_BACKLOG: usize = 1024;

/// A server that listens. Requests wait until it is [`run`](Self::run).
pub struct Server {
    shared: Arc<Shared>,
    orders: mpsc::Receiver<Order>,
    runtime: Runtime,
    serving: JoinHandle<()>,
}

/// What all requests have in common.
struct Shared {
    config: Config,
    model: Served,
    grammars: Grammars,
    echoes: Option<Echoes>,
    pictures: read::Seen,
    items: Arc<Items>,
    breakers: OnceLock<Arc<HashSet<u32>>>,
    /// One for each sequence that may run or wait.
    places: Arc<Semaphore>,
    /// One for each body that may be parsed and tokenized at a time.
    readers: Arc<Semaphore>,
    /// One for each grammar that may be compiled at a time.
    compilers: Arc<Semaphore>,
    orders: mpsc::Sender<Order>,
    log: mpsc::SyncSender<String>,
    status: Mutex<Status>,
    /// Ends the taking of connections.
    closing: Notify,
}

impl Shared {
    fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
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
    /// Starts to answer on a socket. With `echoes`, an answer that a client sends back is known again in any spelling.
    pub fn start(
        socket: TcpListener,
        config: Config,
        model: Served,
        echoes: Option<Echoes>,
    ) -> io::Result<Self> {
        let ((sender, orders), (log, lines)) = (mpsc::channel(), mpsc::sync_channel(LOG_BACKLOG));
        let write = config.log;
        std::thread::spawn(move || lines.into_iter().for_each(write));
        let shared = Arc::new(Shared {
            grammars: Grammars::new(
                model.tokenizer.clone(),
                model.vocabulary,
                &model.stop_tokens,
                model.spelling(),
            ),
            echoes,
            pictures: Default::default(),
            items: Default::default(),
            breakers: Default::default(),
            places: Arc::new(Semaphore::new(config.parallel + config.queue)),
            readers: Arc::new(Semaphore::new(limits::READERS)),
            compilers: Arc::new(Semaphore::new(limits::COMPILERS)),
            orders: sender,
            log,
            status: Mutex::default(),
            closing: Notify::new(),
            config,
            model,
        });

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let _inside = runtime.enter();
        socket.set_nonblocking(true)?;
        let serving =
            runtime.spawn(connections::serve(tokio::net::TcpListener::from_std(socket)?, shared.clone()));
        Ok(Self { shared, orders, runtime, serving })
    }

    /// From now on, SIGTERM and Ctrl-C drain the server, as do Ctrl-Break and closing the console on Windows. Before it
    /// runs, they end the process.
    pub fn drain_on_signal(&self) -> io::Result<()> {
        let _inside = self.runtime.enter();
        self.runtime.spawn(drain(self.shared.clone(), Signals::new()?));
        Ok(())
    }

    /// Drives the engine on this thread, until the server has been drained. It fails if a model file is changed for good.
    pub fn run(self, engine: Engine) -> Result<(), Arc<minke_engine::Error>> {
        let outcome = worker::run(engine, &self.shared, self.orders);
        self.shared.closing.notify_one();
        let _ = self.runtime.block_on(async { tokio::time::timeout(FAREWELL, self.serving).await });
        self.runtime.shutdown_background();
        outcome
    }
}
