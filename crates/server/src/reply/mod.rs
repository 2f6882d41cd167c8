//! From a job's updates to a reply, streamed or whole.

mod completions;
mod inserts;
mod recipe;

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::header;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use minke_chat::Piece;
use minke_engine::{Generation, Store};
use minke_tokenizer::Tokenizer;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

pub(crate) use self::recipe::{Offer, apply_patch};
use crate::Shared;
use crate::error::{Error, Result};
use crate::job::{End, Update};
use crate::prepare::Ticket;
use minke_runtime::Usage;

/// A stream's first event has the cache hits if they are known as soon as this.
const FIRST_EVENT: Duration = Duration::from_millis(100);

/// The longest that the end of a reply waits for the disk cache.
const FLUSH_TIME: Duration = Duration::from_millis(250);

/// Which API a reply is in, and what its request wants of it.
pub(crate) enum Form {
    Chat { usage: bool, progress: bool },
    Completions { usage: bool },
    Responses(Box<Offer>),
    Messages,
}

/// What every reply says of itself.
struct Head {
    /// Without its API's prefix.
    id: String,
    created: u64,
    model: String,
    generation: Generation,
    tokenizer: Arc<Tokenizer>,
    choices: usize,
    opens_reasoning: bool,
    stream: bool,
}

impl Head {
    /// Adds what no API has a field for.
    fn sign(&self, reply: &mut Value, end: &End, usage: &Usage) {
        reply["stop_detail"] = end.name().into();
        (reply["seed"], reply["timings"]) = (self.generation.seed.into(), crate::job::timings(usage));
    }
}

/// One API's events.
trait Writer: Send {
    fn start(&mut self, usage: &Usage) -> Vec<Value>;

    fn write(&mut self, update: Update) -> Vec<Value>;

    /// An event that says nothing. Agents' idle timers do not count comments, and Anthropic's SDK hides pings.
    fn idle(&mut self) -> Vec<Value>;

    /// The text of an event, before any further one is written.
    fn print(&mut self, event: &Value) -> String {
        event.to_string()
    }

    /// For a reply that is not streamed: all that has been written.
    fn whole(&mut self) -> String;
}

pub(crate) struct Reply {
    writer: Box<dyn Writer>,
    /// Whether events are named by their type. Otherwise, `[DONE]` follows the last.
    named: bool,
    ticket: Ticket,
    keep_alive: Duration,
    store: Option<Arc<dyn Store>>,
}

impl Reply {
    pub fn new(form: Form, generation: Generation, stream: bool, ticket: Ticket, shared: &Shared) -> Self {
        let head = Head {
            id: format!("{:016x}{:016x}", RandomState::new().hash_one(0), RandomState::new().hash_one(1)),
            created: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
            model: shared.model.name.clone(),
            generation,
            tokenizer: shared.model.input.tokenizer().clone(),
            choices: ticket.choices,
            opens_reasoning: ticket.opens_reasoning,
            stream,
        };
        let (writer, named): (Box<dyn Writer>, _) = match form {
            Form::Chat { usage, progress } => (Box::new(recipe::Chat::new(head, usage, progress)), false),
            Form::Completions { usage } => (Box::new(completions::Completions::new(head, usage)), false),
            Form::Responses(offer) => (Box::new(recipe::Responses::new(head, *offer)), true),
            Form::Messages => (Box::new(recipe::Messages::new(head)), true),
        };
        Self {
            writer,
            named,
            ticket,
            keep_alive: shared.config.keep_alive,
            store: shared.config.store.clone(),
        }
    }

    pub fn stream(self) -> Response {
        let Self {
            mut writer,
            named,
            ticket: Ticket { mut updates, held_scores, usage, .. },
            keep_alive,
            store,
        } = self;
        let event = move |value: &Value, text: String| {
            let name = value["type"].as_str().filter(|_| named);
            Ok::<_, Infallible>(name.into_iter().fold(Event::default(), Event::event).data(text))
        };
        let events = async_stream::stream! {
            let mut early = timeout(FIRST_EVENT, updates.recv()).await.ok();
            let mut values = writer.start(match &early {
                Some(Some(Update::Progress { usage, .. })) => usage,
                _ => &usage,
            });
            let (mut due, mut is_over) = (Instant::now() + keep_alive, false);
            loop {
                for value in values {
                    yield event(&value, writer.print(&value));
                    due = Instant::now() + keep_alive;
                }
                if is_over {
                    break;
                }
                let next = if let Some(early) = early.take() { Ok(early) } else { timeout_at(due, updates.recv()).await };
                values = match next.map(|update| update.unwrap_or(Update::Failed(Error::stopping()))) {
                    Ok(update) => {
                        is_over = matches!(update, Update::Failed(_) | Update::Ended { is_last: true, .. });
                        if is_over {
                            flush(store.clone()).await;
                        }
                        // The last event of a Responses stream repeats them all.
                        if !named {
                            held_scores.release(&update);
                        }
                        writer.write(update)
                    }
                    Err(_) => writer.idle(),
                };
            }
            if !named {
                yield Ok(Event::default().data("[DONE]"));
            }
        };
        // The header is for nginx, which would hold events back.
        ([("x-accel-buffering", "no")], Sse::new(events)).into_response()
    }

    /// A call is written only once it is known to be whole.
    pub async fn whole(self) -> Result<Response> {
        let Self { mut writer, mut ticket, store, .. } = self;
        let mut calls = Vec::from_iter((0..ticket.choices).map(|_| Vec::new()));
        writer.start(&ticket.usage);
        loop {
            match ticket.updates.recv().await.ok_or_else(Error::stopping)? {
                Update::Failed(error) => return Err(error),
                part @ Update::Piece { choice, piece: Piece::Call(_) | Piece::Arguments(_), .. } => {
                    calls[choice].push(part)
                }
                end @ Update::Piece { choice, piece: Piece::CallEnd, .. } => {
                    calls[choice].drain(..).chain([end]).for_each(|part| drop(writer.write(part)))
                }
                last @ Update::Ended { is_last: true, .. } => {
                    writer.write(last);
                    flush(store).await;
                    return Ok(([(header::CONTENT_TYPE, "application/json")], writer.whole()).into_response());
                }
                update => drop(writer.write(update)),
            }
        }
    }
}

async fn flush(store: Option<Arc<dyn Store>>) {
    if let Some(store) = store {
        let _ = tokio::task::spawn_blocking(move || store.flush(FLUSH_TIME)).await;
    }
}

/// As Chat and Completions report it.
fn usage_json(usage: &Usage) -> Value {
    json!({
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.answer_tokens,
        "total_tokens": usage.prompt_tokens + usage.answer_tokens,
        "prompt_tokens_details": { "cached_tokens": usage.cached_tokens },
        "completion_tokens_details": {
            "reasoning_tokens": usage.reasoning_tokens,
            "accepted_prediction_tokens": usage.accepted_tokens,
            "rejected_prediction_tokens": usage.drafted_tokens - usage.accepted_tokens,
        },
    })
}

/// The last chunk of a stream of Chat or Completions, and after it one for the usage if that is wanted.
fn closing(chunk: Value, usage: &Usage, wants_usage: bool) -> Vec<Value> {
    let mut counted = chunk.clone();
    (counted["choices"], counted["usage"]) = (json!([]), usage_json(usage));
    [chunk].into_iter().chain(wants_usage.then_some(counted)).collect()
}

/// A token as text. Bytes that are no character are written as escapes, so that different tokens stay different.
fn spelling(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
