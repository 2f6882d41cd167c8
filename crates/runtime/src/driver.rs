//! Drives the engine for many requests at once, and passes each sequence's events to its output processor.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use minke_engine::{Engine, SequenceId};

use crate::output::OutputProcessor;
use crate::{Event, InputProcessor, PreparedRequest, Request, Result, Usage};

/// Identifies a request from its submission to its last event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(u64);

/// A loaded model and its requests. [`submit`](Self::submit) at any time, and call [`step`](Self::step) until
/// [`is_idle`](Self::is_idle).
pub struct Runtime {
    engine: Engine,
    input: Arc<InputProcessor>,
    requests: BTreeMap<RequestId, ActiveRequest>,
    /// The request of each sequence whose answer has not ended.
    owners: HashMap<SequenceId, RequestId>,
    next_id: u64,
}

struct ActiveRequest {
    /// The answers that have not ended.
    answers: HashMap<SequenceId, OutputProcessor>,
    usage: Usage,
    arrival: Option<Instant>,
    has_started: bool,
}

impl Runtime {
    /// `input` must be that of the engine's model.
    pub fn new(engine: Engine, input: Arc<InputProcessor>) -> Self {
        Self { engine, input, requests: BTreeMap::new(), owners: HashMap::new(), next_id: 0 }
    }

    /// Prepares a request on this thread, and queues it.
    pub fn submit(&mut self, request: Request) -> Result<RequestId> {
        // A prepared token takes many times the memory of its id.
        for prompt in request.prompts() {
            self.engine.check_length(prompt.len())?;
        }
        self.submit_prepared(self.input.prepare(request)?)
    }

    /// Queues a request that another thread has prepared.
    pub fn submit_prepared(&mut self, request: PreparedRequest) -> Result<RequestId> {
        let PreparedRequest { prompts, outputs, usage, arrival } = request;
        let mut sequences = Vec::new();
        for prompt in prompts {
            match self.engine.submit(prompt) {
                Ok(ids) => sequences.extend(ids),
                Err(error) => {
                    for sequence in sequences {
                        self.engine.cancel(sequence);
                    }
                    return Err(error.into());
                }
            }
        }
        let id = RequestId(self.next_id);
        self.next_id += 1;
        self.owners.extend(sequences.iter().map(|&sequence| (sequence, id)));
        let answers = sequences.into_iter().zip(outputs).collect();
        self.requests
            .insert(id, ActiveRequest { answers, usage, arrival: arrival.or_else(now), has_started: false });
        Ok(id)
    }

    /// Ends a request's answers at the next step, as cancelled. What is computed of them stays in the prefix cache.
    pub fn cancel(&mut self, id: RequestId) {
        for &sequence in self.requests.get(&id).iter().flat_map(|request| request.answers.keys()) {
            self.engine.cancel(sequence);
        }
    }

    /// Runs one step of the engine, and returns what happened to each request.
    pub async fn step(&mut self) -> Vec<(RequestId, Event)> {
        let start = now();
        let engine_events = self.engine.step().await;
        let step_time = between(start, now());
        for id in engine_events.iter().filter_map(|(sequence, _)| self.owners.get(sequence)) {
            self.requests.get_mut(id).expect("a sequence's request is active").start(start);
        }
        for request in self.requests.values_mut() {
            request.add_step_time(step_time);
        }

        let mut events = Vec::new();
        for (sequence, event) in engine_events {
            // An answer that has ended at a stop string has no owner any more.
            if let Some(&id) = self.owners.get(&sequence) {
                events.extend(self.process(id, sequence, event).into_iter().map(|event| (id, event)));
            }
        }
        events
    }

    fn process(&mut self, id: RequestId, sequence: SequenceId, event: minke_engine::Event) -> Vec<Event> {
        let request = self.requests.get_mut(&id).expect("a sequence's request is active");
        let is_last = request.answers.len() == 1;
        let answer = request.answers.get_mut(&sequence).expect("an owned sequence has an answer");
        let events = answer.process(event, is_last, &mut request.usage, &self.input);
        let ended = match events.last() {
            Some(Event::Finished { .. }) => vec![sequence],
            Some(Event::Failed { .. }) => request.answers.keys().copied().collect(),
            _ => Vec::new(),
        };
        for sequence in ended {
            self.engine.cancel(sequence);
            self.owners.remove(&sequence);
            request.answers.remove(&sequence);
        }
        if request.answers.is_empty() {
            self.requests.remove(&id);
        }
        events
    }

    /// Cancels every request, and steps until the prefix cache has what they have computed. Their events are dropped.
    pub async fn cancel_all(&mut self) {
        for &sequence in self.owners.keys() {
            self.engine.cancel(sequence);
        }
        while !self.is_idle() {
            self.step().await;
        }
    }

    /// What a request has taken so far, unless it has had its last event.
    pub fn usage(&self, id: RequestId) -> Option<Usage> {
        self.requests.get(&id).map(|request| request.usage)
    }

    /// Whether a step would have nothing to do.
    pub fn is_idle(&self) -> bool {
        self.engine.is_idle()
    }

    /// Turns messages into requests for this model.
    pub fn input(&self) -> &Arc<InputProcessor> {
        &self.input
    }

    /// The engine, for its context and statistics.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The engine, for work in token ids while no request is active, and for recovering a lost device.
    pub fn engine_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

impl ActiveRequest {
    fn start(&mut self, step_start: Option<Instant>) {
        if !std::mem::replace(&mut self.has_started, true) {
            self.usage.queue_time = between(self.arrival, step_start);
        }
    }

    /// Call it before the step's tokens are counted.
    fn add_step_time(&mut self, time: Duration) {
        if self.usage.answer_tokens > 0 {
            self.usage.decode_time += time;
        } else if self.has_started {
            self.usage.prefill_time += time;
        }
    }
}

/// A browser has no `Instant`, so all times are zero there.
fn now() -> Option<Instant> {
    cfg!(feature = "native").then(Instant::now)
}

fn between(earlier: Option<Instant>, later: Option<Instant>) -> Duration {
    earlier.zip(later).map_or(Duration::ZERO, |(earlier, later)| later.saturating_duration_since(earlier))
}
