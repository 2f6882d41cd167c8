//! Drives the engine for many requests at once, and passes each sequence's events to its output processor or its embedder.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use minke_engine::{Engine, SequenceId};

use crate::embedder::Embedder;
use crate::output::OutputProcessor;
use crate::{EmbeddingRequest, Event, InputProcessor, PreparedRequest, Request, Result, Usage};

/// Identifies a request from its submission to its last event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(u64);

/// A loaded model and its requests. [`submit`](Self::submit) at any time, and call [`step`](Self::step) until
/// [`is_idle`](Self::is_idle).
pub struct Runtime {
    engine: Engine,
    input: Arc<InputProcessor>,
    requests: BTreeMap<RequestId, ActiveRequest>,
    /// The request of each sequence whose answer or embedding has not ended.
    owners: HashMap<SequenceId, RequestId>,
    next_id: u64,
}

struct ActiveRequest {
    work: Work,
    usage: Usage,
    arrival: Option<Instant>,
    has_started: bool,
}

enum Work {
    /// The answers that have not ended.
    Answers(HashMap<SequenceId, OutputProcessor>),
    Embeddings(Embedder),
}

impl Work {
    /// The sequences that have not ended.
    fn sequences(&self) -> Vec<SequenceId> {
        match self {
            Self::Answers(answers) => answers.keys().copied().collect(),
            Self::Embeddings(embedder) => embedder.sequences(),
        }
    }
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
        Ok(self.add(Work::Answers(sequences.into_iter().zip(outputs).collect()), usage, arrival))
    }

    /// Queues a request for embeddings. Its inputs take turns with the sequences of later requests.
    pub fn submit_embedding(&mut self, request: EmbeddingRequest) -> Result<RequestId> {
        // The input processor has checked all else, so that no input fails once others are queued.
        for ids in request.inputs() {
            self.engine.check_length(ids.len())?;
        }
        let usage = request.usage();
        let arrival = request.arrival;
        let mut embedder = Embedder::new(request);
        embedder.refill(&mut self.engine)?;
        Ok(self.add(Work::Embeddings(embedder), usage, arrival))
    }

    fn add(&mut self, work: Work, usage: Usage, arrival: Option<Instant>) -> RequestId {
        let id = RequestId(self.next_id);
        self.next_id += 1;
        self.owners.extend(work.sequences().into_iter().map(|sequence| (sequence, id)));
        self.requests
            .insert(id, ActiveRequest { work, usage, arrival: arrival.or_else(now), has_started: false });
        id
    }

    /// Ends a request at the next step, as cancelled. What is computed of its answers stays in the prefix cache.
    pub fn cancel(&mut self, id: RequestId) {
        for sequence in self.requests.get(&id).iter().flat_map(|request| request.work.sequences()) {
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
        let events = match &mut request.work {
            Work::Answers(answers) => {
                let is_last = answers.len() == 1;
                let answer = answers.get_mut(&sequence).expect("an owned sequence has an answer");
                let events = answer.process(event, is_last, &mut request.usage, &self.input);
                if matches!(events.last(), Some(Event::Finished { .. })) {
                    answers.remove(&sequence);
                    self.engine.cancel(sequence);
                    self.owners.remove(&sequence);
                }
                events
            }
            Work::Embeddings(embedder) => {
                let has_ended = matches!(event, minke_engine::Event::Finished(_));
                let last_event = embedder.process(sequence, event, request.usage, &mut self.engine);
                if has_ended {
                    // Another input may have taken its place.
                    self.owners.remove(&sequence);
                    self.owners.extend(embedder.sequences().into_iter().map(|sequence| (sequence, id)));
                }
                Vec::from_iter(last_event)
            }
        };
        if let Some(Event::Finished { is_last: true, .. } | Event::Embedded { .. } | Event::Failed { .. }) =
            events.last()
        {
            self.remove(id);
        }
        events
    }

    /// Forgets a request that has had its last event, and cancels whatever the engine still has of it.
    fn remove(&mut self, id: RequestId) {
        for sequence in self.requests.remove(&id).iter().flat_map(|request| request.work.sequences()) {
            self.engine.cancel(sequence);
            self.owners.remove(&sequence);
        }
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
