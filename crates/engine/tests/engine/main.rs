//! The engine on whole models, on the CPU backend.

mod batching;
mod changed_files;
mod depth;
mod drafters;
mod drafting;
mod embeddings;
mod faults;
mod integers;
mod large;
mod prefixes;
mod traffic;
mod v41;
mod vision;
