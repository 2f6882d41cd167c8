//! V4.1's vision encoder (a ViT) and aligner (the projector): from an image's patches to the embeddings of its tokens.
//!
//! No patch can attend until all have their keys, and an image is far too much work for one step. So the encoder runs
//! as a series of passes over all patches. Each pass finishes one transformer block and stores the keys and values of
//! the next.

mod blocks;
mod config;
mod tensors;

use std::sync::{Arc, OnceLock};

use minke_formats::{Checkpoint, Result};
use minke_graph::ops::{Gather, Norm, RmsNorm};
use minke_graph::{Bucket, Builder, CacheLayout, Graph, Pairing, Resources, Storage};
use minke_image::{Geometry, Plan};

use self::blocks::{Affine, Block};
use self::config::Config;
use crate::weights::Weights;
use crate::{bind, identity};

/// A checked vision encoder. Its resources are separate from the language model's.
pub struct VisionEncoder {
    config: Config,
    resources: Resources,
    embed: Affine,
    blocks: Vec<Block>,
    norm: RmsNorm,
    aligner: [Affine; 2],
    markers: [Arc<[f32]>; 3],
    identity: OnceLock<[u8; 32]>,
}

impl VisionEncoder {
    /// Loads the encoder for a language model of hidden size `hidden`. Also returns the names of the tensors that it
    /// does not use.
    pub(crate) fn load(checkpoint: &Checkpoint, hidden: usize) -> Result<(Self, Vec<String>)> {
        let config = Config::read(checkpoint, hidden)?;
        let mut bound = bind::bind(checkpoint, &tensors::ALL, tensors::specs(&config))?;
        let unused = std::mem::take(&mut bound.unused);
        let mut w = Weights::new(bound, config.norm_eps);
        let rope = w.resources.rope(&config.frequencies(), 0, Pairing::Halves);
        // Two KV caches alternate: a pass attends to one and fills the other.
        let caches = [(); 2]
            .map(|()| w.resources.cache(2 * config.width, CacheLayout::Paged { ratio: 1 }, Storage::F16));
        let blocks = w.layers(config.layers, |w, index| Block::load(w, rope, caches[index % 2]));
        let vision_encoder = Self {
            blocks: blocks.into_iter().collect::<Result<_>>()?,
            embed: Affine::load(&mut w, "vision.patch_embed.proj"),
            norm: w.norm("vision.norm"),
            aligner: ["aligner.w1", "aligner.w2"].map(|name| Affine::load(&mut w, name)),
            markers: tensors::MARKERS.map(|name| w.take(name)[0].to_f32().into()),
            identity: OnceLock::new(),
            resources: w.resources,
            config,
        };
        Ok((vision_encoder, unused))
    }

    /// How images are resized and cut into patches.
    pub fn geometry(&self) -> Geometry {
        self.config.geometry
    }

    /// The weights and caches that the encoder's graphs refer to.
    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    /// A hash of the encoder's hyperparameters, and of samples from its weights.
    pub fn identity(&self) -> [u8; 32] {
        *self.identity.get_or_init(|| {
            let Config { head_dim, norm_eps, rope_base, .. } = self.config;
            let mut hasher = blake3::Hasher::new();
            hasher.update(format!("{head_dim} {norm_eps} {rope_base} {:?}", self.markers).as_bytes());
            identity::sample(&self.resources, &mut hasher);
            hasher.finalize().into()
        })
    }

    /// The number of passes over the patches. The aligner is one further pass, over the rows from
    /// [`merge`](Self::merge).
    pub fn passes(&self) -> usize {
        self.blocks.len() + 1
    }

    /// Builds one pass for a bucket of rows. Its only input is the previous pass's result, or the patches in pass 0.
    pub fn graph(&self, pass: usize, bucket: Bucket) -> Graph {
        let mut g = Builder::new(bucket);
        let [first, second] = &self.aligner;
        let next = self.blocks.get(pass);
        g.scope(format!("vision.{pass}"));
        let [x, normed] = match pass.checked_sub(1).map(|previous| self.blocks.get(previous)) {
            // The patch embedding.
            None => {
                let patches = g.input(&[self.embed.matrix.cols])[0];
                let x = self.embed.forward(&mut g, patches, false);
                [x, g.add::<1>(Norm { x, norm: self.blocks[0].norm })[0]]
            }
            Some(Some(block)) => {
                let x = g.input(&[self.config.width])[0];
                block.forward(&mut g, x, next.map_or(self.norm, |next| next.norm))
            }
            // The aligner, after the last block.
            Some(None) => {
                let merged = g.input(&[first.matrix.cols])[0];
                let hidden = first.forward(&mut g, merged, true);
                [second.forward(&mut g, hidden, false); 2]
            }
        };
        if let Some(next) = next {
            next.store(&mut g, normed);
        }
        // Gather copies out the one value that is needed. Without it, both `x` and `normed` would be read back.
        let [result] = g.add(Gather { x: if next.is_some() { x } else { normed } });
        g.result("rows", result);
        g.finish(&self.resources)
    }

    /// The aligner's input (pixel unshuffle): gathers each square of encoded patches into one row, `[channels, merge,
    /// merge]`. Squares that cross the image's edge are padded with zeros.
    pub fn merge(&self, plan: Plan, patches: &[f32]) -> Vec<f32> {
        let merge = plan.geometry.merge;
        let d = self.config.width;
        let [lines, columns] = plan.patches;
        let mut tokens = vec![0.0; plan.grid().iter().product::<usize>() * merge * merge * d];
        for (index, patch) in patches.chunks(d).enumerate().take(lines * columns) {
            let y = index / columns;
            let x = index % columns;
            let first =
                (y / merge * plan.grid()[1] + x / merge) * merge * merge * d + y % merge * merge + x % merge;
            for (place, &value) in tokens[first..].iter_mut().step_by(merge * merge).zip(patch) {
                *place = value;
            }
        }
        tokens
    }

    /// The embeddings of all of an image's tokens: the aligner's rows, with the start, newline and end markers.
    pub fn block(&self, plan: Plan, rows: &[f32]) -> Vec<Arc<[f32]>> {
        let [start, newline, end] = self.markers.clone();
        let d = self.config.hidden;
        let lines = rows
            .chunks(plan.grid()[1] * d)
            .flat_map(|line| line.chunks(d).map(Arc::from).chain([newline.clone()]));
        std::iter::once(start).chain(lines).chain([end]).collect()
    }
}
