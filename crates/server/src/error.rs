//! Errors, in the shape that each API's clients know.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use minke_engine::Parameter;
use minke_runtime::{Cause, ErrorKind};
use serde_json::{Value, json};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose JSON shape an error body has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorFormat {
    OpenAi,
    Anthropic,
}

impl ErrorFormat {
    pub fn for_path(path: &str) -> Self {
        if path.starts_with("/v1/messages") { Self::Anthropic } else { Self::OpenAi }
    }
}

/// An error response. The message names the cause and, after a semicolon, the way out.
#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub status: StatusCode,
    pub message: String,
    /// The request field that caused the error: OpenAI's `param`.
    field: Option<String>,
    /// For a prompt that is too long: its tokens, and the context length.
    pub overflow: Option<(usize, usize)>,
}

impl Error {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), field: None, overflow: None }
    }

    pub fn bad(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// A 400 about one field. The message is the field's name followed by `complaint`.
    pub fn field(field: impl Into<String>, complaint: impl AsRef<str>) -> Self {
        let field = field.into();
        Self { field: Some(field.clone()), ..Self::bad(format!("`{field}` {}", complaint.as_ref())) }
    }

    /// A prompt that does not fit the context. Agents look for this wording of OpenAI's, and then compact the conversation.
    pub fn overflow(tokens: usize, context: usize) -> Self {
        let message = format!(
            "This model's maximum context length is {context} tokens. However, your prompt has {tokens} tokens, and the \
             answer needs one; shorten it, or start the server with a larger --ctx-size"
        );
        Self { overflow: Some((tokens, context)), ..Self::bad(message) }
    }

    pub fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping; try again when it is back")
    }

    pub fn bug() -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "minke has a bug; report it, with this request")
    }

    pub fn too_many_logprobs() -> Self {
        Self::bad(format!(
            "the reply would hold more than {} logprobs; ask for fewer, or stream Chat Completions or Completions",
            crate::limits::LOGPROBS
        ))
    }

    /// Chooses the status for an error of the runtime. `message` is that error's text, with advice for the operator.
    pub fn from_runtime(error: &minke_runtime::Error, message: String) -> Self {
        match (error.details(), error.kind()) {
            (Cause::Input { .. }, ErrorKind::PromptTooLong { tokens, context, .. }) => {
                Self { message, overflow: Some((tokens, context)), ..Self::field("input", "") }
            }
            (Cause::Input { .. }, _) => Self { message, ..Self::field("input", "") },
            (_, ErrorKind::PromptTooLong { tokens, context, .. }) => Self::overflow(tokens, context),
            (Cause::InvalidField { field, complaint }, _) => Self::field(*field, complaint),
            (Cause::NoThread(_), _) => Self::new(StatusCode::TOO_MANY_REQUESTS, message),
            (Cause::Engine(cause), ErrorKind::InvalidRequest) => match **cause {
                minke_engine::Error::OutOfRange { parameter, found, min, max } => {
                    let field =
                        if parameter == Parameter::Logprobs { "top_logprobs" } else { parameter.name() };
                    let subject = parameter.subject(&format!("`{field}`"));
                    let message = format!("{subject} is {}; set it from {min} to {max}", found as f32);
                    Self { message, ..Self::field(field, "") }
                }
                _ => Self::bad(message),
            },
            (Cause::Engine(_), _) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, message),
            _ => Self::bad(message),
        }
    }

    /// Renames the field in the error to the alias that the request used. `spellings` has pairs of a name and its alias.
    pub fn respelled(self, spellings: &[(&str, &str)]) -> Self {
        let Some((name, spelling)) = spellings.iter().find(|(name, _)| self.field.as_deref() == Some(name))
        else {
            return self;
        };
        let message = self.message.replacen(&format!("`{name}`"), &format!("`{spelling}`"), 1);
        Self { message, field: Some((*spelling).to_owned()), ..self }
    }

    pub fn code(&self) -> &'static str {
        match self.status.as_u16() {
            _ if self.overflow.is_some() => "context_length_exceeded",
            401 => "invalid_api_key",
            429 => "rate_limit_exceeded",
            500.. => "server_error",
            _ => "invalid_request",
        }
    }

    pub fn body(&self, shape: ErrorFormat) -> Value {
        let kind = match (self.status.as_u16(), shape) {
            (401, _) => "authentication_error",
            (403, _) => "permission_error",
            (404, _) => "not_found_error",
            (413, ErrorFormat::Anthropic) => "request_too_large",
            (429, _) => "rate_limit_error",
            (500.., ErrorFormat::Anthropic) => "api_error",
            (500.., ErrorFormat::OpenAi) => "server_error",
            _ => "invalid_request_error",
        };
        let message = match (self.overflow, shape) {
            (Some((tokens, context)), ErrorFormat::Anthropic) => {
                format!("prompt is too long: {tokens} tokens > {} maximum", context.min(tokens - 1))
            }
            _ => self.message.clone(),
        };
        match shape {
            ErrorFormat::OpenAi => {
                json!({ "error": { "message": message, "type": kind, "param": self.field, "code": self.code() } })
            }
            ErrorFormat::Anthropic => {
                json!({ "type": "error", "error": { "type": kind, "message": message } })
            }
        }
    }

    /// The HTTP response. It carries the error as an extension, for the middleware to log.
    pub fn response(self, shape: ErrorFormat) -> Response {
        let advice = match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        let mut response = (self.status, advice, Json(self.body(shape))).into_response();
        response.extensions_mut().insert(self);
        response
    }
}

impl From<minke_tokenizer::Error> for Error {
    fn from(error: minke_tokenizer::Error) -> Self {
        Self::bad(error.to_string())
    }
}
