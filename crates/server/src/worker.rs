//! The worker thread, which owns the runtime: it submits jobs, runs the step loop, and forwards each event to its handler.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use minke_runtime::{Cause, EmbeddingRequest, Event, PreparedRequest, RequestId, Runtime, Usage};

use crate::Shared;
use crate::error::Error;
use crate::job::{Job, StopReason, Update, speeds};

/// The pause after a failed attempt to recover a lost device doubles within this range. Each attempt may read all weights.
const RECOVERY_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(60)];

pub(crate) enum Command {
    Submit(Box<(PreparedRequest, Job)>),
    Embed(Box<(EmbeddingRequest, Job)>),
    /// Cancel all jobs, which leaves their KV caches in the prefix cache, and return.
    Stop,
}

struct Worker<'a> {
    runtime: Runtime,
    shared: &'a Shared,
    jobs: HashMap<RequestId, Job>,
    is_stopping: bool,
    /// Set if a model file has changed on disk, and the engine cannot go on without it.
    fatal_error: Option<minke_runtime::Error>,
}

pub(crate) fn run(
    runtime: Runtime,
    shared: &Shared,
    commands: Receiver<Command>,
) -> minke_runtime::Result<()> {
    let mut worker = Worker { runtime, shared, jobs: HashMap::new(), is_stopping: false, fatal_error: None };
    loop {
        worker.publish_status();
        let awaited = (worker.runtime.is_idle() && !worker.is_stopping).then(|| worker.wait_for(&commands));
        for command in awaited.into_iter().chain(commands.try_iter()) {
            match command {
                Command::Submit(submission) => {
                    let (request, job) = *submission;
                    worker.submit(job, |runtime| runtime.submit_prepared(request));
                }
                Command::Embed(submission) => {
                    let (request, job) = *submission;
                    worker.submit(job, |runtime| runtime.submit_embedding(request));
                }
                Command::Stop => worker.is_stopping = true,
            }
        }
        worker.cancel_unwanted();
        if worker.is_stopping && worker.runtime.is_idle() {
            return worker.fatal_error.map_or(Ok(()), Err);
        }
        worker.step();
    }
}

