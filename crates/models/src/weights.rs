//! Binds the tensors that a model needs to those in a file.
//!
//! Models use their official names. A dialect is a table from those to a file's own.

use std::collections::HashMap;

use minke_formats::{Checkpoint, Error, Result, Tensor};
use minke_graph::ops::RmsNorm;
use minke_graph::{Constant, Matrix, Resources};

/// Stands for an expert's number in a name. Without it, the experts are stacked in one tensor.
const EXPERT: &str = "{e}";

/// A tensor that a model needs.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub layer: Option<usize>,
    /// The official name, after the layer's prefix.
    pub name: String,
    pub kind: Kind,
    /// For experts, that of the stack.
    pub shape: Vec<usize>,
}

impl Spec {
    pub fn new(layer: Option<usize>, name: impl Into<String>, kind: Kind, shape: &[usize]) -> Self {
        Self { layer, name: name.into(), kind, shape: shape.to_vec() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Matrix,
    Experts,
    Constant,
    /// Ids of one of so many experts.
    ExpertIds(usize),
}

pub(crate) struct Dialect {
    /// Comes before a layer's number.
    pub layers: &'static str,
    /// Official names and this dialect's. A name that is not listed stays as it is.
    pub names: &'static [(&'static str, &'static str)],
}

impl Dialect {
    pub fn name(&self, spec: &Spec) -> String {
        let name = self
            .names
            .iter()
            .find(|(official, _)| *official == spec.name)
            .map_or(&*spec.name, |(_, own)| own);
        spec.layer.map_or(name.to_owned(), |layer| format!("{}{layer}.{name}", self.layers))
    }
}

/// Checked tensors, which become resources as the blocks take them.
pub(crate) struct Weights {
    bound: HashMap<(Option<usize>, String), Vec<Tensor>>,
    layer: Option<usize>,
    norm_eps: f32,
    pub resources: Resources,
}

impl Weights {
    pub fn bind(checkpoint: &Checkpoint, dialect: &Dialect, specs: Vec<Spec>, norm_eps: f32) -> Result<Self> {
        let bind = |spec: Spec| {
            Ok::<_, Error>(((spec.layer, spec.name.clone()), find(checkpoint, &dialect.name(&spec), &spec)?))
        };
        let bound = specs.into_iter().map(bind).collect::<Result<_>>()?;
        Ok(Self { bound, layer: None, norm_eps, resources: Resources::default() })
    }

    /// Loads each layer in turn. Inside `load`, names are relative to the layer.
    pub fn layers<T>(&mut self, count: usize, mut load: impl FnMut(&mut Self, usize) -> T) -> Vec<T> {
        let layers = (0..count).map(|layer| {
            self.layer = Some(layer);
            self.resources.begin_layer(layer);
            load(self, layer)
        });
        let layers = layers.collect();
        self.layer = None;
        layers
    }

    fn take(&mut self, name: &str) -> Vec<Tensor> {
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

    /// The norm in `NAME.weight`.
    pub fn norm(&mut self, name: &str) -> RmsNorm {
        RmsNorm { weight: self.constant(&format!("{name}.weight")), eps: self.norm_eps }
    }
}

fn find(checkpoint: &Checkpoint, name: &str, spec: &Spec) -> Result<Vec<Tensor>> {
    if name.contains(EXPERT) {
        let expert = |e: usize| {
            checked(checkpoint, &name.replace(EXPERT, &e.to_string()), &spec.shape[1..], spec.kind)
        };
        let experts = (0..spec.shape[0]).map(expert).collect::<Result<Vec<_>>>()?;
        return match experts.iter().find(|expert| expert.format() != experts[0].format()) {
            Some(odd) => Err(odd.bad(format!(
                "is {}, but the layer's first expert is {}",
                odd.format(),
                experts[0].format()
            ))),
            None => Ok(experts),
        };
    }
    let tensor = checked(checkpoint, name, &spec.shape, spec.kind)?;
    Ok(match spec.shape[..] {
        [experts, rows, _] => (0..experts).map(|e| tensor.slice_rows(e * rows..(e + 1) * rows)).collect(),
        _ => vec![tensor],
    })
}

fn checked(checkpoint: &Checkpoint, name: &str, shape: &[usize], kind: Kind) -> Result<Tensor> {
    let tensor = checkpoint.tensor(name)?;
    // ggml drops outer dimensions of 1.
    let inner = |shape: &[usize]| shape.iter().copied().skip_while(|&dim| dim == 1).collect::<Vec<_>>();
    if inner(tensor.shape()) != inner(shape) {
        return Err(tensor
            .bad(format!("has the shape {:?}, but the model's settings make it {shape:?}", tensor.shape())));
    }
    if tensor.format().is_integer() != matches!(kind, Kind::ExpertIds(_)) {
        return Err(tensor.bad(format!("cannot have the type {}", tensor.format())));
    }
    if let (Kind::ExpertIds(experts), Some(ids)) = (kind, tensor.to_i64())
        && let Some(at) = ids.iter().position(|id| !(0..experts as i64).contains(id))
    {
        let (token, id) = (at / shape[1], ids[at]);
        return Err(tensor.bad(format!(
            "sends token {token} to expert {id}, but expert ids run from 0 to {}",
            experts - 1
        )));
    }
    Ok(tensor.clone())
}
