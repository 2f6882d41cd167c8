//! The tensors that a family expects in a checkpoint: the name, kind, shape and role of each.

/// A tensor that a model needs.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    /// `None` for a tensor outside the layers, such as the embedding.
    pub layer: Option<usize>,
    /// The official name, after the layer's prefix.
    pub name: String,
    pub kind: Kind,
    /// Row-major, so a matrix is `[outputs, inputs]`. Routed experts are one stack: `[experts, outputs, inputs]`.
    pub shape: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A weight matrix, which stays in its stored format.
    Matrix,
    /// A block-diagonal (grouped) matrix, with its number of diagonal blocks.
    Blocks(usize),
    /// One matrix for each routed expert, with the number of experts that a token uses.
    Experts(usize),
    /// A small tensor, such as a norm's weight or a bias.
    Constant,
    /// Hash routing's table from token id to expert ids, with the number of experts.
    ExpertIds(usize),
    /// An Engram table. It stays on disk, and the file may have more rows than the spec.
    Table,
}

/// What a tensor is for. Recipes choose formats along these lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "see `name`")]
pub enum Role {
    RoutedExperts,
    SharedExperts,
    FeedForward,
    Attention,
    Router,
    Streams,
    Engram,
    Norms,
    Embedding,
    Head,
}

impl Role {
    /// The name that users see.
    pub fn name(self) -> &'static str {
        match self {
            Self::RoutedExperts => "routed experts",
            Self::SharedExperts => "shared experts",
            Self::FeedForward => "feed-forward",
            Self::Attention => "attention",
            Self::Router => "router",
            Self::Streams => "stream mixing",
            Self::Engram => "Engram",
            Self::Norms => "norms",
            Self::Embedding => "embedding",
            Self::Head => "head",
        }
    }
}

/// Substrings of official names. The first one that a name contains gives the tensor's role.
const ROLES: [(&str, Role); 12] = [
    ("engram.", Role::Engram),
    ("norm.", Role::Norms),
    ("hc_", Role::Streams),
    ("shared_experts.", Role::SharedExperts),
    ("experts.", Role::RoutedExperts),
    ("ffn.gate.", Role::Router),
    ("mlp.gate.", Role::Router),
    ("mlp.", Role::FeedForward),
    ("attn.", Role::Attention),
    ("embed", Role::Embedding),
    ("head.", Role::Head),
    ("_proj.", Role::FeedForward),
];

impl Spec {
    pub fn new(layer: Option<usize>, name: impl Into<String>, kind: Kind, shape: &[usize]) -> Self {
        Self { layer, name: name.into(), kind, shape: shape.to_vec() }
    }

    pub fn role(&self) -> Role {
        ROLES.iter().find(|(part, _)| self.name.contains(part)).expect("every tensor has a role").1
    }

    pub fn cols(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// The number of experts or diagonal blocks, which a file may store as separate tensors.
    pub fn parts(&self) -> usize {
        match self.kind {
            Kind::Experts(_) => self.shape[0],
            Kind::Blocks(blocks) => blocks,
            _ => 1,
        }
    }

    /// Rows of all experts or diagonal blocks together.
    pub fn rows(&self) -> usize {
        self.shape.iter().rev().skip(1).product()
    }
}