impl Worker<'_> {
    /// Waits for a command while the runtime is idle. A lost device is recovered first, since a load balancer may send no
    /// request while `/health` fails.
    fn wait_for(&mut self, commands: &Receiver<Command>) -> Command {
        let [mut pause, longest] = RECOVERY_PAUSES;
        while let Err(error) = pollster::block_on(self.runtime.engine_mut().recover()) {
            let message = self.shared.explain(&error);
            tracing::warn!("cannot recover the device, and will try again in {pause:?}: {message}");
            self.shared.status().last_device_error = Some(message);
            match commands.recv_timeout(pause) {
                Err(RecvTimeoutError::Timeout) => pause = longest.min(2 * pause),
                command => return command.unwrap_or(Command::Stop),
            }
        }
        self.publish_status();
        commands.recv().unwrap_or(Command::Stop)
    }

    fn publish_status(&self) {
        self.shared.status().update_from(self.runtime.engine());
    }

    fn submit(&mut self, job: Job, queue: impl FnOnce(&mut Runtime) -> minke_runtime::Result<RequestId>) {
        match queue(&mut self.runtime) {
            Ok(id) => {
                self.jobs.insert(id, job);
            }
            Err(error) => job.send(Update::Failed(self.shared.error(error))),
        }
    }

    /// Cancels the jobs whose client has gone, and all jobs when the server stops.
    fn cancel_unwanted(&mut self) {
        let unwanted = self.jobs.iter().filter(|(_, job)| self.is_stopping || job.updates.is_closed());
        for id in Vec::from_iter(unwanted.map(|(&id, _)| id)) {
            self.abort(id, self.is_stopping.then(Error::stopping));
        }
    }

    fn step(&mut self) {
        let events = pollster::block_on(self.runtime.step());
        for (_, event) in &events {
            if let Event::Failed { error, .. } = event {
                self.note_failure(error);
            }
        }
        // The status comes first, so that a client that has its reply also sees the step in `/health` and `/metrics`.
        self.publish_status();
        for (id, event) in events {
            self.forward(id, event);
        }
    }

    fn note_failure(&mut self, error: &minke_runtime::Error) {
        let Cause::Engine(cause) = error.details() else { return };
        match **cause {
            minke_engine::Error::Device(_) => {
                self.shared.status().last_device_error = Some(self.shared.explain(error))
            }
            minke_engine::Error::File(minke_formats::Error::Changed { .. })
                if !self.runtime.engine().outlives_changed_files() =>
            {
                self.fatal_error = Some(error.clone());
                self.is_stopping = true;
            }
            _ => {}
        }
    }

    fn forward(&mut self, id: RequestId, event: Event) {
        // The runtime still reports the last events of a job that has been aborted.
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.usage = self.runtime.usage(id).unwrap_or(job.usage);
        match event {
            Event::Progress { computed, usage } => job.send(Update::Progress { done: computed, usage }),
            Event::Prompt { choice, ids, logprobs } => job.send(Update::Prompt { choice, ids, logprobs }),
            Event::Piece { choice, piece, logprobs } => job.send(Update::Piece { choice, piece, logprobs }),
            Event::Token { choice, id } => {
                if let Some(tokens) = job.logged_answers.get_mut(choice) {
                    tokens.push(id);
                }
            }
            Event::Logprobs { logprobs, .. } => {
                if !job.buffered_logprobs.add(&logprobs) {
                    self.abort(id, Some(Error::too_many_logprobs()));
                }
            }
            Event::Finished { choice, finish, stop_string, usage, is_last } => {
                let end = StopReason::from_finish(finish, stop_string);
                job.usage = usage;
                if is_last {
                    close(job, end.name(), self.shared);
                }
                job.send(Update::Ended { choice, end, usage, is_last });
                if is_last {
                    self.jobs.remove(&id);
                }
            }
            Event::Embedded { vectors, usage } => {
                job.usage = usage;
                close(job, "embedded", self.shared);
                job.send(Update::Embedded { vectors, usage });
                self.jobs.remove(&id);
            }
            Event::Failed { error, usage } => {
                job.usage = usage;
                self.abort(id, Some(self.shared.error(error)));
            }
        }
    }

    /// Ends a job with an error, or without one for a client that has gone.
    fn abort(&mut self, id: RequestId, error: Option<Error>) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        self.runtime.cancel(id);
        close(&mut job, if error.is_some() { "failed" } else { "cancelled" }, self.shared);
        if let Some(error) = error {
            job.send(Update::Failed(error));
        }
    }
}

/// Releases a job's queue permits, counts it and logs it. Call this before the client is sent the end, so that its next
/// request finds room in the queue and the metrics up to date.
fn close(job: &mut Job, outcome: &'static str, shared: &Shared) {
    job.queue_permits = None;
    shared.metrics.record_request(outcome, &job.usage);
    tracing::info!("{}: {}, {outcome}", job.route, summary(&job.usage));
    for tokens in &job.logged_answers {
        tracing::info!("answer: {:?}", shared.model.input.tokenizer().text(tokens));
    }
}

fn summary(usage: &Usage) -> String {
    let Usage { prompt_tokens, cached_tokens, answer_tokens, drafted_tokens, accepted_tokens, .. } = *usage;
    let [prefill, decode] = speeds(usage).map(|speed| {
        if answer_tokens > 0 && speed > 0.0 { format!(" at {speed:.1}/s") } else { String::new() }
    });
    let drafts = match drafted_tokens {
        0 => String::new(),
        _ => format!(" ({accepted_tokens} of {drafted_tokens} draft tokens accepted)"),
    };
    format!(
        "prompt {prompt_tokens} tokens ({cached_tokens} cached){prefill}, answer {answer_tokens} tokens{decode}{drafts}"
    )
}
