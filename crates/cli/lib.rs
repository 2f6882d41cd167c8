//! Runs DeepSeek-V4 models locally, on WGSL kernels or on the CPU.
//!
//! Open a [`Model`], load it into a [`Session`], and iterate over an [`Answer`]:
//!
//! ```no_run
//! use minke::{Message, Model, Options, Piece, Reasoning};
//!
//! let model = Model::open("model.gguf")?;
//! let mut session = model.load(&Options::default())?;
//! let prompt = session.prompt(&[Message::user("Why is the sea salty?")], Reasoning::Off)?;
//! for piece in session.answer(prompt, session.generation())? {
//!     if let Piece::Text(text) = piece? {
//!         print!("{text}");
//!     }
//! }
//! # Ok::<(), minke::Error>(())
//! ```
//!
//! [`Answer::text`] waits for all of it. To stop early, drop the answer, or hand its [`Canceller`] to another thread; what is
//! computed stays in the session's cache. Every call blocks. A session computes one answer at a time, and can move to another thread.
//!
//! The examples `generate`, `stream` and `cancel` are whole programs.
//!
//! This crate is the stable interface. The `minke-*` crates under it are its parts, and change with it. So does what
//! these pages hide, and any trait of `clap` or `serde` that a type here has.

#![cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command line prints the plan"))]

mod answer;
mod budget;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod drafter;
mod host;
mod message;
mod model;
mod opening;
mod options;
mod placed;
mod session;
mod setup;
mod sight;

pub use answer::{Answer, Canceller, Usage};
pub use message::{Image, Message, Piece};
pub use minke_chat::Reasoning;
pub use minke_engine::{Dry, Finish, Generation, Logprobs, Penalties, Reuse, Xtc};
pub use minke_graph::CacheType;
pub use minke_models::Sampling;
pub use model::{Model, Prompt};
pub use options::{Backend, Draft, Experts, Kernels, Options, Precision};
pub use session::Session;

/// A result whose error is minke's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something cannot be done. The message is one line, and names the cause and the way out.
/// A flag in it stands for that field of [`Options`] or [`Generation`].
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<dyn std::error::Error + Send + Sync>);

macro_rules! error_from {
    ($($part:ident),*) => {$(
        #[doc(hidden)]
        impl From<$part::Error> for Error {
            fn from(error: $part::Error) -> Self {
                Self(Box::new(error))
            }
        }
    )*};
}

error_from!(minke_chat, minke_engine, minke_formats, minke_graph, minke_image, minke_tokenizer);
