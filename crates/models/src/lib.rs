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
mod family;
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

use minke_formats::{Checkpoint, Error, ModelFile, Result};
use minke_graph::ops::{ArgMax, Gather};
use minke_graph::{Bucket, Builder, Graph, Resources, Results, Value};

pub use convert::Conversion;
pub use deepseek4::drafter::{DSpark, Drafter, FEATURES, MAX_DRAFT_TOKENS, Mtp, Pass};
pub use deepseek4::origin::Revision;
pub use engram::Ngram;
pub use family::{Family, PromptFormat};
pub use inventory::{Inventory, Share};
pub use sampling::Sampling;
pub use spec::Role;
pub use vision::VisionEncoder;

/// The name of the graph's result that holds the wanted rows' logits. Any others are taps.
pub const LOGITS: &str = "logits";
/// The names of a greedy graph's only results: those of [`ArgMax`] over the logits.
pub const ARGMAX: [&str; 2] = ["likeliest.ids", "likeliest.logits"];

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
    /// Earlier ones may take [shallow](Bucket::early_exit) steps.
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
        Err(Error::NoDrafter { file: checkpoint.name().to_owned() })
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
    vision_encoder: Option<Arc<VisionEncoder>>,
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
            vision_encoder: None,
            drafter: None,
        }
    }

    /// Checks a checkpoint's config and tensors, and declares them as resources. No large matrix is read.
    pub fn load(checkpoint: &Checkpoint) -> Result<(Self, Resources)> {
        Family::of(checkpoint)?.load(checkpoint)
    }

    /// Lets a model that [can see](ModelInfo::routes_images) take images, by the tower in its own checkpoint or in another.
    pub fn add_vision_encoder(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        assert!(self.info.routes_images);
        let (vision_encoder, others) = VisionEncoder::load(checkpoint, self.info.hidden)?;
        self.inventory.note_use(checkpoint, &others);
        self.vision_encoder = Some(vision_encoder.into());
        self.add_files(checkpoint);
        Ok(())
    }

    /// Its vision tower, if one has been added.
    pub fn vision_encoder(&self) -> Option<&Arc<VisionEncoder>> {
        self.vision_encoder.as_ref()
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
    pub fn inputs(&self, graph: &Graph, rows: impl Iterator<Item = Ngram>) -> Result<Results> {
        let mut inputs = Results::default();
        if let Some(lookup) = &self.lookup {
            inputs.insert(graph.inputs[0], lookup.read(&Vec::from_iter(rows))?);
        }
        Ok(inputs)
    }

    /// Starts to bring in from disk what [`inputs`](Self::inputs) will read for these rows.
    pub fn read_ahead(&self, rows: impl Iterator<Item = Ngram>) {
        if let Some(lookup) = &self.lookup {
            lookup.read_ahead(rows.collect());
        }
    }

    /// The forward pass for one bucket of steps.
    pub fn graph(&self, bucket: Bucket, resources: &Resources) -> Graph {
        let mut g = Builder::new(bucket);
        let x = self.blocks.trunk(&mut g, self.drafter());
        if bucket.output_rows > 0 {
            g.scope("head");
            let [x] = g.add(Gather { x });
            let x = self.blocks.head(&mut g, x);
            if bucket.greedy {
                let found: [_; 2] = g.add(ArgMax { x });
                ARGMAX.into_iter().zip(found).for_each(|(name, value)| g.result(name, value));
            } else {
                g.result(LOGITS, x);
            }
        }
        g.finish(resources)
    }
}
