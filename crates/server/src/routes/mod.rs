//! Every route, and the way of a request through the server.

mod about;
mod page;
mod text;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router, middleware};
use futures_util::StreamExt;
use minke_engine::CacheSalt;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

pub(crate) use self::about::short;
use crate::error::{Error, Maker, Result};
use crate::job::{HeldScores, Update};
use crate::prepare::{self, Ticket};
use crate::read::{self, Reader};
use crate::reply::{Form, Reply};
use crate::{Shared, guard, limits};
use minke_runtime::Usage;

pub(crate) fn router(shared: Arc<Shared>) -> Router {
    let answering: [(_, Reader); 4] = [
        ("/v1/chat/completions", read::chat::read),
        ("/v1/completions", read::completions::read),
        ("/v1/responses", read::responses::read),
        ("/v1/messages", read::messages::read),
    ];
    let router = answering.into_iter().fold(page::router(), |router, (path, reader)| {
        router.route(
            path,
            post(move |State(shared), request| async move {
                answer(shared, request, path, reader)
                    .await
                    .unwrap_or_else(|error| error.response(Maker::of(path)))
            }),
        )
    });
    let refuse = |status, advice: &'static str| {
        move |uri: Uri| async move { Error::new(status, advice).response(Maker::of(uri.path())) }
    };
    router
        .route("/v1/responses/input_tokens", computed(text::count_responses))
        .route("/v1/messages/count_tokens", computed(text::count_messages))
        .route("/apply-template", computed(text::apply_template))
        .route("/tokenize", computed(text::tokenize))
        .route("/detokenize", computed(text::detokenize))
        .route("/v1/models", get(about::models))
        .route("/v1/models/{*name}", get(about::model))
        .route("/health", get(about::health))
        .route("/props", get(about::props))
        .route("/metrics", get(about::metrics))
        .fallback(refuse(
            StatusCode::NOT_FOUND,
            "there is no such route; use /v1/chat/completions, /v1/responses or /v1/messages",
        ))
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "the route has no such method; use one in `Allow`",
        ))
        .layer(middleware::from_fn_with_state(shared.clone(), guard::guard))
        .with_state(shared)
}

/// Whether a path needs no key.
pub(crate) fn is_public(path: &str) -> bool {
    path == "/health" || page::has(path)
}

async fn answer(
    shared: Arc<Shared>,
    request: Request,
    route: &'static str,
    reader: Reader,
) -> Result<Response> {
    let arrival = Instant::now();
    let (reply, stream) = with_body(shared, request, move |body, shared, key, permit| {
        if shared.places.available_permits() == 0 {
            return Err(prepare::busy(shared));
        }
        let ask = read::request(body, reader, shared, key)?;
        let ticket = match prepare::submit(&ask, route, arrival, permit, shared) {
            // Codex knows an overflow only as an event.
            Err(error)
                if error.overflow.is_some() && ask.stream && matches!(ask.form, Form::Responses(_)) =>
            {
                failed(error)
            }
            submitted => submitted?,
        };
        Ok((Reply::new(ask.form, ask.sampled.generation, ask.stream, ticket, shared), ask.stream))
    })
    .await?;
    if stream { Ok(reply.stream()) } else { reply.whole().await }
}

fn failed(error: Error) -> Ticket {
    let (sender, updates) = mpsc::unbounded_channel();
    let _ = sender.send(Update::Failed(error));
    Ticket {
        updates,
        held_scores: HeldScores::default(),
        usage: Usage::default(),
        choices: 1,
        opens_reasoning: false,
    }
}

/// A route that needs no engine.
fn computed(work: fn(&[u8], &Shared, CacheSalt) -> Result<Value>) -> MethodRouter<Arc<Shared>> {
    post(move |State(shared), request: Request| async move {
        let maker = Maker::of(request.uri().path());
        with_body(shared, request, move |body, shared, key, _permit| work(body, shared, key))
            .await
            .map_or_else(|error| error.response(maker), |value| Json(value).into_response())
    })
}

/// Reads a body, and works on it away from the threads that serve the sockets. `work` also gets the salt of the API key, and
/// the permit that bounds how many requests are parsed at once.
async fn with_body<T: Send + 'static>(
    shared: Arc<Shared>,
    request: Request,
    work: impl FnOnce(&[u8], &Arc<Shared>, CacheSalt, OwnedSemaphorePermit) -> Result<T> + Send + 'static,
) -> Result<T> {
    if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Error::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the body is compressed; send it as it is",
        ));
    }
    let key = *request.extensions().get::<CacheSalt>().expect("the guard has checked it");
    let late = |_| {
        let message =
            format!("the body took more than {} s to arrive; send it again", limits::BODY_TIME.as_secs());
        Error::new(StatusCode::REQUEST_TIMEOUT, message)
    };
    let body =
        tokio::time::timeout(limits::BODY_TIME, collect(request.into_body(), shared.config.idle_timeout))
            .await
            .map_err(late)??;
    let permit = shared.readers.clone().acquire_owned().await.expect("it is never closed");
    tokio::task::spawn_blocking(move || work(&body, &shared, key, permit)).await.map_err(|_| Error::bug())?
}

/// Most clients read no reply until they have sent all, so a body that is somewhat too large is read to its end.
async fn collect(body: Body, idle_timeout: Duration) -> Result<Bytes> {
    let stalled = |_| Error::new(StatusCode::REQUEST_TIMEOUT, "the body has stopped coming; send it again");
    let stated = axum::body::HttpBody::size_hint(&body).lower() as usize;
    let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
    while stated.max(size) <= 4 * limits::BODY_BYTES
        && let Some(chunk) = tokio::time::timeout(idle_timeout, chunks.next()).await.map_err(stalled)?
    {
        let chunk = chunk.map_err(|_| Error::bad("the body was cut off; send it again"))?;
        size += chunk.len();
        if stated.max(size) <= limits::BODY_BYTES {
            bytes.extend_from_slice(&chunk);
        }
    }
    if stated.max(size) > limits::BODY_BYTES {
        let message = format!("the body has more than {} bytes; send less", limits::BODY_BYTES);
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(bytes.into())
}
