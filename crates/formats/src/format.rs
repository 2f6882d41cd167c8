use crate::codebooks;

/// A tensor's data type or quantization format. The byte layouts are described at their decoders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(non_camel_case_types, missing_docs, reason = "ggml's names, as users know them")]
#[non_exhaustive]
pub enum Format {
    F32,
    F16,
    BF16,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ1_S,
    IQ1_M,
    IQ1_XS,
    IQ1_XXS,
    IQ1_XXXS,
    IQ2_XXS,
    IQ2_XS,
    IQ2_S,
    IQ3_XXS,
    IQ3_S,
    IQ4_NL,
    IQ4_XS,
    MXFP4,
    /// DeepSeek's E4M3, with a separate scale for each square of `tile` by `tile` values.
    FP8 {
        tile: u16,
        scale: Scale,
    },
    /// MLX's E4M3, with a separate E8M0 scale for each 32 values of a row.
    MXFP8,
    /// E2M1, with a separate E8M0 scale for each 32 values of a row: DeepSeek's FP4, and MLX's mxfp4.
    FP4,
    /// MLX's `scale * code + bias`, with a separate scale and bias for each `group` values of a row.
    Affine {
        bits: u8,
        group: u8,
        scale: Scale,
    },
    I32,
    I64,
}

/// The type of scales that are stored apart from their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the names are the types")]
pub enum Scale {
    /// 2^(byte - 127).
    E8M0,
    BF16,
    F16,
    F32,
}

impl Scale {
    /// The size of one scale, in bytes.
    pub const fn bytes(self) -> usize {
        match self {
            Self::E8M0 => 1,
            Self::BF16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }
}

/// The layout of a format's separate scales: one for each scale tile of `rows` by `cols` values. Both are powers of
/// two.
#[derive(Clone, Copy, Debug)]
pub struct Scaling {
    /// Rows in a tile.
    pub rows: usize,
    /// Columns in a tile.
    pub cols: usize,
    /// The type of a scale.
    pub scale: Scale,
    /// 1, or 2 where biases follow in the same shape and type.
    pub planes: usize,
}

impl Scaling {
    /// Bytes in one plane, for a matrix of this shape.
    #[inline]
    pub const fn bytes(self, rows: usize, cols: usize) -> usize {
        rows.div_ceil(self.rows) * cols.div_ceil(self.cols) * self.scale.bytes()
    }
}

struct Layout {
    name: &'static str,
    ggml_type: Option<u32>,
    block_values: usize,
    block_bytes: usize,
}

impl Format {
    /// The format of DeepSeek's own FP8 matrices.
    pub const OFFICIAL_FP8: Self = Self::FP8 { tile: 128, scale: Scale::E8M0 };
    /// The format of DeepSeek-V4.1's FP8 matrices.
    pub const V41_FP8: Self = Self::FP8 { tile: 32, scale: Scale::E8M0 };
    /// The bits that an affine code may have.
    const AFFINE_BITS: [u8; 6] = [2, 3, 4, 5, 6, 8];
    /// The sizes that an affine group may have.
    const AFFINE_GROUPS: [u8; 3] = [32, 64, 128];

    /// Every format that a weight matrix may have in a GGUF.
    #[rustfmt::skip]
    pub const GGML: [Self; 26] = [
        Self::F32, Self::F16, Self::BF16, Self::Q4_0, Self::Q4_1, Self::Q5_0, Self::Q5_1, Self::Q8_0,
        Self::Q2_K, Self::Q3_K, Self::Q4_K, Self::Q5_K, Self::Q6_K, Self::IQ1_S, Self::IQ1_M, Self::IQ2_XXS,
        Self::IQ2_XS, Self::IQ2_S, Self::IQ3_XXS, Self::IQ3_S, Self::IQ4_NL, Self::IQ4_XS, Self::MXFP4,
        Self::IQ1_XS, Self::IQ1_XXS, Self::IQ1_XXXS,
    ];

    /// Every format that a weight matrix may have, with at least one example of each type of scale.
    pub fn weights() -> impl Iterator<Item = Self> {
        let affine = |bits| Self::AFFINE_GROUPS.map(|group| Self::Affine { bits, group, scale: Scale::BF16 });
        Self::GGML
            .into_iter()
            .chain([Self::OFFICIAL_FP8, Self::V41_FP8, Self::FP8 { tile: 128, scale: Scale::F32 }])
            .chain([Self::MXFP8, Self::FP4])
            .chain(Self::AFFINE_BITS.into_iter().flat_map(affine))
            .chain([Scale::F16, Scale::F32].map(|scale| Self::Affine { bits: 4, group: 64, scale }))
    }

