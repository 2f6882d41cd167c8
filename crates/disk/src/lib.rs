//! The cache on disk: checksummed records of prefixes, of the server's answers, and of how often experts are used.
//!
//! Start at [`Folder`]. Invariant: nothing that happens to the folder is an error, no lock is taken on it, and handing over a
//! record never waits for the disk. A record appears by renaming and is checked when it is read, so a crash, a full disk or a second process costs
//! only hits.

mod contents;
mod records;
mod weights;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use minke_engine::Store;

pub use crate::contents::{Contents, Tally, clear};
use crate::records::{Records, holds_text};

/// The folders that minke makes in the cache's own. Each version of the records' format has another.
const PREFIXES: &str = "prefixes-v1";
const WEIGHTS: &str = "weights-v1";
/// Bytes that may wait for the disk: 75,000 tokens of V4-Flash. Further records are turned away.
const BACKLOG_BYTES: usize = 512 << 20;
/// The longest time between two searches for expired records.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

/// Where the cache is, and what it may hold.
#[derive(Clone, Debug)]
pub struct Config {
    /// minke makes its own folders in this one.
    pub parent: PathBuf,
    /// The most bytes.
    pub cap: u64,
    /// How long a prefix or an answer stays after its last use.
    pub ttl: Option<Duration>,
}

/// What a user should hear of.
#[derive(Debug)]
pub enum Notice<'a> {
    /// Prompts are about to be stored in this folder for the first time.
    FirstWrite(&'a Path),
    /// The first failure to write.
    CannotWrite(io::Error),
}

/// A [`Store`] whose writes happen on a thread of its own. Dropping it waits for them.
pub struct Folder {
    config: Config,
    /// The thread has a copy.
    records: Records,
    backlog: Arc<Mutex<Backlog>>,
    jobs: Sender<Job>,
    notify: Notify,
    tagging: Once,
}

type Notify = Arc<dyn Fn(Notice) + Send + Sync>;
/// A shelf and a name.
type Place = (String, String);

/// What the thread has yet to do. Reads see these records too, so no hit depends on how fast the disk is.
#[derive(Default)]
struct Backlog {
    records: HashMap<Place, Arc<Vec<u8>>>,
    bytes: usize,
}

enum Job {
    Write(Place, Arc<Vec<u8>>),
    Renew(String, Vec<String>),
    /// Dropped once all earlier jobs are done.
    Flush(Sender<()>),
}

impl Job {
    fn bytes(&self) -> usize {
        match self {
            Self::Write(_, record) => record.len(),
            Self::Renew(_, names) => names.iter().map(String::len).sum(),
            Self::Flush(_) => 0,
        }
    }
}

impl Folder {
    /// Starts to remove what has expired. Nothing is created until something is written.
    pub fn open(config: Config, notify: impl Fn(Notice) + Send + Sync + 'static) -> Arc<Self> {
        let records = Records::new(config.parent.join(PREFIXES), config.cap, config.ttl);
        let (jobs, queue) = mpsc::channel();
        let folder = Self {
            config,
            records,
            backlog: Arc::default(),
            jobs,
            notify: Arc::new(notify),
            tagging: Once::new(),
        };
        let writer = Writer {
            records: folder.records.clone(),
            backlog: folder.backlog.clone(),
            notify: Some(folder.notify.clone()),
            expiry_interval: folder
                .config
                .ttl
                .unwrap_or(Duration::MAX)
                .clamp(Duration::from_secs(1), EXPIRY_INTERVAL),
        };
        std::thread::spawn(move || writer.run(&queue));
        Arc::new(folder)
    }

    /// False if the backlog is full.
    fn enqueue(&self, job: Job) -> bool {
        let mut backlog = lock(&self.backlog);
        if backlog.bytes > BACKLOG_BYTES {
            return false;
        }
        backlog.bytes += job.bytes();
        if let Job::Write(place, record) = &job {
            backlog.records.insert(place.clone(), record.clone());
        }
        self.jobs.send(job).is_ok()
    }

    fn waiting(&self, namespace: &str, name: &str) -> Option<Arc<Vec<u8>>> {
        lock(&self.backlog).records.get(&(namespace.to_owned(), name.to_owned())).cloned()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.flush(Duration::MAX);
    }
}

impl Store for Folder {
    fn capacity(&self) -> u64 {
        self.records.capacity()
    }

    fn list(&self, namespace: &str) -> Vec<String> {
        // A record leaves the backlog only after it has reached the disk.
        let waiting = |(on, name): &Place| (on == namespace).then(|| name.clone());
        let mut names = Vec::from_iter(lock(&self.backlog).records.keys().filter_map(waiting));
        names.extend(self.records.list(namespace));
        names
    }

    fn has(&self, namespace: &str, name: &str) -> bool {
        self.waiting(namespace, name).is_some() || self.records.has(namespace, name)
    }

    fn read(&self, namespace: &str, name: &str, max_bytes: usize) -> Option<Vec<u8>> {
        self.waiting(namespace, name)
            .map(|record| record.to_vec())
            .or_else(|| self.records.read(namespace, name, max_bytes))
    }

    fn write(&self, namespace: &str, name: &str, record: Vec<u8>) -> bool {
        if holds_text(namespace) {
            self.tagging.call_once(|| {
                if self.records.tag() {
                    (self.notify)(Notice::FirstWrite(&self.records.root));
                }
            });
        }
        self.enqueue(Job::Write((namespace.to_owned(), name.to_owned()), record.into()))
    }

    fn renew(&self, namespace: &str, names: Vec<String>) {
        self.enqueue(Job::Renew(namespace.to_owned(), names));
    }

    fn remove(&self, namespace: &str, name: &str) {
        self.records.remove(namespace, name);
    }

    fn flush(&self, timeout: Duration) {
        let (sender, receiver) = mpsc::channel();
        let _ = self.jobs.send(Job::Flush(sender));
        let _ = receiver.recv_timeout(timeout);
    }
}

/// The thread that changes the folder.
struct Writer {
    records: Records,
    backlog: Arc<Mutex<Backlog>>,
    /// Until the first failure.
    notify: Option<Notify>,
    expiry_interval: Duration,
}

impl Writer {
    fn run(mut self, queue: &Receiver<Job>) {
        let mut next_expiry = Instant::now();
        loop {
            if Instant::now() >= next_expiry {
                self.records.expire();
                next_expiry = Instant::now() + self.expiry_interval;
            }
            match queue.recv_timeout(next_expiry.saturating_duration_since(Instant::now())) {
                Ok(job) => self.perform(job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn perform(&mut self, job: Job) {
        let bytes = job.bytes();
        match job {
            Job::Write(place, record) => {
                if let Err(error) = self.records.write(&place.0, &place.1, &record)
                    && let Some(notify) = self.notify.take()
                {
                    notify(Notice::CannotWrite(error));
                }
                lock(&self.backlog).records.remove(&place);
            }
            Job::Renew(namespace, names) => {
                for name in names {
                    self.records.renew(&namespace, &name);
                }
            }
            Job::Flush(sender) => drop(sender),
        }
        lock(&self.backlog).bytes -= bytes;
    }
}

fn lock(backlog: &Mutex<Backlog>) -> MutexGuard<'_, Backlog> {
    backlog.lock().unwrap_or_else(PoisonError::into_inner)
}
