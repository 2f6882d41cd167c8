//! The model families. Each has a config, tables of tensor names, and blocks that build the forward pass as a graph of
//! ops.
//!
//! Start at [`Model`]. Loading goes through four steps: `keys` reads the hyperparameters, `spec` lists the tensors that
//! they imply, `bind` finds those in the checkpoint under one `dialect` of names, and `weights` hands them to the
//! blocks.
//!
//! Invariant: no device. Every dimension comes from the file and is checked here, as is every id that a kernel will use
//! as an index.

mod bind;
mod convert;
mod decoder;
mod deepseek2;
mod deepseek4;
mod dialect;
mod engram;
mod family;
mod feed_forward;
mod identity;
mod inventory;
mod keys;
mod lm_head;
mod pooling;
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
use minke_graph::ops::{ArgMax, Gather, Shortlist};
use minke_graph::{Bucket, Builder, Graph, Readout, Resources, Results, Value};

pub use convert::Conversion;
pub use deepseek4::drafter::{DSpark, Drafter, FEATURES, MAX_DRAFT_TOKENS, Mtp, Pass};
pub use deepseek4::revision::Revision;
pub use engram::Ngram;
pub use family::{Family, PromptFormat};
pub use inventory::{Inventory, RoleBytes};
pub use pooling::{Pooler, Pooling};
pub use sampling::Sampling;
pub use spec::Role;
pub use vision::VisionEncoder;

/// The name of the graph result that holds the output rows' logits. Results that are not named here are taps:
/// intermediate values, for debugging.
pub const LOGITS: &str = "logits";
/// The name of the result that holds every row's hidden state after the final norm, if [`Bucket::hidden_states`] asks for it.
pub const HIDDEN_STATES: &str = "hidden_states";
/// The names of a greedy graph's only two results: the token ids and the logits that [`ArgMax`] finds.
pub const ARGMAX: [&str; 2] = ["argmax.ids", "argmax.logits"];
/// The names of the results of a [`Shortlist`], which take the place of the logits.
pub const SHORTLIST: [&str; 5] =
    ["shortlist.keys", "shortlist.logits", "shortlist.peaks", "shortlist.pivots", "shortlist.masses"];

/// What callers need to know of a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The model's family.
    pub family: Family,
    /// DeepSeek-V4's release, and in words the evidence for it. `None` for other families, or if the files do not tell.
    pub revision: Option<(Revision, &'static str)>,
    /// Transformer layers.
    pub layers: usize,
    /// For a mixture of experts (MoE): the routed experts that a token uses in a layer, and how many a layer has.
    pub experts: Option<(usize, usize)>,
    /// The vocabulary size: token ids are below this.
    pub vocabulary: usize,
    /// The hidden size: values in an embedding.
    pub hidden: usize,
    /// The context length that the model's files declare, in tokens.
    pub max_context: usize,
    /// The context length that the model's makers document, which may be shorter than `max_context`.
    pub documented_context: usize,
    /// The receptive field, in positions, of the last layers, if they keep only sliding windows (V4.1).
    ///
    /// Logits or a snapshot are right once those layers have run on this many preceding positions. Earlier positions
    /// may [exit early](Bucket::early_exit).
    pub receptive_field: Option<usize>,
    /// Whether the model was trained on images: its MoE routers then have a second bias, for image tokens.
    pub routes_images: bool,
    /// The default sampling settings, from the checkpoint or else the family.
    pub sampling: Sampling,
    /// Tokens that end an answer.
    pub stop_tokens: Vec<u32>,
}

/// The forward pass of one family.
trait Forward: Send + Sync {
    /// Adds the embedding and all layers to the graph. Returns the final hidden state of every row.
    fn backbone(&self, g: &mut Builder, drafter: Option<&Drafter>) -> Value;

    /// Adds whatever lies between the backbone's result and the LM head's matrix. Most backbones end with the final norm.
    fn final_norm(&self, _: &mut Builder, x: Value) -> Value {
        x
    }

    /// Adds the LM head, from the output rows' normed hidden states to their logits.
    fn head(&self, g: &mut Builder, x: Value) -> Value;

    /// Loads a drafter for speculative decoding, and adds its weights and caches to the model's resources.
    fn drafter(&self, checkpoint: &Checkpoint, _: &mut Resources) -> Result<(Drafter, Inventory)> {
        Err(Error::NoDrafter { file: checkpoint.name().to_owned() })
    }
}

/// A checked model, ready to build graphs.
#[derive(Clone)]
pub struct Model {
    info: ModelInfo,
    inventory: Inventory,
    /// A hash of the hyperparameters, for [`Self::identity`].
    header: blake3::Hash,
    files: Vec<Arc<ModelFile>>,
    blocks: Arc<dyn Forward>,
    lookup: Option<Arc<engram::Lookup>>,
    vision_encoder: Option<Arc<VisionEncoder>>,
    drafter: Option<Arc<Drafter>>,
    has_lm_head: bool,
    /// A model whose pooling is unsupported still generates.
    pooler: Result<Option<Pooler>, Arc<Error>>,
}

