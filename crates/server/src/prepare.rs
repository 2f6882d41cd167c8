//! From what a request asks for to a job. All that can be wrong with it is found here, before it waits.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use minke_chat::{
    AnswerParser, Constraints, Conversation, DRY_BREAKERS, Encoded, Ending, Format, Grammar, Opening, Prompt,
    Steering,
};
use minke_engine::{Choice, Request, Token, Want};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::answer::Answer;
use crate::error::{Error, Result};
use crate::job::{HeldScores, Job, Update, Usage};
use crate::read::{Ask, Input, Raw, Sampled};
use crate::reply::Form;
use crate::worker::Order;
use crate::{Shared, grammar, limits};

/// A job that has been queued. Dropping this cancels it.
pub(crate) struct Ticket {
    pub updates: mpsc::UnboundedReceiver<Update>,
    pub held_scores: HeldScores,
    pub usage: Usage,
    pub choices: usize,
    pub opens_reasoning: bool,
}

/// Prompts as ids, and how their answers are read.
struct Prompts {
    encoded: Vec<Encoded>,
    parser: AnswerParser,
    opening: Option<Opening>,
}

pub(crate) fn render(conversation: &Conversation, shared: &Shared) -> Result<Prompt> {
    let template = shared.model.template.as_ref().map_err(Error::bad)?;
    Ok(template.render(conversation, &shared.model.tokenizer)?)
}

/// A prompt that is far longer than the context gives an overflow, with an estimate of its length.
pub(crate) fn encode(ask: &Ask, prompt: &Prompt, shared: &Shared) -> Result<Encoded> {
    measure(prompt.text(), shared.model.context, shared)?;
    if prompt.picture_tokens() > shared.model.context {
        return Err(Error::overflow(prompt.picture_tokens(), shared.model.context));
    }
    Ok(match (&shared.echoes, &ask.input) {
        (Some(echoes), Input::Chat(conversation)) if !ask.skips_cache => {
            echoes.encode(conversation, prompt, ask.salt, &shared.model.tokenizer)?
        }
        _ => prompt.encode(&shared.model.tokenizer)?,
    })
}

/// Fails as soon as a long text turns out to have many more tokens than `most`.
pub(crate) fn measure(text: &str, most: usize, shared: &Shared) -> Result<()> {
    let estimate = shared.model.tokenizer.estimate_if_beyond(text, most)?;
    estimate.map_or(Ok(()), |tokens| Err(Error::overflow(tokens, most)))
}

/// `permit` lets the request be parsed and tokenized. It is given up before a grammar is compiled.
pub(crate) fn submit(
    ask: &Ask,
    route: &'static str,
    arrival: Instant,
    permit: OwnedSemaphorePermit,
    shared: &Arc<Shared>,
) -> Result<Ticket> {
    let Sampled { generation, stops, choices, spellings, .. } = &ask.sampled;
    generation.check(shared.model.vocabulary).map_err(|error| Error::from(&error).respelled(spellings))?;
    let (rules, repeats, count) = match &ask.input {
        Input::Chat(conversation) => (conversation, false, *choices),
        Input::Raw { prompts, rules, echo, .. } => (rules, *echo, prompts.len() * choices),
    };
    check_choices(ask, rules, count, shared).map_err(|error| error.respelled(spellings))?;
    let Prompts { encoded, mut parser, opening } = prompts(ask, shared)?;
    let scored = generation.logprobs.filter(|_| repeats);
    check_lengths(&encoded, &ask.sampled, scored, shared)?;
    stops.iter().for_each(|stop| parser.stop_at(stop.clone()));
    let breakers = breakers(&ask.sampled, shared);
    let places = shared.places.clone().try_acquire_many_owned(count as u32).map_err(|_| busy(shared))?;
    drop(permit);
    let grammar = Constraints::of(rules, ask.salt)
        .map(|constraints| grammar::compile(constraints, shared))
        .transpose()?;

    let (sender, updates) = mpsc::unbounded_channel();
    let usage = Usage { prompt: encoded.iter().map(|prompt| prompt.ids.len()).sum(), ..Usage::default() };
    let held_scores = HeldScores::default();
    let mut job = Job {
        route,
        requests: Vec::new(),
        answers: Vec::new(),
        updates: sender,
        held_scores: held_scores.clone(),
        places: Some(places),
        usage,
        arrival,
    };
    for Encoded { ids, pictures } in encoded {
        if shared.config.log_prompts {
            shared.log(format!("prompt: {:?}", shared.model.tokenizer.text(&ids)));
        }
        let mut request = Request {
            tokens: Token::prompt(&ids),
            pictures,
            boundaries: minke_chat::boundaries(&ids, &shared.model.tokenizer),
            salt: ask.salt,
            skips_cache: ask.skips_cache,
            ..Request::default()
        };
        request.tokens.iter_mut().filter(|_| scored.is_some()).for_each(|token| token.want = Want::Logits);
        for number in 0..*choices {
            let choice = choice(ask, number, &parser, grammar.clone(), rules, shared);
            request.choices.push(Choice { breakers: breakers.clone(), ..choice });
            let mut answer = Answer::new(job.answers.len(), parser.clone());
            (answer.leads, answer.repeats) = (number == 0, repeats.then(|| ids.clone()));
            (answer.top, answer.opening) = (generation.logprobs, opening);
            job.answers.push(answer);
        }
        job.requests.push(request);
    }
    shared.orders.send(Order::Run(Box::new(job))).map_err(|_| Error::stopping())?;
    Ok(Ticket { updates, held_scores, usage, choices: count, opens_reasoning: parser.is_reasoning() })
}