    #[inline]
    const fn layout(self) -> Layout {
        let (name, ggml_type, block_values, block_bytes) = match self {
            Self::F32 => ("F32", Some(0), 1, 4),
            Self::F16 => ("F16", Some(1), 1, 2),
            Self::BF16 => ("BF16", Some(30), 1, 2),
            Self::Q4_0 => ("Q4_0", Some(2), 32, 18),
            Self::Q4_1 => ("Q4_1", Some(3), 32, 20),
            Self::Q5_0 => ("Q5_0", Some(6), 32, 22),
            Self::Q5_1 => ("Q5_1", Some(7), 32, 24),
            Self::Q8_0 => ("Q8_0", Some(8), 32, 34),
            Self::Q2_K => ("Q2_K", Some(10), 256, 84),
            Self::Q3_K => ("Q3_K", Some(11), 256, 110),
            Self::Q4_K => ("Q4_K", Some(12), 256, 144),
            Self::Q5_K => ("Q5_K", Some(13), 256, 176),
            Self::Q6_K => ("Q6_K", Some(14), 256, 210),
            Self::IQ1_S => ("IQ1_S", Some(19), 256, 50),
            Self::IQ1_M => ("IQ1_M", Some(29), 256, 56),
            Self::IQ1_XS => ("IQ1_XS", Some(64), 256, 46),
            Self::IQ1_XXS => ("IQ1_XXS", Some(65), 256, 42),
            Self::IQ1_XXXS => ("IQ1_XXXS", Some(66), 256, 38),
            Self::IQ2_XXS => ("IQ2_XXS", Some(16), 256, 66),
            Self::IQ2_XS => ("IQ2_XS", Some(17), 256, 74),
            Self::IQ2_S => ("IQ2_S", Some(22), 256, 82),
            Self::IQ3_XXS => ("IQ3_XXS", Some(18), 256, 98),
            Self::IQ3_S => ("IQ3_S", Some(21), 256, 110),
            Self::IQ4_NL => ("IQ4_NL", Some(20), 32, 18),
            Self::IQ4_XS => ("IQ4_XS", Some(23), 256, 136),
            Self::MXFP4 => ("MXFP4", Some(39), 32, 17),
            Self::FP8 { .. } => ("FP8", None, 1, 1),
            Self::MXFP8 => ("MXFP8", None, 32, 32),
            Self::FP4 => ("FP4", None, 32, 16),
            Self::Affine { bits, group, .. } => {
                ("AFFINE", None, group as usize, group as usize / 8 * bits as usize)
            }
            Self::I32 => ("I32", Some(26), 1, 4),
            Self::I64 => ("I64", Some(27), 1, 8),
        };
        Layout { name, ggml_type, block_values, block_bytes }
    }

    /// The usual name, such as `Q8_0`. Displaying a format adds its parameters.
    pub const fn name(self) -> &'static str {
        self.layout().name
    }

    /// The type's number in a GGUF, if it has one.
    pub const fn ggml_type(self) -> Option<u32> {
        self.layout().ggml_type
    }

    pub(crate) fn from_ggml_type(id: u32) -> Option<Self> {
        Self::GGML.into_iter().chain([Self::I32, Self::I64]).find(|f| f.ggml_type() == Some(id))
    }

    /// Every supported `(bits, group)` of the affine format for which `bits * group` is `product`.
    pub(crate) fn affine_splits(product: usize) -> impl Iterator<Item = (u8, u8)> {
        let pairs =
            Self::AFFINE_BITS.into_iter().flat_map(|bits| Self::AFFINE_GROUPS.map(|group| (bits, group)));
        pairs.filter(move |&(bits, group)| usize::from(bits) * usize::from(group) == product)
    }

    /// Values in a quant block. A row is a whole number of blocks.
    pub const fn block_values(self) -> usize {
        self.layout().block_values
    }

    /// Bytes in a quant block, without any separate scale.
    pub const fn block_bytes(self) -> usize {
        self.layout().block_bytes
    }

    /// Bytes in a row of `cols` values, without any separate scales.
    #[inline]
    pub const fn row_bytes(self, cols: usize) -> usize {
        cols / self.block_values() * self.block_bytes()
    }

    /// The layout of the scales, if they are stored separately from the values.
    #[inline]
    pub const fn scaling(self) -> Option<Scaling> {
        let (rows, cols, scale, planes) = match self {
            Self::FP8 { tile, scale } => (tile as usize, tile as usize, scale, 1),
            Self::MXFP8 | Self::FP4 => (1, 32, Scale::E8M0, 1),
            Self::Affine { group, scale, .. } => (1, group as usize, scale, 2),
            _ => return None,
        };
        Some(Scaling { rows, cols, scale, planes })
    }

    /// The number of rows that share their scales. A matrix can be split only at multiples of it.
    #[inline]
    pub fn tile_rows(self) -> usize {
        self.scaling().map_or(1, |scaling| scaling.rows)
    }

    /// Whether only Unsloth's fork of llama.cpp defines this format. Its tensors then need a codebook from the user.
    pub const fn needs_user_codebook(self) -> bool {
        matches!(self, Self::IQ1_XS | Self::IQ1_XXS | Self::IQ1_XXXS)
    }

    /// The built-in codebook, or an empty slice. Unsloth's formats get a stand-in of the right size, for random test
    /// tensors.
    pub(crate) fn codebook(self) -> &'static [i8] {
        match self {
            Self::IQ1_XS => codebooks::IQ1[..1024].as_flattened(),
            Self::IQ1_XXS => codebooks::IQ1[..512].as_flattened(),
            Self::IQ1_XXXS => codebooks::IQ1[..256].as_flattened(),
            Self::IQ1_S | Self::IQ1_M => codebooks::IQ1.as_flattened(),
            Self::IQ2_XXS => codebooks::IQ2_XXS.as_flattened(),
            Self::IQ2_XS => codebooks::IQ2_XS.as_flattened(),
            Self::IQ2_S => codebooks::IQ2_S.as_flattened(),
            Self::IQ3_XXS => codebooks::IQ3_XXS.as_flattened(),
            Self::IQ3_S => codebooks::IQ3_S.as_flattened(),
            Self::IQ4_NL | Self::IQ4_XS => &codebooks::IQ4,
            _ => &[],
        }
    }

    /// Whether this holds ids, not weights.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&match *self {
            Self::FP8 { scale, .. } if scale != Scale::E8M0 => format!("FP8_{scale:?}"),
            Self::V41_FP8 => "FP8_T32".to_owned(),
            Self::Affine { bits, group, scale: Scale::BF16 } => format!("AFFINE{bits}_G{group}"),
            Self::Affine { bits, group, scale } => format!("AFFINE{bits}_G{group}_{scale:?}"),
            _ => self.name().to_owned(),
        })
    }
}
