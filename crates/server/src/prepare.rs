//! From what a request asks for to a queued job. All that can be wrong with it is found here, before it waits.

use std::time::Instant;

use axum::http::StatusCode;
use minke_runtime::{GRAMMAR_TIME, InputOptions, Request, Usage};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::error::{Error, Result};
use crate::job::{HeldScores, Job, Update};
use crate::read::{Ask, Input, Sampled};
use crate::reply::Form;
use crate::worker::Command;
use crate::{Shared, limits};

/// A job that has been queued. Dropping this cancels it.
pub(crate) struct Ticket {
    pub updates: mpsc::UnboundedReceiver<Update>,
    pub held_scores: HeldScores,
    pub usage: Usage,
    pub choices: usize,
    pub opens_reasoning: bool,
}

/// Renders and tokenizes. A prompt that is far longer than the context gives an overflow, with an estimate of its length.
pub(crate) fn tokenize(ask: &Ask, shared: &Shared) -> Result<Request> {
    let options =
        InputOptions { salt: ask.salt, skips_cache: ask.skips_cache, max_tokens: Some(shared.model.context) };
    let request = match &ask.input {
        Input::Chat(conversation) => shared.model.input.chat_request(conversation, options),
        Input::Raw { prompts, rules, .. } => shared.model.input.raw_request(prompts, rules, options),
    };
    request.map_err(|error| shared.error(error))
}

/// `permit` lets the request be parsed and tokenized. It is given up before a grammar is compiled.
pub(crate) fn submit(
    ask: &Ask,
    route: &'static str,
    arrival: Instant,
    permit: OwnedSemaphorePermit,
    shared: &Shared,
) -> Result<Ticket> {
    let Sampled { generation, stops, choices, breakers, spellings } = &ask.sampled;
    let input = &shared.model.input;
    let refusal = |error| shared.error(error).respelled(spellings);
    generation.check(input.model().vocabulary).map_err(|error| refusal(error.into()))?;
    let count = count_answers(ask, shared).map_err(|error| error.respelled(spellings))?;

    let mut request = tokenize(ask, shared)?;
    request.generation = generation.clone();
    request.choices = *choices;
    request.echo = matches!(ask.input, Input::Raw { echo: true, .. });
    request.reasoning_budget = ask.reasoning_budget;
    request.dry_breakers = breakers.clone();
    request.arrival = Some(arrival);
    for stop in stops {
        request.stop_at(stop.clone());
    }
    check_lengths(&request, shared)?;
    let places = shared.places.clone().try_acquire_many_owned(count as u32).map_err(|_| busy(shared))?;
    drop(permit);
    compile_grammar(&mut request, shared)?;

    let mut logged_answers = Vec::new();
    if shared.config.log_prompts {
        logged_answers.resize(count, Vec::new());
        for ids in request.prompts() {
            shared.log(format!("prompt: {:?}", input.tokenizer().text(ids)));
        }
    }
    let opens_reasoning = request.opens_reasoning();
    let request = input.prepare(request).map_err(refusal)?;
    let usage = request.usage();
    let (sender, updates) = mpsc::unbounded_channel();
    let held_scores = HeldScores::default();
    let job = Job {
        route,
        updates: sender,
        held_scores: held_scores.clone(),
        places: Some(places),
        usage,
        logged_answers,
    };
    shared.commands.send(Command::Submit(Box::new((request, job)))).map_err(|_| Error::stopping())?;
    Ok(Ticket { updates, held_scores, usage, choices: count, opens_reasoning })
}

/// Only so many grammars compile at once, so that slow ones hold up no other request. It blocks, so it is for a thread of
/// tokio's blocking pool.
fn compile_grammar(request: &mut Request, shared: &Shared) -> Result<()> {
    if shared.model.input.find_cached_grammar(request) {
        return Ok(());
    }
    let permit = async { tokio::time::timeout(GRAMMAR_TIME, shared.compilers.clone().acquire_owned()).await };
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

/// Prompts times `n`, if that is within the limit.
fn count_answers(ask: &Ask, shared: &Shared) -> Result<usize> {
    let count = match &ask.input {
        Input::Chat(_) => ask.sampled.choices,
        Input::Raw { prompts, .. } => prompts.len() * ask.sampled.choices,
    };
    let most = match ask.form {
        Form::Chat { .. } | Form::Completions { .. } => {
            limits::CHOICES.min(shared.config.parallel + shared.config.queue)
        }
        Form::Responses(_) | Form::Messages => 1,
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
    let scores = request.generation.logprobs.filter(|_| request.echo).map_or(0, |top| tokens * (top + 1));
    for (found, most, what) in
        [(tokens, limits::TOKENS, "prompt tokens"), (scores, limits::SCORES, "scores of prompt tokens")]
    {
        if found > most {
            return Err(Error::bad(format!(
                "the request asks for {found} {what}, and the limit is {most}; divide it up"
            )));
        }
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
