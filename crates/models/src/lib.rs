//! The model families: for each a config, tables of tensor names, and blocks that build a graph.
//!
//! Start at [`Model`]. Invariant: no device. Every dimension comes from the file and is checked here, as is every
//! id that a kernel will use as an index.

mod bind;
mod convert;
mod deepseek2;
mod deepseek4;
mod dialect;
mod engram;
mod feed_forward;
mod identity;
mod inventory;
mod keys;
mod llama;
mod residual;
mod rope;
mod sampling;
mod spec;
pub mod synth;
mod vision;
mod weights;
mod yarn;

use std::sync::Arc;

use minke_formats::{Checkpoint, Container, ModelFile, Result};
use minke_graph::ops::{ArgMax, Gather};
use minke_graph::{Bucket, Builder, Graph, Resources, Results, Value};

pub use convert::Conversion;
pub use deepseek4::drafter::{DSpark, Drafter, FEATURES, MAX_GUESSES, Mtp, Pass};
pub use deepseek4::origin::Revision;
pub use engram::Recent;
pub use inventory::{Inventory, Share};
pub use sampling::Sampling;
pub use spec::Role;
pub use vision::Tower;

use crate::deepseek4::config::Generation;

/// The name of the graph's result that holds the wanted rows' logits. Any others are taps.
pub const LOGITS: &str = "logits";
/// The names of a greedy graph's only results: those of [`ArgMax`] over the logits.
pub const LIKELIEST: [&str; 2] = ["likeliest.ids", "likeliest.logits"];

/// A family of models that share their maths and prompt format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Family {
    /// DeepSeek-V4.
    DeepSeekV4,
    /// DeepSeek-V4.1.
    DeepSeekV41,
    /// DeepSeek-V2-Lite and Coder-V2-Lite.
    DeepSeekV2,
    /// Llama and its small relatives.
    Llama,
}

impl Family {
    /// As users know it.
    pub fn name(self) -> &'static str {
        match self {
            Self::DeepSeekV4 => "DeepSeek-V4",
            Self::DeepSeekV41 => "DeepSeek-V4.1",
            Self::DeepSeekV2 => "DeepSeek-V2",
            Self::Llama => "Llama",
        }
    }
}

/// What callers need to know of a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelInfo {
    /// Its family.
    pub family: Family,
    /// For DeepSeek-V4, its release and what shows that, if anything does.
    pub revision: Option<(Revision, &'static str)>,
    /// Transformer layers.
    pub layers: usize,
    /// Routed experts that a token uses in a layer, and how many there are.
    pub experts: Option<(usize, usize)>,
    /// Token ids are below this.
    pub vocabulary: usize,
    /// Values in an embedding.
    pub hidden: usize,
    /// The positions that its files declare.
    pub max_context: usize,
    /// Those that its makers vouch for, which may be fewer.
    pub documented_context: usize,
    /// If its last layers keep only windows: the positions that those must have run on for logits or a state to be right.
    /// Earlier ones may take [shallow](Bucket::shallow) steps.
    pub reach: Option<usize>,
    /// Whether it has been trained on a vision tower's embeddings.
    pub routes_images: bool,
    /// The checkpoint's own settings.
    pub sampling: Sampling,
    /// Tokens that end an answer.
    pub stop_tokens: Vec<u32>,
}

/// The forward pass of one family.
trait Forward: Send + Sync {
    /// Gives what the head starts from, for every row.
    fn trunk(&self, g: &mut Builder, drafter: Option<&Drafter>) -> Value;

    /// From some rows of that to their logits.
    fn head(&self, g: &mut Builder, x: Value) -> Value;

    /// Loads a drafter for it, and adds that to its resources.
    fn drafter(&self, checkpoint: &Checkpoint, _: &mut Resources) -> Result<(Drafter, Inventory)> {
        let what = "no drafter for this model, since only DeepSeek-V4 and V4.1 have any";
        Err(checkpoint.unsupported(what, "pass --draft lookup"))
    }
}

/// A checked model, ready to build graphs.
#[derive(Clone)]
pub struct Model {
    info: ModelInfo,
    inventory: Inventory,
    header: blake3::Hash,
    files: Vec<Arc<ModelFile>>,
    blocks: Arc<dyn Forward>,
    lookup: Option<Arc<engram::Lookup>>,
    tower: Option<Arc<Tower>>,
    drafter: Option<Arc<Drafter>>,
}

impl Model {
    fn new(
        checkpoint: &Checkpoint,
        info: ModelInfo,
        inventory: Inventory,
        blocks: impl Forward + 'static,
    ) -> Self {
        let header = identity::of_header(checkpoint.config());
        let files = checkpoint.weight_files().to_vec();
        Self {
            info,
            inventory,
            header,
            files,
            blocks: Arc::new(blocks),
            lookup: None,
            tower: None,
            drafter: None,
        }
    }

