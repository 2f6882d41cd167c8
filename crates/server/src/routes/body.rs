//! Receiving a request's body, within the limits on its size and time.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use futures_util::StreamExt;
use tower_http::timeout::{TimeoutBody, TimeoutError};

use crate::error::{Error, Result};
use crate::limits;

/// A body that is too large, but no larger than this, is still read to its end before the 413.
const DRAINED_BYTES: usize = 4 * limits::BODY_BYTES;

/// `idle_timeout` is the longest pause between two chunks of the body.
pub(super) async fn receive(request: Request, idle_timeout: Duration) -> Result<Vec<u8>> {
    if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Error::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the body is compressed; send it as it is",
        ));
    }
    // `TimeoutBody` hides the size hint, so it is applied here and not as a layer.
    let declared_bytes = request.body().size_hint().lower() as usize;
    let body = Body::new(TimeoutBody::new(idle_timeout, request.into_body()));
    // tower-http's `DeadlineBody` fails with the same error as `TimeoutBody`, and the two need different messages.
    tokio::time::timeout(limits::BODY_TIME, collect(body, declared_bytes)).await.map_err(|_| {
        let message =
            format!("the body took more than {} s to arrive; send it again", limits::BODY_TIME.as_secs());
        Error::new(StatusCode::REQUEST_TIMEOUT, message)
    })?
}

/// Enforces the size limit. tower-http's `RequestBodyLimitLayer` would answer at once and in plain text. Most clients read no
/// reply until they have sent the whole body, so they would see a reset connection instead of their API's JSON error.
async fn collect(body: Body, declared_bytes: usize) -> Result<Vec<u8>> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut received_bytes = 0;
    while declared_bytes.max(received_bytes) <= DRAINED_BYTES
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(read_error)?;
        received_bytes += chunk.len();
        if declared_bytes.max(received_bytes) <= limits::BODY_BYTES {
            bytes.extend_from_slice(&chunk);
        }
    }
    if declared_bytes.max(received_bytes) > limits::BODY_BYTES {
        let message = format!("the body has more than {} bytes; send less", limits::BODY_BYTES);
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(bytes)
}

fn read_error(error: axum::Error) -> Error {
    if error.into_inner().is::<TimeoutError>() {
        Error::new(StatusCode::REQUEST_TIMEOUT, "the body has stopped coming; send it again")
    } else {
        Error::bad("the body was cut off; send it again")
    }
}
