//! The model families: for each a config, tables of tensor names, and blocks that build a graph.
//!
//! Start at [`Model`]. Invariant: no device. Every dimension comes from the file and is checked here, as is every
//! id that a kernel will use as an index.

mod deepseek4;
mod keys;
mod llama;
mod sampling;
pub mod synth;
mod weights;

use minke_formats::{Checkpoint, Container, Result};
use minke_graph::{Bucket, Builder, Graph, Resources};

pub use sampling::Sampling;

/// The name of the graph's result that holds the wanted rows' logits. Any others are taps.
pub const LOGITS: &str = "logits";

/// A family of models that share their maths and prompt format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Family {
    /// DeepSeek-V4.
    DeepSeekV4,
    /// Llama and its small relatives.
    Llama,
}

/// What callers need to know of a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelInfo {
    /// Its family.
    pub family: Family,
    /// Transformer layers.
    pub layers: usize,
    /// Token ids are below this.
    pub vocabulary: usize,
    /// Values in an embedding.
    pub hidden: usize,
    /// The positions that it was trained for.
    pub max_context: usize,
    /// The checkpoint's own settings.
    pub sampling: Sampling,
    /// Tokens that end an answer.
    pub stop_tokens: Vec<u32>,
}

/// The forward pass of one family.
trait Forward: Send + Sync {
    fn forward(&self, g: &mut Builder);
}

/// A checked model, ready to build graphs.
pub struct Model {
    info: ModelInfo,
    blocks: Box<dyn Forward>,
}

impl Model {
    /// Checks a checkpoint's config and tensors, and declares them as resources. No matrix is read.
    pub fn load(checkpoint: &Checkpoint) -> Result<(Self, Resources)> {
        let (config, gguf) = (checkpoint.config(), checkpoint.container() == Container::Gguf);
        let key = if gguf { "general.architecture" } else { "model_type" };
        match config.get(key)? {
            "deepseek4" | "deepseek_v4" => deepseek4::load(checkpoint),
            "llama" => llama::load(checkpoint),
            _ => Err(minke_formats::Error::Unsupported {
                file: checkpoint.name().to_owned(),
                what: format!("the architecture {:?}", config.get::<&str>(key)?),
                advice: "use a DeepSeek-V4 or Llama model",
            }),
        }
    }

    /// Its sizes and defaults.
    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// The forward pass for one bucket of steps.
    pub fn graph(&self, bucket: Bucket, resources: &Resources) -> Graph {
        let mut builder = Builder::new(bucket);
        self.blocks.forward(&mut builder);
        builder.finish(resources)
    }
}