impl Model {
    fn new(
        checkpoint: &Checkpoint,
        info: ModelInfo,
        inventory: Inventory,
        blocks: impl Forward + 'static,
    ) -> Self {
        let header = identity::hash_header(checkpoint.config());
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
            has_lm_head: !lm_head::is_left_out(checkpoint),
            pooler: Pooler::of(checkpoint, None).map_err(Arc::new),
        }
    }

    /// Checks a checkpoint's config and tensors, and declares them as resources. No large matrix is read.
    pub fn load(checkpoint: &Checkpoint) -> Result<(Self, Resources)> {
        Family::of(checkpoint)?.load(checkpoint)
    }

    /// Whether the model has logits. Without an LM head it makes only embeddings.
    pub fn has_lm_head(&self) -> bool {
        self.has_lm_head
    }

    /// How the model makes embeddings, or why minke cannot make them. `None` if its files declare no pooling.
    pub fn pooler(&self) -> Result<Option<Pooler>, Arc<Error>> {
        self.pooler.clone()
    }

    /// Replaces the pooling that the model's `checkpoint` declares, or gives it one.
    pub fn set_pooling(&mut self, checkpoint: &Checkpoint, pooling: Pooling) {
        self.pooler = Pooler::of(checkpoint, Some(pooling)).map_err(Arc::new);
    }

    /// Lets a model that was [trained on images](ModelInfo::routes_images) take them. The vision encoder is in
    /// `checkpoint`, which may be the model's own.
    pub fn add_vision_encoder(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        assert!(self.info.routes_images);
        let (vision_encoder, others) = VisionEncoder::load(checkpoint, self.info.hidden)?;
        self.inventory.note_use(checkpoint, &others);
        self.vision_encoder = Some(vision_encoder.into());
        self.add_files(checkpoint);
        Ok(())
    }

    /// The vision encoder, if one has been added.
    pub fn vision_encoder(&self) -> Option<&Arc<VisionEncoder>> {
        self.vision_encoder.as_ref()
    }

    /// Returns this model with the drafter in `checkpoint`, which may be the model's own, and the resources of both.
    pub fn with_drafter(&self, checkpoint: &Checkpoint, resources: &Resources) -> Result<(Self, Resources)> {
        assert!(self.drafter.is_none());
        let mut resources = resources.clone();
        let (drafter, drafter_inventory) = self.blocks.drafter(checkpoint, &mut resources)?;
        let mut model = Self { drafter: Some(drafter.into()), ..self.clone() };
        // A draft starts one position before the logits that it goes with.
        model.info.receptive_field = self.info.receptive_field.map(|receptive_field| receptive_field + 1);
        model.add_files(checkpoint);
        model.inventory.note_use(checkpoint, &drafter_inventory.unused);
        model.inventory.drafter_bytes = drafter_inventory.roles.values().map(RoleBytes::bytes).sum();
        Ok((model, resources))
    }

    /// The drafter for speculative decoding, if one has been added.
    pub fn drafter(&self) -> Option<&Drafter> {
        self.drafter.as_deref()
    }

    /// The files that hold the weights, including the drafter's and the vision encoder's.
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

    /// Whether each step reads rows of Engram tables from the model's files.
    pub fn reads_tables(&self) -> bool {
        self.lookup.is_some()
    }

    /// Makes a further token end an answer.
    pub fn add_stop_token(&mut self, token: u32) {
        if (token as usize) < self.info.vocabulary && !self.info.stop_tokens.contains(&token) {
            self.info.stop_tokens.push(token);
        }
    }

    /// What the model's files hold, by role and format.
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// The model's sizes and defaults.
    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// The inputs that `graph` takes from the host: the Engram table rows for each row's n-gram. Empty without Engram.
    pub fn inputs(&self, graph: &Graph, rows: impl Iterator<Item = Ngram>) -> Result<Results> {
        let mut inputs = Results::default();
        if let Some(lookup) = &self.lookup {
            inputs.insert(graph.inputs[0], lookup.read(&Vec::from_iter(rows))?);
        }
        Ok(inputs)
    }

    /// Prefetches from disk, in the background, what [`inputs`](Self::inputs) will read for these rows.
    pub fn read_ahead(&self, rows: impl Iterator<Item = Ngram>) {
        if let Some(lookup) = &self.lookup {
            lookup.read_ahead(rows.collect());
        }
    }

    /// The least of the logits that a graph can give to sample from: a shortlist, if the vocabulary's size suits one.
    pub fn sampling_readout(&self) -> Readout {
        if Shortlist::VOCABULARIES.contains(&self.info.vocabulary) {
            Readout::Shortlist
        } else {
            Readout::Logits
        }
    }

    /// Builds the forward pass for one bucket of step shapes.
    pub fn graph(&self, bucket: Bucket, resources: &Resources) -> Graph {
        let mut g = Builder::new(bucket);
        let x = self.blocks.backbone(&mut g, self.drafter());
        if bucket.hidden_states {
            g.scope("pooling");
            let hidden_states = self.blocks.final_norm(&mut g, x);
            g.result(HIDDEN_STATES, hidden_states);
        }
        if bucket.output_rows > 0 {
            g.scope("head");
            let [x] = g.add(Gather { x });
            let x = self.blocks.final_norm(&mut g, x);
            let x = self.blocks.head(&mut g, x);
            let (names, values): (&[_], _) = match bucket.readout {
                Readout::Logits => (&[LOGITS], vec![x]),
                Readout::Shortlist => (&SHORTLIST, g.add_any(Shortlist { logits: x })),
                Readout::ArgMax => (&ARGMAX, g.add_any(ArgMax { x })),
            };
            for (&name, value) in names.iter().zip(values) {
                g.result(name, value);
            }
        }
        g.finish(resources)
    }
}
