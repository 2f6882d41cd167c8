//! Quantization recipes: the format of each tensor in the published files.

use minke_formats::safetensors::Convention;
use minke_formats::{Format, Scale};

use crate::deepseek4::config::Generation;
use crate::spec::{Kind, Role, Spec};

/// A published choice of formats. Where one gives a few layers more bits, this follows the usual layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recipe {
    /// ds4's 2-bit GGUF.
    #[default]
    Q2,
    /// ds4's GGUF with Q4_K experts.
    Q4,
    /// ds4's GGUF with MXFP4 experts.
    Mxfp4,
    /// hf2q's agentic-q2.
    Hf2qQ2,
    /// Unsloth's UD-Q2_K_XL.
    UdQ2KXl,
    /// Unsloth's UD-IQ3_XXS.
    UdIq3Xxs,
    /// DeepSeek's safetensors.
    Official,
    /// mlx-community's 4bit.
    Mlx4Bit,
    /// mlx-community's 2bit-DQ.
    Mlx2BitDq,
}

const fn affine(bits: u8, group: u8) -> Format {
    Format::Affine { bits, group, scale: Scale::BF16 }
}

/// Substrings of official tensor names, each with a format. The first that matches counts.
type Table = &'static [(&'static str, Format)];

const ROUTED: &str = "{n}";
const ROUTED_DOWN: &str = "{n}.w2";
const ANY: &str = "";

impl Recipe {
    /// How the recipe's safetensors store quantized weights. `None` for a GGUF.
    pub(super) fn convention(self) -> Option<Convention> {
        match self {
            Self::Official => Some(Convention::DeepSeek),
            Self::Mlx4Bit | Self::Mlx2BitDq => Some(Convention::Mlx),
            _ => None,
        }
    }

    /// The formats that are particular to this recipe, then those that all its publisher's recipes share.
    fn tables(self) -> [Table; 2] {
        use Format::*;
        const FP8: Format = Format::OFFICIAL_FP8;
        const DS4: Table = &[("attn.w", Q8_0), ("shared", Q8_0), ("head.", Q8_0), (ANY, F16)];
        const UNSLOTH: Table = &[
            (ROUTED_DOWN, IQ3_XXS),
            (ROUTED, IQ2_XS),
            ("shared_experts.w2", Q6_K),
            ("ffn.gate", BF16),
            ("hc_", F32),
            ("ape", F32),
            ("weights_proj", F32),
            (ANY, Q8_0),
        ];
        const MLX: Table = &[("hc_", F32), ("ffn.gate", BF16), ("ape", BF16), (ANY, affine(4, 64))];
        match self {
            Self::Q2 => [&[(ROUTED_DOWN, Q2_K), (ROUTED, IQ2_XXS)], DS4],
            Self::Q4 => [&[(ROUTED, Q4_K)], DS4],
            Self::Mxfp4 => [&[(ROUTED, MXFP4)], DS4],
            Self::Hf2qQ2 => [&[("w2", Q3_K), ("experts", Q2_K)], &[("ffn.gate", F32), (ANY, Q8_0)]],
            Self::UdQ2KXl => [
                &[
                    ("wq_a", Q5_K),
                    ("shared_experts.w1", Q5_K),
                    ("shared_experts.w3", Q5_K),
                    ("embed", Q5_K),
                    ("head.", Q4_K),
                ],
                UNSLOTH,
            ],
            Self::UdIq3Xxs => {
                [&[("wq_a", Q6_K), ("shared", Q6_K), ("embed", Q6_K), ("head.", Q6_K)], UNSLOTH]
            }
            Self::Official => [
                &[(ROUTED, FP4), ("attn.w", FP8), ("wq_b", FP8), ("shared", FP8), ("engram.wkv", FP8)],
                &[("hc_", F32), ("ape", F32), (ANY, BF16)],
            ],
            Self::Mlx4Bit => [&[(ROUTED, FP4)], MLX],
            Self::Mlx2BitDq => [const { &[("{n}.w1", affine(2, 32)), (ROUTED, affine(2, 64))] }, MLX],
        }
    }

    pub(super) fn format(self, spec: &Spec, generation: Generation) -> Format {
        match spec.kind {
            Kind::Table => self.convention().map_or(Format::Q8_0, |_| Format::MXFP8),
            Kind::ExpertIds(_) if self.convention().is_some() => Format::I64,
            Kind::ExpertIds(_) => Format::I32,
            Kind::Constant if spec.role() == Role::Norms && self.convention().is_some() => Format::BF16,
            Kind::Constant if !spec.name.ends_with("ape") => Format::F32,
            _ => {
                let mut rows = self.tables().into_iter().flatten();
                match rows.find(|(part, _)| spec.name.contains(part)).expect("the last row takes any").1 {
                    Format::OFFICIAL_FP8 if generation == Generation::V41 => Format::V41_FP8,
                    format => format,
                }
            }
        }
    }
}
