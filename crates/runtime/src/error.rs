use std::fmt;
use std::sync::Arc;

use crate::SettingNames;

/// A result whose error is minke's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something cannot be done. The message is one line, and names the cause and the way out. A program can match on its
/// [`kind`](Self::kind).
#[derive(Clone, Debug)]
pub struct Error(Arc<Cause>);

/// The kinds of [`Error`] that a program may want to handle differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A model's file is missing, damaged or unsupported, or has changed while it was in use.
    ModelFile,
    /// The options contradict each other or the model.
    InvalidOptions,
    /// The model does not fit the device's memory with these options.
    #[non_exhaustive]
    DoesNotFit {
        /// The smallest budget in bytes that it would fit.
        needed: u64,
        /// The bytes that it may take.
        budget: u64,
    },
    /// A device is missing or has failed. A lost one is reopened for the next request.
    Device,
    /// The context does not hold the prompt.
    #[non_exhaustive]
    PromptTooLong {
        /// Tokens in the prompt.
        tokens: usize,
        /// The most tokens that the context holds.
        context: usize,
    },
    /// A request's messages, images, tools, schemas or sampling settings cannot be used, or the model is not of the kind that it needs.
    InvalidRequest,
}

/// What exactly went wrong.
#[derive(Debug)]
#[allow(missing_docs, reason = "their messages say it")]
pub enum Cause {
    Engine(Arc<minke_engine::Error>),
    Chat(minke_chat::Error),
    Image(minke_image::Error),
    #[cfg(feature = "native")]
    Setup(crate::setup::SetupError),
    /// The text was not tokenized to its end.
    PromptFarTooLong {
        estimate: usize,
        context: usize,
        max_context: usize,
    },
    /// `complaint` goes on from the field's name, which the library and the APIs have in common.
    InvalidField {
        field: &'static str,
        complaint: String,
    },
    NoVisionEncoder,
    TextOnlyModel,
    NoThread(std::io::Error),
    /// The model's files declare no pooling, so it makes no embeddings.
    NoPooling,
    /// The model's files declare a pooling that is damaged or unsupported.
    UnusablePooling(Arc<minke_formats::Error>),
    /// One of the inputs to embed is at fault. `index` counts from 0.
    Input {
        index: usize,
        error: Error,
    },
}

impl Error {
    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        match &*self.0 {
            Cause::Engine(error) => engine_kind(error),
            Cause::Chat(minke_chat::Error::File(_) | minke_chat::Error::NoTemplate(_)) => {
                ErrorKind::ModelFile
            }
            Cause::Chat(minke_chat::Error::Tokenizer(error))
                if !matches!(error, minke_tokenizer::Error::Encode(_)) =>
            {
                ErrorKind::ModelFile
            }
            #[cfg(feature = "native")]
            Cause::Setup(error) => error.kind(),
            &Cause::PromptFarTooLong { estimate, context, .. } => {
                ErrorKind::PromptTooLong { tokens: estimate, context }
            }
            Cause::NoThread(_) => ErrorKind::Device,
            Cause::UnusablePooling(_) => ErrorKind::ModelFile,
            Cause::Input { error, .. } => error.kind(),
            Cause::Chat(_)
            | Cause::Image(_)
            | Cause::InvalidField { .. }
            | Cause::NoPooling
            | Cause::NoVisionEncoder
            | Cause::TextOnlyModel => ErrorKind::InvalidRequest,
        }
    }

    #[doc(hidden)]
    pub fn details(&self) -> &Cause {
        &self.0
    }
}

fn engine_kind(error: &minke_engine::Error) -> ErrorKind {
    use minke_engine::{Error::*, Parameter};
    match error {
        File(_) | Device(minke_graph::Error::Storage(_)) => ErrorKind::ModelFile,
        Device(_) | NotFinite | HiddenStateNotFinite => ErrorKind::Device,
        &PromptTooLong { tokens, context, .. } => ErrorKind::PromptTooLong { tokens, context },
        OutOfRange { parameter: Parameter::Context | Parameter::Chunk | Parameter::Parallel, .. }
        | ExpertCacheTooSmall { .. }
        | CannotPack => ErrorKind::InvalidOptions,
        EmptyPrompt
        | UnknownToken { .. }
        | BadEmbedding { .. }
        | NoVisionEncoder
        | NoLmHead
        | OutOfRange { .. }
        | LogitsProcessor(_) => ErrorKind::InvalidRequest,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::explain(self, &SettingNames::LIBRARY))
    }
}

impl std::error::Error for Error {}

macro_rules! errors_from {
    ($($source:ty => $wrap:expr,)*) => {$(
        #[doc(hidden)]
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self(Arc::new($wrap(error)))
            }
        }
    )*};
}

fn from_engine(error: impl Into<minke_engine::Error>) -> Cause {
    Cause::Engine(Arc::new(error.into()))
}

errors_from! {
    Cause => std::convert::identity,
    Arc<minke_engine::Error> => Cause::Engine,
    minke_engine::Error => from_engine,
    minke_formats::Error => from_engine,
    minke_graph::Error => from_engine,
    minke_chat::Error => Cause::Chat,
    minke_tokenizer::Error => |error| Cause::Chat(minke_chat::Error::Tokenizer(error)),
    minke_image::Error => Cause::Image,
}

#[cfg(feature = "native")]
errors_from! {
    crate::setup::SetupError => Cause::Setup,
}
