use std::sync::{Arc, mpsc};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::pacer::Pacer;

/// One end of a two-way message channel. A message is a postcard-encoded value, followed by raw bytes.
pub struct Link {
    pub(crate) outbox: mpsc::Sender<Vec<u8>>,
    pub(crate) inbox: mpsc::Receiver<Vec<u8>>,
    /// The bytes sent and received so far.
    pub(crate) bytes: u64,
    /// Set if a thread has to poll for this link's messages.
    pub(crate) pacer: Option<Arc<Pacer>>,
}

impl Link {
    /// Two links that are connected to each other.
    pub fn pair() -> [Self; 2] {
        let (to_second, from_first) = mpsc::channel();
        let (to_first, from_second) = mpsc::channel();
        [
            Self { outbox: to_second, inbox: from_second, bytes: 0, pacer: None },
            Self { outbox: to_first, inbox: from_first, bytes: 0, pacer: None },
        ]
    }

    /// Queues a message without blocking. If the other end is gone, the next [`receive`](Self::receive) reports it.
    pub fn send(&mut self, value: &impl Serialize, raw: &[&[u8]]) {
        let mut message = postcard::to_stdvec(value).expect("messages are plain data");
        for part in raw {
            message.extend_from_slice(part);
        }
        self.bytes += message.len() as u64;
        let _ = self.outbox.send(message);
        if let Some(pacer) = &self.pacer {
            pacer.wake();
        }
    }

    /// Waits for a message. `None` if the other end is gone, or the message does not decode as a `T`.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<(T, Vec<u8>)> {
        let wait = || self.inbox.recv().ok();
        let mut message = self.pacer.as_ref().map_or_else(wait, |pacer| pacer.hurry_during(wait))?;
        self.bytes += message.len() as u64;
        let (value, raw) = postcard::take_from_bytes(&message).ok()?;
        let value_bytes = message.len() - raw.len();
        message.drain(..value_bytes);
        Some((value, message))
    }
}
