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
//! computed stays in the session's prefix cache. Every call blocks, and a session can move to another thread.
//!
//! [`Session::prompt_with`] adds tools or a response format, and [`Session::batch`] computes several answers at once.
//! [`Session::embed`] gives an embedding model's vectors. An [`Error`] has an [`ErrorKind`] to match on. The examples `generate`,
//! `stream`, `cancel`, `tools`, `batch` and `embed` are whole programs.
//!
//! This crate is the stable interface. The `minke-*` crates under it are its parts, and change with it. So does what
//! these pages hide, and any trait of `clap` or `serde` that a type here has.

pub use minke_chat::Reasoning;
pub use minke_engine::{Dry, Generation, Logprobs, Penalties, Reuse, Xtc};
pub use minke_graph::CacheType;
pub use minke_models::{Pooling, Sampling};
pub use minke_runtime::session::{
    Answer, Batch, Call, Canceller, Embeddings, Image, Message, Model, Piece, Prompt, PromptOptions, Reply,
    ResponseFormat, Session, Tool, ToolChoice, Update,
};
pub use minke_runtime::{
    Backend, Draft, EmbeddingInput, EmbeddingOptions, Error, ErrorKind, Experts, Finish, Kernels, Options,
    Precision, Result, Usage,
};
/// The crate whose `Value` holds a JSON schema.
pub use serde_json;
