//! A checkpoint's bytes by role and format, and how many of them decode reads for each token.

use std::collections::BTreeMap;

use minke_formats::{Checkpoint, Format, Tensor};

use crate::bind::Bound;
use crate::spec::{Kind, Role};

/// What a checkpoint is made of.
#[derive(Clone, Debug)]
pub struct Inventory {
    /// The publisher whose tensor names the files follow, such as "GGUF" or "MLX".
    pub dialect: String,
    /// The tensors that the model uses.
    pub roles: BTreeMap<Role, RoleBytes>,
    /// Bytes of Engram's tables, in each format. They stay on disk.
    pub tables: BTreeMap<Format, u64>,
    /// Bytes of a drafter's weights, which count in no role.
    pub drafter_bytes: u64,
    /// The names of the tensors that nothing uses.
    pub unused: Vec<String>,
}

/// The tensors of one role.
#[derive(Clone, Debug, Default)]
pub struct RoleBytes {
    /// Bytes in each format.
    pub formats: BTreeMap<Format, u64>,
    /// Bytes that decoding one token reads.
    pub bytes_per_token: u64,
}

impl RoleBytes {
    /// Bytes in all formats.
    pub fn bytes(&self) -> u64 {
        self.formats.values().sum()
    }
}

impl Inventory {
    pub(crate) fn of(bound: &Bound) -> Self {
        let tied = bound.tensors.iter().all(|(spec, _)| spec.role() != Role::Head);
        let mut roles: BTreeMap<_, RoleBytes> = BTreeMap::new();
        for (spec, tensors) in &bound.tensors {
            let role = roles.entry(spec.role()).or_default();
            let bytes = tensors.iter().map(Tensor::size).sum::<u64>();
            *role.formats.entry(tensors[0].format()).or_default() += bytes;
            role.bytes_per_token += match (spec.kind, spec.role()) {
                (Kind::Experts(per_token), _) => tensors[0].size() * per_token as u64,
                (_, Role::Embedding) if tied => bytes,
                (Kind::ExpertIds(_), _) | (_, Role::Embedding) => bytes / spec.rows() as u64,
                _ => bytes,
            };
        }
        let mut tables = BTreeMap::new();
        for (_, table) in &bound.tables {
            *tables.entry(table.format()).or_default() += table.size();
        }
        Self {
            dialect: bound.dialect.to_owned(),
            roles,
            tables,
            drafter_bytes: 0,
            unused: bound.unused.clone(),
        }
    }

    /// Records that a vision encoder or a drafter uses every tensor of `checkpoint` but `others`, which must be sorted.
    pub(crate) fn note_use(&mut self, checkpoint: &Checkpoint, others: &[String]) {
        self.unused.retain(|name| !checkpoint.has(name) || others.binary_search(name).is_ok());
    }

    /// Bytes of weights that decoding one token reads.
    pub fn bytes_per_token(&self) -> u64 {
        self.roles.values().map(|role| role.bytes_per_token).sum()
    }
}
