//! Validates and tokenizes a parsed request, and queues it as a job. Every error in a request is found here, before it
//! waits.

use std::time::Instant;

use axum::http::StatusCode;
use minke_runtime::{GRAMMAR_TIME, InputOptions, Request, Usage};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::error::{Error, Result};
use crate::job::{BufferedLogprobs, Job, Update};
use crate::read::embeddings::EmbeddingsRequest;
use crate::read::{ApiRequest, Input, SamplingParams};
use crate::reply::ReplyFormat;
use crate::worker::Command;
use crate::{Shared, limits};

/// The handler's end of a queued job. Dropping it cancels the job.
pub(crate) struct JobHandle {
    pub updates: mpsc::UnboundedReceiver<Update>,
    pub buffered_logprobs: BufferedLogprobs,
    pub usage: Usage,
    pub choices: usize,
    /// Whether the prompt ends inside a reasoning block.
    pub opens_reasoning: bool,
}

/// Renders and tokenizes. A prompt that is far longer than the context gives an overflow, with an estimate of its length.
pub(crate) fn tokenize(api_request: &ApiRequest, shared: &Shared) -> Result<Request> {
    let options = InputOptions {
        salt: api_request.salt,
        skips_cache: api_request.skips_cache,
        max_tokens: Some(shared.model.context),
    };
    let request = match &api_request.input {
        Input::Chat(conversation) => shared.model.input.chat_request(conversation, options),
        Input::Raw { prompts, rules, .. } => shared.model.input.raw_request(prompts, rules, options),
    };
    request.map_err(|error| shared.error(error))
}

/// Queues a request. `permit` is its parser permit, which is released before a grammar is compiled.
pub(crate) fn submit(
    api_request: &ApiRequest,
    route: &'static str,
    arrival: Instant,
    permit: OwnedSemaphorePermit,
    shared: &Shared,
) -> Result<JobHandle> {
    let SamplingParams { generation, stops, choices, breakers, spellings } = &api_request.params;
    let input = &shared.model.input;
    let refusal = |error| shared.error(error).respelled(spellings);
    generation.check(input.model().vocabulary).map_err(|error| refusal(error.into()))?;
    let count = count_answers(api_request, shared).map_err(|error| error.respelled(spellings))?;

    let mut request = tokenize(api_request, shared)?;
    request.generation = generation.clone();
    request.choices = *choices;
    request.echo = matches!(api_request.input, Input::Raw { echo: true, .. });
    request.reasoning_budget = api_request.reasoning_budget;
    request.dry_breakers = breakers.clone();
    request.arrival = Some(arrival);
    for stop in stops {
        request.stop_at(stop.clone());
    }
    check_lengths(&request, shared)?;
    input.check_sampling(&mut request).map_err(refusal)?;
    let queue_permits =
        shared.queue_permits.clone().try_acquire_many_owned(count as u32).map_err(|_| busy(shared))?;
    drop(permit);
    compile_grammar(&mut request, shared)?;

    let mut logged_answers = Vec::new();
    if shared.config.log_prompts {
        logged_answers.resize(count, Vec::new());
        for ids in request.prompts() {
            tracing::info!("prompt: {:?}", input.tokenizer().text(ids));
        }
    }
    let opens_reasoning = request.opens_reasoning();
    let request = input.prepare(request).map_err(refusal)?;
    let usage = request.usage();
    let (sender, updates) = mpsc::unbounded_channel();
    let buffered_logprobs = BufferedLogprobs::default();
    let job = Job {
        route,
        updates: sender,
        buffered_logprobs: buffered_logprobs.clone(),
        queue_permits: Some(queue_permits),
        usage,
        logged_answers,
    };
    shared.commands.send(Command::Submit(Box::new((request, job)))).map_err(|_| Error::stopping())?;
    Ok(JobHandle { updates, buffered_logprobs, usage, choices: count, opens_reasoning })
}

