//! V4.1's vision tower and aligner: from a picture's patches to the embeddings of its block of tokens.
//!
//! No patch can attend until all have their keys, and a picture is far too much work for one step. So the tower is a series
//! of passes over all patches, each of which finishes one block and stores the keys of the next.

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

/// A checked tower, with resources of its own.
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
    /// For a model whose embeddings are so wide. Also gives the checkpoint's other tensors.
    pub(crate) fn load(checkpoint: &Checkpoint, hidden: usize) -> Result<(Self, Vec<String>)> {
        let config = Config::read(checkpoint, hidden)?;
        let mut bound = bind::bind(checkpoint, &tensors::ALL, tensors::specs(&config))?;
        let unused = std::mem::take(&mut bound.unused);
        let mut w = Weights::new(bound, config.norm_eps);
        let rope = w.resources.rope(&config.frequencies(), 0, Pairing::Halves);
        // A pass reads one and fills the other.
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

    /// How it takes images.
    pub fn geometry(&self) -> Geometry {
        self.config.geometry
    }

    /// What its graphs refer to.
    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    /// A hash of its settings, and of samples from its weights.
    pub fn identity(&self) -> [u8; 32] {
        *self.identity.get_or_init(|| {
            let Config { head_dim, norm_eps, rope_base, .. } = self.config;
            let mut hasher = blake3::Hasher::new();
            hasher.update(format!("{head_dim} {norm_eps} {rope_base} {:?}", self.markers).as_bytes());
            identity::sample(&self.resources, &mut hasher);
            hasher.finalize().into()
        })
    }

    /// The passes over patches. One more, over the rows that [`merge`](Self::merge) makes of them, is the aligner.
    pub fn passes(&self) -> usize {
        self.blocks.len() + 1
    }

    /// One pass for some rows. Its one input is the result of the pass before, or the patches.
    pub fn graph(&self, pass: usize, bucket: Bucket) -> Graph {
        let (mut g, [first, second]) = (Builder::new(bucket), &self.aligner);
        let (before, next) = (pass.checked_sub(1).map(|index| self.blocks.get(index)), self.blocks.get(pass));
        g.scope(format!("vision.{pass}"));
        let [x, normed] = match before {
            None => {
                let patches = g.input(&[self.embed.matrix.cols])[0];
                let x = self.embed.forward(&mut g, patches, false);
                [x, g.add::<1>(Norm { x, norm: self.blocks[0].norm })[0]]
            }
            Some(Some(block)) => {
                let x = g.input(&[self.config.width])[0];
                block.forward(&mut g, x, next.map_or(self.norm, |next| next.norm))
            }
            Some(None) => {
                let merged = g.input(&[first.matrix.cols])[0];
                let hidden = first.forward(&mut g, merged, true);
                [second.forward(&mut g, hidden, false); 2]
            }
        };
        if let Some(next) = next {
            next.store(&mut g, normed);
        }
        // Otherwise both would be read back.
        let [result] = g.add(Gather { x: if next.is_some() { x } else { normed } });
        g.result("rows", result);
        g.finish(&self.resources)
    }

    /// A row for each token, `[channels, merge, merge]`, from those of the patches. Past the edges there are zeros.
    pub fn merge(&self, plan: Plan, patches: &[f32]) -> Vec<f32> {
        let (merge, d, [lines, columns]) = (plan.geometry.merge, self.config.width, plan.patches);
        let mut tokens = vec![0.0; plan.grid().iter().product::<usize>() * merge * merge * d];
        for (index, patch) in patches.chunks(d).enumerate().take(lines * columns) {
            let (y, x) = (index / columns, index % columns);
            let first =
                (y / merge * plan.grid()[1] + x / merge) * merge * merge * d + y % merge * merge + x % merge;
            tokens[first..]
                .iter_mut()
                .step_by(merge * merge)
                .zip(patch)
                .for_each(|(place, &value)| *place = value);
        }
        tokens
    }

    /// An embedding for each position of a picture's block, from the aligner's rows.
    pub fn block(&self, plan: Plan, rows: &[f32]) -> Vec<Arc<[f32]>> {
        let ([start, newline, end], d) = (self.markers.clone(), self.config.hidden);
        let lines = rows
            .chunks(plan.grid()[1] * d)
            .flat_map(|line| line.chunks(d).map(Arc::from).chain([newline.clone()]));
        std::iter::once(start).chain(lines).chain([end]).collect()
    }
}