    /// Checks a checkpoint's config and tensors, and declares them as resources. No large matrix is read.
    pub fn load(checkpoint: &Checkpoint) -> Result<(Self, Resources)> {
        let (config, gguf) = (checkpoint.config(), checkpoint.container() == Container::Gguf);
        let key = if gguf { "general.architecture" } else { "model_type" };
        deepseek4::origin::refuse_relatives(checkpoint)?;
        match config.get(key)? {
            "deepseek4" | "deepseek_v4" | "deepseek_ref" => deepseek4::load(checkpoint, Generation::V4),
            "deepseek41" | "deepseek_v41" | "deepseek_v41_text" => {
                deepseek4::load(checkpoint, Generation::V41)
            }
            "deepseek2" | "deepseek_v2" => deepseek2::load(checkpoint),
            "clip" => Err(checkpoint
                .unsupported("only a vision tower", "pass the model with -m, and this with --mmproj")),
            "llama" => llama::load(checkpoint),
            other => Err(checkpoint.unsupported(
                format!("the architecture {other:?}"),
                "use a DeepSeek-V4, V4.1, V2-Lite or Llama model",
            )),
        }
    }

    /// Lets a model that [can see](ModelInfo::routes_images) take images, by the tower in its own checkpoint or in another.
    pub fn add_tower(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        assert!(self.info.routes_images);
        let (tower, others) = Tower::load(checkpoint, self.info.hidden)?;
        self.inventory.note_use(checkpoint, &others);
        self.tower = Some(tower.into());
        self.add_files(checkpoint);
        Ok(())
    }

    /// Its vision tower, if one has been added.
    pub fn tower(&self) -> Option<&Arc<Tower>> {
        self.tower.as_ref()
    }

    /// The same with the drafter that its own checkpoint or another has, and the resources of both.
    pub fn with_drafter(&self, checkpoint: &Checkpoint, resources: &Resources) -> Result<(Self, Resources)> {
        assert!(self.drafter.is_none());
        let mut resources = resources.clone();
        let (drafter, own) = self.blocks.drafter(checkpoint, &mut resources)?;
        let mut model = Self { drafter: Some(drafter.into()), ..self.clone() };
        // A draft starts one position before the logits that it goes with.
        model.info.reach = self.info.reach.map(|reach| reach + 1);
        model.add_files(checkpoint);
        model.inventory.note_use(checkpoint, &own.unused);
        model.inventory.drafter_bytes = own.roles.values().map(Share::bytes).sum();
        Ok((model, resources))
    }

    /// Its drafter, if it has been given one.
    pub fn drafter(&self) -> Option<&Drafter> {
        self.drafter.as_deref()
    }

    /// The files that its weights are in, with those of its drafter and its vision tower.
    pub fn files(&self) -> &[Arc<ModelFile>] {
        &self.files
    }

    fn add_files(&mut self, checkpoint: &Checkpoint) {
        for file in checkpoint.weight_files() {
            if !self.files.iter().any(|known| Arc::ptr_eq(known, file)) {
                self.files.push(file.clone());
            }
        }
    }

    /// Whether its steps read rows of Engram tables from its files.
    pub fn reads_tables(&self) -> bool {
        self.lookup.is_some()
    }

    /// Makes a further token end an answer.
    pub fn add_stop_token(&mut self, token: u32) {
        if (token as usize) < self.info.vocabulary && !self.info.stop_tokens.contains(&token) {
            self.info.stop_tokens.push(token);
        }
    }

    /// What its files hold.
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Its sizes and defaults.
    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// What one of its graphs takes from the host, for these rows.
    pub fn inputs(&self, graph: &Graph, rows: impl Iterator<Item = Recent>) -> Result<Results> {
        let mut inputs = Results::default();
        if let Some(lookup) = &self.lookup {
            inputs.insert(graph.inputs[0], lookup.read(&Vec::from_iter(rows))?);
        }
        Ok(inputs)
    }

    /// Starts to bring in from disk what [`inputs`](Self::inputs) will read for these rows.
    pub fn read_ahead(&self, rows: impl Iterator<Item = Recent>) {
        if let Some(lookup) = &self.lookup {
            lookup.read_ahead(rows.collect());
        }
    }

    /// The forward pass for one bucket of steps.
    pub fn graph(&self, bucket: Bucket, resources: &Resources) -> Graph {
        let mut g = Builder::new(bucket);
        let x = self.blocks.trunk(&mut g, self.drafter());
        if bucket.wanted_rows > 0 {
            g.scope("head");
            let [x] = g.add(Gather { x });
            let x = self.blocks.head(&mut g, x);
            if bucket.greedy {
                let found: [_; 2] = g.add(ArgMax { x });
                LIKELIEST.into_iter().zip(found).for_each(|(name, value)| g.result(name, value));
            } else {
                g.result(LOGITS, x);
            }
        }
        g.finish(resources)
    }
}
