//! Loading models from sound and damaged files, and the graphs that they build.

mod damaged;
mod model_files;
mod prefixes;
mod steps;
mod v2;
