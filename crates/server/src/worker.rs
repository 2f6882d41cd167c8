//! The thread that has the engine: it takes jobs, steps, and passes each event to its answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use minke_engine::{Engine, Event, SequenceId};

use crate::Shared;
use crate::error::Error;
use crate::job::{Job, Update, Usage};

/// The pause after a failed attempt to recover a lost device doubles within this range. Each attempt may read all weights.
const RECOVERY_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(60)];

pub(crate) enum Order {
    Run(Box<Job>),
    /// Cancel what is left, which keeps it in the prefix cache, and return.
    Stop,
}

/// A job that the engine has.
struct Active {
    job: Box<Job>,
    /// The place of each sequence's answer, until that has ended.
    open: HashMap<SequenceId, usize>,
    started: Option<Instant>,
    first_token: Option<Instant>,
}

pub(crate) fn run(
    mut engine: Engine,
    shared: &Shared,
    orders: Receiver<Order>,
) -> Result<(), Arc<minke_engine::Error>> {
    let (mut actives, mut stopping) = (Vec::<Active>::new(), false);
    let mut outcome = Ok(());
    loop {
        shared.status().note_engine(&engine);
        let waited = (engine.is_idle() && !stopping).then(|| next_order(&mut engine, shared, &orders));
        for order in waited.into_iter().chain(orders.try_iter()) {
            match order {
                Order::Run(job) => actives.push(Active::submit(job, &mut engine, shared)),
                Order::Stop => stopping = true,
            }
        }
        for active in actives.iter_mut().filter(|active| stopping || active.job.updates.is_closed()) {
            active.abandon(stopping.then(Error::stopping), &mut engine, shared);
        }
        if stopping && engine.is_idle() {
            return outcome;
        }

        let start = Instant::now();
        let events = pollster::block_on(engine.step());
        for (_, event) in &events {
            let Event::Failed(error) = event else { continue };
            match **error {
                minke_engine::Error::Device(_) => shared.status().last_failure = Some(error.to_string()),
                minke_engine::Error::File(minke_formats::Error::Changed { .. })
                    if !engine.outlives_changed_files() =>
                {
                    outcome = Err(error.clone());
                    stopping = true;
                }
                _ => {}
            }
        }
        // Before a client hears of the step.
        shared.status().note_engine(&engine);
        for (id, event) in events {
            if let Some(active) = actives.iter_mut().find(|active| active.open.contains_key(&id)) {
                active.hear(id, event, start, &mut engine, shared);
            }
        }
        actives.retain(|active| !active.open.is_empty());
    }
}

/// Waits while the engine is idle. A lost device is recovered meanwhile, since no request may come while `/health` is bad.
fn next_order(engine: &mut Engine, shared: &Shared, orders: &Receiver<Order>) -> Order {
    let [mut pause, longest] = RECOVERY_PAUSES;
    while let Err(error) = pollster::block_on(engine.recover()) {
        shared.log(format!("cannot recover the device, and will try again in {pause:?}: {error}"));
        shared.status().last_failure = Some(error.to_string());
        match orders.recv_timeout(pause) {
            Err(RecvTimeoutError::Timeout) => pause = longest.min(2 * pause),
            order => return order.unwrap_or(Order::Stop),
        }
    }
    shared.status().note_engine(engine);
    orders.recv().unwrap_or(Order::Stop)
}

impl Active {
    fn submit(job: Box<Job>, engine: &mut Engine, shared: &Shared) -> Self {
        let mut active = Self { job, open: HashMap::new(), started: None, first_token: None };
        for request in std::mem::take(&mut active.job.requests) {
            match engine.submit(request) {
                Ok(ids) => active.open.extend(ids.into_iter().zip(active.open.len()..)),
                Err(error) => {
                    active.send([Update::Failed((&error).into())]);
                    active.abandon(None, engine, shared);
                    break;
                }
            }
        }
        active
    }

