//! Carries [`Link`]s between machines over MPI. One thread makes every MPI call.

use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mpi::topology::{Process, SimpleCommunicator};
use mpi::traits::{Communicator, Destination, MatchedReceiveVec, Source};
use mpi::{Tag, Threading};

use crate::Link;
use crate::pacer::Pacer;
use crate::watchdog::Watchdog;

/// A piece of a message that has more pieces.
const MORE: Tag = 0;
/// The last piece of a message.
const LAST: Tag = 1;
/// A sign of life for the watchdog.
const HEARTBEAT: Tag = 2;
/// The sender has closed its link.
const BYE: Tag = 3;

/// Messages are sent in pieces of this size: MPI counts in 31 bits, and one send must not take so long that the
/// watchdog fires.
const PIECE_BYTES: usize = 8 << 20;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// This process's place in a job that `mpirun` has started.
pub struct World {
    /// This process's MPI rank, from 0.
    pub rank: usize,
    /// On rank 0, a link to each other rank, in order. On any other rank, one link to rank 0.
    pub links: Vec<Link>,
    mpi_thread: JoinHandle<()>,
}

struct Peer<'a> {
    process: Process<'a>,
    outbox: mpsc::Receiver<Vec<u8>>,
    /// `None` once the other end has sent [`BYE`].
    inbox: Option<mpsc::Sender<Vec<u8>>>,
    /// The message that is being sent, and how many of its bytes have been.
    sending: Option<(Vec<u8>, usize)>,
    receiving: Vec<u8>,
    has_said_bye: bool,
}

impl World {
    /// Initializes MPI. `on_timeout` must end the process, and is called once a rank has been silent for longer than
    /// `timeout`.
    pub fn join(timeout: Duration, on_timeout: fn(usize, Duration) -> !) -> Self {
        let (joined, startup) = mpsc::channel();
        let mpi_thread = std::thread::spawn(move || {
            let (universe, _) =
                mpi::initialize_with_threading(Threading::Funneled).expect("MPI is started once");
            let world = universe.world();
            let others = Vec::from_iter(if world.rank() == 0 { 1..world.size() as usize } else { 0..1 });
            let pacer = Arc::new(Pacer::for_this_thread());
            let (links, peers) = others.iter().map(|&rank| Peer::new(&world, rank, pacer.clone())).unzip();
            let watchdog = Watchdog::start(others, timeout, on_timeout);
            let _ = joined.send((world.rank() as usize, links));
            pump(peers, &watchdog, &pacer);
            drop(universe);
        });
        let (rank, links) = startup.recv().expect("MPI has started");
        Self { rank, links, mpi_thread }
    }

    /// Waits until every link has been dropped at both ends. A process that exits without this takes the job with it.
    pub fn leave(self) {
        drop(self.links);
        let _ = self.mpi_thread.join();
    }
}

/// Moves messages between the links and MPI, until every link is closed at both ends.
fn pump(mut peers: Vec<Peer>, watchdog: &Watchdog, pacer: &Pacer) {
    let mut last_heartbeat = Instant::now();
    while peers.iter().any(|peer| peer.inbox.is_some() || !peer.has_said_bye) {
        let is_heartbeat_due = last_heartbeat.elapsed() > HEARTBEAT_INTERVAL;
        if is_heartbeat_due {
            last_heartbeat = Instant::now();
        }
        let mut has_traffic = false;
        for (index, peer) in peers.iter_mut().enumerate() {
            has_traffic |= peer.send(is_heartbeat_due);
            while let Some(tag) = peer.receive() {
                has_traffic |= tag != HEARTBEAT;
                watchdog.reset(index);
            }
            if peer.inbox.is_none() {
                watchdog.reset(index);
            }
        }
        if !has_traffic {
            pacer.pause();
        }
    }
}

impl<'a> Peer<'a> {
    fn new(world: &'a SimpleCommunicator, rank: usize, pacer: Arc<Pacer>) -> (Link, Self) {
        let [link, Link { outbox, inbox, .. }] = Link::pair();
        let process = world.process_at_rank(rank as mpi::Rank);
        (
            Link { pacer: Some(pacer), ..link },
            Self {
                process,
                outbox: inbox,
                inbox: Some(outbox),
                sending: None,
                receiving: Vec::new(),
                has_said_bye: false,
            },
        )
    }

    /// Sends the next piece of a message, and returns whether there was one. A send blocks until it is received, but
    /// requests and replies alternate, so both ends never block at once.
    fn send(&mut self, is_heartbeat_due: bool) -> bool {
        let (message, sent) =
            match self.sending.take().map_or_else(|| self.outbox.try_recv().map(|new| (new, 0)), Ok) {
                Ok(sending) => sending,
                Err(error) => {
                    let is_closed = error == TryRecvError::Disconnected;
                    if !self.has_said_bye && (is_closed || is_heartbeat_due) {
                        self.process.send_with_tag::<[u8]>(&[], if is_closed { BYE } else { HEARTBEAT });
                    }
                    self.has_said_bye = is_closed;
                    return false;
                }
            };
        let end = message.len().min(sent + PIECE_BYTES);
        self.process.send_with_tag(&message[sent..end], if end < message.len() { MORE } else { LAST });
        self.sending = (end < message.len()).then_some((message, end));
        true
    }

    fn receive(&mut self) -> Option<Tag> {
        let (piece, status) = self.process.immediate_matched_probe()?.matched_receive_vec::<u8>();
        if self.receiving.is_empty() {
            self.receiving = piece
        } else {
            self.receiving.extend(piece)
        }
        match (status.tag(), &self.inbox) {
            (LAST, Some(inbox)) => drop(inbox.send(std::mem::take(&mut self.receiving))),
            (BYE, _) => self.inbox = None,
            _ => {}
        }
        Some(status.tag())
    }
}