/// Tokenizes and queues a request for embeddings. Dropping the result cancels it.
pub(crate) fn submit_embeddings(
    api_request: EmbeddingsRequest,
    route: &'static str,
    arrival: Instant,
    shared: &Shared,
) -> Result<mpsc::UnboundedReceiver<Update>> {
    let EmbeddingsRequest { inputs, options, salt, .. } = api_request;
    let input = &shared.model.input;
    let mut request = input
        .embedding_request(inputs, &options, shared.model.context)
        .map_err(|error| shared.error(error))?;
    request.salt = salt;
    request.arrival = Some(arrival);
    let usage = request.usage();
    check_total(usage.prompt_tokens, limits::TOKENS, "prompt tokens")?;
    // The runtime gives the engine only as many inputs at a time as can run.
    let sequences = request.inputs().len().min(shared.config.parallel);
    let queue_permits =
        shared.queue_permits.clone().try_acquire_many_owned(sequences as u32).map_err(|_| busy(shared))?;

    if shared.config.log_prompts {
        for ids in request.inputs() {
            tracing::info!("input: {:?}", input.tokenizer().text(ids));
        }
    }
    let (sender, updates) = mpsc::unbounded_channel();
    let job = Job {
        route,
        updates: sender,
        buffered_logprobs: BufferedLogprobs::default(),
        queue_permits: Some(queue_permits),
        usage,
        logged_answers: Vec::new(),
    };
    shared.commands.send(Command::Embed(Box::new((request, job)))).map_err(|_| Error::stopping())?;
    Ok(updates)
}

/// Compiles the request's grammar unless it is cached. Compilation has its own permits, so that slow grammars hold up no
/// other request. This blocks, so call it on tokio's blocking thread pool.
fn compile_grammar(request: &mut Request, shared: &Shared) -> Result<()> {
    if shared.model.input.find_cached_grammar(request) {
        return Ok(());
    }
    let permit =
        async { tokio::time::timeout(GRAMMAR_TIME, shared.compiler_permits.clone().acquire_owned()).await };
    let permit = tokio::runtime::Handle::current().block_on(permit).map_err(|_| {
        let message =
            format!("{} other requests' schemas are being compiled; try again soon", limits::COMPILERS);
        Error::new(StatusCode::TOO_MANY_REQUESTS, message)
    })?;
    shared.model.input.compile_grammar(request, permit).map_err(|error| shared.error(error))?;
    for line in request.unenforced() {
        shared.warn_once(line);
    }
    Ok(())
}

/// The error for a request that gets no queue permits: a 429, or a 503 during shutdown.
pub(crate) fn busy(shared: &Shared) -> Error {
    if shared.status().draining {
        return Error::stopping();
    }
    let crate::Config { parallel, queue, .. } = shared.config;
    let message = format!(
        "the queue is full, with {parallel} sequences running and up to {queue} waiting; try again soon"
    );
    Error::new(StatusCode::TOO_MANY_REQUESTS, message)
}

/// The number of choices, prompts times `n`, if that is within the limit.
fn count_answers(api_request: &ApiRequest, shared: &Shared) -> Result<usize> {
    let count = match &api_request.input {
        Input::Chat(_) => api_request.params.choices,
        Input::Raw { prompts, .. } => prompts.len() * api_request.params.choices,
    };
    let most = match api_request.reply_format {
        ReplyFormat::Chat { .. } | ReplyFormat::Completions { .. } => {
            limits::CHOICES.min(shared.config.parallel + shared.config.queue)
        }
        ReplyFormat::Responses(_) | ReplyFormat::Messages => 1,
    };
    if count > most {
        return Err(Error::field(
            "n",
            format!("times the number of prompts is {count}; ask for at most {most}"),
        ));
    }
    Ok(count)
}

fn check_lengths(request: &Request, shared: &Shared) -> Result<()> {
    let context = shared.model.context;
    let wants_answer = request.generation.max_tokens != Some(0);
    for ids in request.prompts() {
        if ids.is_empty() {
            return Err(Error::field("prompt", "is empty; send at least one token"));
        }
        if ids.len() + usize::from(wants_answer) > context {
            return Err(Error::overflow(ids.len(), context));
        }
        check_ids(ids, "prompt", shared)?;
    }
    let tokens = request.choices * request.prompts().map(<[u32]>::len).sum::<usize>();
    let logprobs = request.generation.logprobs.filter(|_| request.echo).map_or(0, |top| tokens * (top + 1));
    check_total(tokens, limits::TOKENS, "prompt tokens")?;
    check_total(logprobs, limits::LOGPROBS, "logprobs of prompt tokens")
}

fn check_total(found: usize, most: usize, what: &str) -> Result<()> {
    if found > most {
        return Err(Error::bad(format!(
            "the request asks for {found} {what}, and the limit is {most}; divide it up"
        )));
    }
    Ok(())
}

pub(crate) fn check_ids(ids: &[u32], field: &str, shared: &Shared) -> Result<()> {
    let last = shared.model.input.model().vocabulary - 1;
    let Some(id) = ids.iter().find(|&&id| id as usize > last) else { return Ok(()) };
    Err(Error::field(
        field,
        format!("has the token id {id}, which is outside the vocabulary; use ids from 0 to {last}"),
    ))
}
