/// How a tensor's values are stored. The layouts are described at their decoders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, missing_docs, reason = "ggml's names, as users know them")]
#[non_exhaustive]
pub enum Format {
    F32,
    F16,
    BF16,
    Q8_0,
    Q2_K,
    IQ2_XXS,
    MXFP4,
    /// DeepSeek's E4M3, with a separate E8M0 scale for each square of `tile` by `tile` values.
    FP8 {
        tile: u16,
    },
    /// DeepSeek's E2M1, with a separate E8M0 scale for each 32 values of a row.
    FP4,
    I32,
    I64,
}

struct Layout {
    name: &'static str,
    ggml_type: Option<u32>,
    block_values: usize,
    block_bytes: usize,
}

impl Format {
    /// Every format that a weight matrix may have.
    pub const WEIGHTS: [Self; 9] = [
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::Q8_0,
        Self::Q2_K,
        Self::IQ2_XXS,
        Self::MXFP4,
        Self::FP8 { tile: 128 },
        Self::FP4,
    ];

    #[inline]
    const fn layout(self) -> Layout {
        let (name, ggml_type, block_values, block_bytes) = match self {
            Self::F32 => ("F32", Some(0), 1, 4),
            Self::F16 => ("F16", Some(1), 1, 2),
            Self::BF16 => ("BF16", Some(30), 1, 2),
            Self::Q8_0 => ("Q8_0", Some(8), 32, 34),
            Self::Q2_K => ("Q2_K", Some(10), 256, 84),
            Self::IQ2_XXS => ("IQ2_XXS", Some(16), 256, 66),
            Self::MXFP4 => ("MXFP4", Some(39), 32, 17),
            Self::FP8 { .. } => ("FP8", None, 1, 1),
            Self::FP4 => ("FP4", None, 32, 16),
            Self::I32 => ("I32", Some(26), 1, 4),
            Self::I64 => ("I64", Some(27), 1, 8),
        };
        Layout { name, ggml_type, block_values, block_bytes }
    }

    /// The usual name, such as `Q8_0`.
    pub const fn name(self) -> &'static str {
        self.layout().name
    }

    /// The type's number in a GGUF, if it has one.
    pub const fn ggml_type(self) -> Option<u32> {
        self.layout().ggml_type
    }

    pub(crate) fn from_ggml_type(id: u32) -> Option<Self> {
        Self::WEIGHTS.into_iter().chain([Self::I32, Self::I64]).find(|f| f.ggml_type() == Some(id))
    }

    /// Values in a block. A row is a whole number of blocks.
    pub const fn block_values(self) -> usize {
        self.layout().block_values
    }

    /// Bytes in a block, without any separate scale.
    pub const fn block_bytes(self) -> usize {
        self.layout().block_bytes
    }

    /// Bytes in a row of `cols` values, without any separate scales.
    #[inline]
    pub const fn row_bytes(self, cols: usize) -> usize {
        cols / self.block_values() * self.block_bytes()
    }

    /// The rows and columns that share a scale byte, where scales are stored apart from the values.
    #[inline]
    pub const fn scale_tile(self) -> Option<(usize, usize)> {
        match self {
            Self::FP8 { tile } => Some((tile as usize, tile as usize)),
            Self::FP4 => Some((1, 32)),
            _ => None,
        }
    }

    /// Whether this holds ids, not weights.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}
