//! Hands a checkpoint's checked tensors to the blocks that use them.

use std::collections::HashMap;

use minke_formats::Tensor;
use minke_graph::ops::{Mlp, RmsNorm};
use minke_graph::{Constant, Matrix, Resources};

use crate::bind::Bound;

/// Checked tensors, which become resources as the blocks take them.
pub(crate) struct Weights {
    /// The tensors not yet taken, by layer and official name.
    bound: HashMap<(Option<usize>, String), Vec<Tensor>>,
    /// The layer that names are currently relative to.
    layer: Option<usize>,
    norm_eps: f32,
    pub resources: Resources,
}

impl Weights {
    pub fn new(bound: Bound, norm_eps: f32) -> Self {
        let bound =
            bound.tensors.into_iter().map(|(spec, tensors)| ((spec.layer, spec.name), tensors)).collect();
        Self { bound, layer: None, norm_eps, resources: Resources::default() }
    }

    /// Loads each layer in turn.
    pub fn layers<T>(&mut self, count: usize, mut load: impl FnMut(&mut Self, usize) -> T) -> Vec<T> {
        let layers = (0..count).map(|layer| {
            self.resources.begin_layer(layer);
            self.within(layer, |w| load(w, layer))
        });
        layers.collect()
    }

    /// Runs `load` with tensor names relative to `layer`.
    pub fn within<T>(&mut self, layer: usize, load: impl FnOnce(&mut Self) -> T) -> T {
        self.layer = Some(layer);
        let loaded = load(self);
        self.layer = None;
        loaded
    }

    /// Whether an optional tensor is present.
    pub fn has(&self, name: &str) -> bool {
        self.bound.contains_key(&(self.layer, name.to_owned()))
    }

    /// Takes a spec's raw tensors, for a block that transforms them before use.
    pub fn take(&mut self, name: &str) -> Vec<Tensor> {
        self.bound.remove(&(self.layer, name.to_owned())).unwrap_or_else(|| panic!("{name} has a spec"))
    }

    /// The matrix, or the experts' matrices, in `NAME.weight`.
    pub fn linear(&mut self, name: &str) -> Matrix {
        self.matrix(&format!("{name}.weight"))
    }

    pub fn matrix(&mut self, name: &str) -> Matrix {
        let tensors = self.take(name);
        self.resources.matrix(tensors)
    }

    pub fn constant(&mut self, name: &str) -> Constant {
        let tensor = self.take(name).remove(0);
        self.resources.constant(tensor)
    }

    /// The SwiGLU MLP under `NAME`. `parts` name its gate, up and down matrices, and `limit` clamps its activations.
    pub fn mlp(&mut self, name: &str, parts: [&str; 3], limit: f32) -> Mlp {
        let [gate, up, down] = parts.map(|part| self.linear(&format!("{name}.{part}")));
        Mlp { gate, up, down, limit }
    }

    /// The RMSNorm whose weight is `NAME.weight`.
    pub fn norm(&mut self, name: &str) -> RmsNorm {
        RmsNorm { weight: self.constant(&format!("{name}.weight")), eps: self.norm_eps }
    }
}
