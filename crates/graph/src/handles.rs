//! The handles by which ops refer to weights and RoPE tables.

use serde::{Deserialize, Serialize};

/// Weights that stay in their file's format: one matrix, or one for each expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matrix {
    /// Its index in [`Resources`](crate::Resources).
    pub id: usize,
    /// 1, or the number of experts.
    pub count: usize,
    /// Output features.
    pub rows: usize,
    /// Input features: a multiple of 4.
    pub cols: usize,
}

/// A small tensor that is decoded at load, to F32 or to ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constant {
    /// Its index in [`Resources`](crate::Resources).
    pub id: usize,
    /// Its number of values.
    pub len: usize,
}

/// Which two values of a head RoPE rotates together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pairing {
    /// Values 2k and 2k + 1: interleaved, or GPT-J style.
    Adjacent,
    /// Values k and k + dims / 2: GPT-NeoX style.
    Halves,
}

/// Rotary position embedding (RoPE) of the last `dims` values of each head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rope {
    /// Where its cosines and sines start in [`Resources::rope_cos_sin`](crate::Resources::rope_cos_sin).
    pub offset: usize,
    /// The number of RoPE dimensions.
    pub dims: usize,
    /// How the RoPE dimensions pair up.
    pub pairing: Pairing,
}
