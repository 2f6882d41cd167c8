//! The small networks that DeepSeek trains to guess a model's next tokens: DSpark, and before it MTP.
//!
//! Both are a few of the trunk's layers with only a window, between its embedding and its head. The trunk's own graph fills
//! their rings, so checkpoints and rejected rows need no further thought.

pub(crate) mod config;
mod dspark;
mod mtp;
pub(crate) mod tensors;

use minke_formats::{Checkpoint, Result};
use minke_graph::ops::Embed;
use minke_graph::{Bucket, Builder, Graph, Matrix, Resources, Value};

use self::config::{Config, Method};
pub use self::dspark::DSpark;
pub use self::mtp::Mtp;
use super::DeepSeekV4;
use super::attention::Shared;
use super::indexer::Choice;
use super::layer::Layer;
use super::streams::{LastFold, Streams};
use crate::weights::Weights;
use crate::{Inventory, LOGITS, bind};

/// The name of the result that DSpark's confidence is judged from.
pub const FEATURES: &str = "features";
/// The most tokens that a drafter guesses at once. With the token before them, they are one pass of a mat-vec.
pub const MAX_DRAFT_TOKENS: usize = 7;

/// A drafter's weights, among the resources of its model.
pub enum Drafter {
    /// Of V4 0731 and V4.1.
    DSpark(DSpark),
    /// Of April's V4.
    Mtp(Mtp),
}

/// One of a drafter's graphs. Its rows are of the output class, and its results have them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// Gives [`LOGITS`] for the token after each row's, and with DSpark, [`FEATURES`].
    Layers,
    /// DSpark's. Gives what the row's token adds to the [`LOGITS`] of the next, and more [`FEATURES`].
    Markov,
}

/// What both have.
struct Body {
    embed: Embed,
    layers: Vec<Layer>,
    last_fold: LastFold,
    head: Matrix,
}

impl Drafter {
    /// Adds its weights to `resources`, unless there is an error.
    pub(super) fn load(
        checkpoint: &Checkpoint,
        trunk: &DeepSeekV4,
        resources: &mut Resources,
    ) -> Result<(Self, Inventory)> {
        let config = Config::read(checkpoint, &trunk.config)?;
        let bound = bind::bind(checkpoint, &tensors::dialects(checkpoint), tensors::specs(&config))?;
        let (inventory, mut w) = (Inventory::of(&bound), Weights::new(bound, config.body.norm_eps));
        let halves = w.within(config.first, mtp::split_projection)?;
        w.resources = std::mem::take(resources);
        let layer = |index| {
            w.within(config.first + index, |w| Layer::load(w, &config.body, index, &mut Shared::default()))
        };
        let body = Body {
            embed: trunk.embed.clone(),
            layers: (0..config.body.layers.len()).map(layer).collect(),
            last_fold: w.within(config.last(), |w| LastFold::load(w, &config.body)),
            head: trunk.head,
        };
        let drafter = match &config.method {
            Method::DSpark(own) => Self::DSpark(DSpark::load(&mut w, &config, own, body)),
            Method::Mtp { .. } => Self::Mtp(w.within(config.first, |w| Mtp::load(w, trunk, halves, body))),
        };
        *resources = w.resources;
        Ok((drafter, inventory))
    }

    /// Whether a checkpoint has one, sound or not.
    pub fn is_in(checkpoint: &Checkpoint) -> bool {
        config::sign(checkpoint).is_some()
    }

    /// As users know it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::DSpark(_) => "DSpark",
            Self::Mtp(_) => "MTP",
        }
    }

    /// The graphs that it has.
    pub fn passes(&self) -> &'static [Pass] {
        match self {
            Self::DSpark(_) => &[Pass::Layers, Pass::Markov],
            Self::Mtp(_) => &[Pass::Layers],
        }
    }

    /// One of them.
    pub fn graph(&self, pass: Pass, bucket: Bucket, resources: &Resources) -> Graph {
        let mut g = Builder::new(bucket);
        g.scope("drafter");
        match (self, pass) {
            (Self::DSpark(own), Pass::Layers) => own.guess(&mut g),
            (Self::DSpark(own), Pass::Markov) => own.markov(&mut g),
            (Self::Mtp(own), _) => own.guess(&mut g),
        }
        g.finish(resources)
    }

    /// Whether it takes the streams that enter this layer of the trunk. After the last, they enter the head.
    pub(super) fn taps(&self, layer: usize) -> bool {
        match self {
            Self::DSpark(own) => own.taps.contains(&layer),
            Self::Mtp(own) => own.tap == layer,
        }
    }

    /// Fills its rings from those streams.
    pub(super) fn observe(&self, g: &mut Builder, tapped: Vec<Value>) {
        g.scope("drafter");
        match self {
            Self::DSpark(own) => own.observe(g, tapped),
            Self::Mtp(own) => own.observe(g, tapped[0]),
        }
    }
}

impl Body {
    fn forward(&self, g: &mut Builder, input: Value) -> Streams {
        let layers = self.layers.iter().enumerate();
        layers.fold(self.last_fold.begin(input), |streams, (index, layer)| {
            layer.forward(g, &format!("drafter.{index}"), streams, &mut Choice::default())
        })
    }

    /// `x` is normed.
    fn predict(&self, g: &mut Builder, x: Value) {
        let logits = g.project(x, self.head);
        g.result(LOGITS, logits);
    }
}