pub(crate) fn busy(shared: &Shared) -> Error {
    if shared.status().draining {
        return Error::stopping();
    }
    let (running, waiting) = (shared.config.parallel, shared.config.queue);
    let message = format!(
        "the queue is full, with {running} sequences running and up to {waiting} waiting; try again soon"
    );
    Error::new(StatusCode::TOO_MANY_REQUESTS, message)
}

fn prompts(ask: &Ask, shared: &Shared) -> Result<Prompts> {
    match &ask.input {
        Input::Chat(conversation) => {
            let prompt = render(conversation, shared)?;
            let mut parser = AnswerParser::after(&prompt);
            parser.expect_calls(conversation.callable().map(|tool| tool.name.clone()).collect());
            let opening = (conversation.ending == Ending::Open).then(|| Opening::of(&prompt, ask.salt));
            Ok(Prompts { encoded: vec![encode(ask, &prompt, shared)?], parser, opening })
        }
        Input::Raw { prompts, adds_bos, .. } => {
            let tokenizer = &shared.model.tokenizer;
            let ids = |prompt: &Raw| match prompt {
                Raw::Ids(ids) => Ok(ids.clone()),
                Raw::Text(text) if text.is_empty() => Ok(Vec::new()),
                Raw::Text(text) => {
                    measure(text, shared.model.context, shared)?;
                    Ok(match adds_bos {
                        true => tokenizer.encode(text)?,
                        false => tokenizer.encode_marked(text, &tokenizer.find_controls(text))?,
                    })
                }
            };
            Ok(Prompts {
                encoded: prompts
                    .iter()
                    .map(|prompt| ids(prompt).map(Encoded::from))
                    .collect::<Result<_>>()?,
                parser: AnswerParser::raw(),
                opening: None,
            })
        }
    }
}

fn choice(
    ask: &Ask,
    number: usize,
    parser: &AnswerParser,
    grammar: Option<Arc<Grammar>>,
    rules: &Conversation,
    shared: &Shared,
) -> Choice {
    let (mut choice, tokenizer) = (Choice::from(ask.sampled.generation.clone()), &shared.model.tokenizer);
    choice.generation.seed = choice.generation.seed.wrapping_add(number as u64);
    let steering =
        Steering::new(parser, tokenizer.clone(), ask.reasoning_budget).with(grammar, rules.mentions_tools());
    Choice { guide: Some(Box::new(steering)), ..choice }
}

/// The tokens at which DRY's repeats end.
fn breakers(sampled: &Sampled, shared: &Shared) -> Arc<HashSet<u32>> {
    let (tokenizer, vocabulary) = (&shared.model.tokenizer, shared.model.vocabulary);
    match &sampled.breakers {
        _ if sampled.generation.dry.multiplier == 0.0 => Arc::default(),
        Some(strings) if *strings != DRY_BREAKERS => {
            minke_chat::breakers(tokenizer, vocabulary, strings).into()
        }
        _ => shared
            .breakers
            .get_or_init(|| minke_chat::breakers(tokenizer, vocabulary, &DRY_BREAKERS).into())
            .clone(),
    }
}

fn check_choices(ask: &Ask, rules: &Conversation, count: usize, shared: &Shared) -> Result<()> {
    let most = match ask.form {
        Form::Chat { .. } | Form::Completions { .. } => {
            limits::CHOICES.min(shared.config.parallel + shared.config.queue)
        }
        Form::Responses(_) | Form::Messages => 1,
    };
    if count > most {
        Err(Error::field("n", format!("times the number of prompts is {count}; ask for at most {most}")))
    } else if ask.sampled.generation.ignore_eos && (rules.calling.required || rules.format != Format::Text) {
        Err(Error::field("ignore_eos", "would go on past the end of the format or the call; leave it out"))
    } else {
        Ok(())
    }
}

fn check_lengths(
    prompts: &[Encoded],
    sampled: &Sampled,
    scored: Option<usize>,
    shared: &Shared,
) -> Result<()> {
    let (context, wants_answer) = (shared.model.context, sampled.generation.max_tokens != Some(0));
    for Encoded { ids, .. } in prompts {
        if ids.is_empty() {
            return Err(Error::field("prompt", "is empty; send at least one token"));
        }
        if ids.len() + usize::from(wants_answer) > context {
            return Err(Error::overflow(ids.len(), context));
        }
        check_ids(ids, "prompt", shared)?;
    }
    let tokens = sampled.choices * prompts.iter().map(|prompt| prompt.ids.len()).sum::<usize>();
    let scores = scored.map_or(0, |top| tokens * (top + 1));
    let excess =
        [(tokens, limits::TOKENS, "prompt tokens"), (scores, limits::SCORES, "scores of prompt tokens")];
    excess.into_iter().find(|(found, most, _)| found > most).map_or(Ok(()), |(found, most, what)| {
        Err(Error::bad(format!("the request asks for {found} {what}, and the limit is {most}; divide it up")))
    })
}

pub(crate) fn check_ids(ids: &[u32], field: &str, shared: &Shared) -> Result<()> {
    let last = shared.model.vocabulary - 1;
    ids.iter().find(|&&id| id as usize > last).map_or(Ok(()), |id| {
        Err(Error::field(
            field,
            format!("has the token id {id}, which is outside the vocabulary; use ids from 0 to {last}"),
        ))
    })
}
