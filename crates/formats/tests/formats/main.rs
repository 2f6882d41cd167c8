//! Weight formats and model files, against what other libraries wrote.

mod formats;
mod v41;