    fn send(&self, updates: impl IntoIterator<Item = Update>) {
        updates.into_iter().for_each(|update| drop(self.job.updates.send(update)));
    }

    /// Ends it with an error, or for a client that has gone.
    fn abandon(&mut self, error: Option<Error>, engine: &mut Engine, shared: &Shared) {
        if !self.open.is_empty() {
            self.open.drain().for_each(|(id, _)| engine.cancel(id));
            self.close(if error.is_some() { "failed" } else { "cancelled" }, shared);
            self.send(error.map(Update::Failed));
        }
    }

    fn hear(
        &mut self,
        id: SequenceId,
        event: Event,
        step_start: Instant,
        engine: &mut Engine,
        shared: &Shared,
    ) {
        let (choice, now) = (self.open[&id], Instant::now());
        if let Event::Token { logprobs: Some(logprobs), .. } = &event
            && !self.job.held_scores.add(logprobs)
        {
            return self.abandon(Some(Error::too_many_scores()), engine, shared);
        }
        let Job { answers, usage, arrival, .. } = &mut *self.job;
        let (answer, started) = (&mut answers[choice], *self.started.get_or_insert(step_start));
        usage.queue_time = started.saturating_duration_since(*arrival);
        usage.prefill_time = self.first_token.unwrap_or(now) - started;
        usage.decode_time = self.first_token.map_or(Default::default(), |first| now - first);
        let updates = match event {
            Event::Started { cached } if answer.leads => {
                usage.cached += cached;
                vec![Update::Progress { done: cached, usage: *usage }]
            }
            Event::Prefilled { done } if answer.leads => vec![Update::Progress { done, usage: *usage }],
            Event::Started { .. } | Event::Prefilled { .. } => Vec::new(),
            Event::Logits { position, logits, .. } => return answer.score(position, &logits),
            Event::Drafted { checked, accepted } => {
                (usage.drafted, usage.accepted) = (usage.drafted + checked, usage.accepted + accepted);
                return;
            }
            Event::Token { token, logprobs } => {
                self.first_token.get_or_insert(now);
                answer.push(token, logprobs, usage, shared)
            }
            Event::StopToken { logprobs } => answer.push_stop_token(logprobs),
            Event::Finished(finish) => answer.finish(finish, usage, shared),
            Event::Failed(error) => return self.abandon(Some((&*error).into()), engine, shared),
        };
        let (end, usage) = (answer.end.clone(), *usage);
        self.send(updates);
        if let Some(end) = end {
            engine.cancel(id);
            self.open.remove(&id);
            let is_last = self.open.is_empty();
            if is_last {
                self.close(end.name(), shared);
            }
            self.send([Update::Ended { choice, end, usage, is_last }]);
        }
    }

    /// Before the client hears of the end, so that its next request finds the places free and the figures counted.
    fn close(&mut self, outcome: &'static str, shared: &Shared) {
        let Job { route, usage, places, answers, .. } = &mut *self.job;
        *places = None;
        shared.status().note_job(outcome, usage);
        let ([prefill, decode], prompt, cached, answer) =
            (usage.speeds(), usage.prompt, usage.cached, usage.answer);
        let speed = |speed: f64| {
            if usage.answer > 0 && speed > 0.0 { format!(" at {speed:.1}/s") } else { String::new() }
        };
        let (prefill, decode) = (speed(prefill), speed(decode));
        let drafts = match *usage {
            Usage { drafted: 0, .. } => String::new(),
            Usage { drafted, accepted, .. } => format!(" ({accepted} of {drafted} drafts accepted)"),
        };
        shared.log(format!("{route}: prompt {prompt} tokens ({cached} cached){prefill}, answer {answer} tokens{decode}{drafts}, {outcome}"));
        for answer in answers.iter().filter(|_| shared.config.log_prompts) {
            shared.log(format!("answer: {:?}", shared.model.tokenizer.text(&answer.tokens)));
        }
    }
}
