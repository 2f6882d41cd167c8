//! The vision encoder's hyperparameters, from `config.json` or an mmproj GGUF.

use minke_formats::{Checkpoint, Result};
use minke_graph::ops::MAX_HEAD_DIM;
use minke_image::Geometry;

use crate::keys::{self, Key, Keys, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};

const LAYERS: Key = Key("vision_config.num_hidden_layers", "vision.block_count");
const WIDTH: Key = Key("vision_config.hidden_size", "vision.embedding_length");
const HEADS: Key = Key("vision_config.num_attention_heads", "vision.attention.head_count");
const MLP_WIDTH: Key = Key("vision_config.intermediate_size", "vision.feed_forward_length");
const PATCH: Key = Key("vision_config.patch_size", "vision.patch_size");
const MERGE: Key = Key("vision_config.downsample_ratio", "vision.projector.scale_factor");
const MIN_PIXELS: Key = Key("vision_config.min_pixels", "vision.image_min_pixels");
const NORM_EPS: Key = Key("vision_config.rms_norm_eps", "vision.attention.layer_norm_epsilon");
// A GGUF stores neither the token limit nor the RoPE base.
const MAX_TOKENS: Key = Key("vision_config.max_image_tokens", "");
const ROPE_BASE: Key = Key("vision_config.rope_theta", "");

pub(super) struct Config {
    pub geometry: Geometry,
    pub layers: usize,
    pub width: usize,
    pub head_dim: usize,
    pub mlp_width: usize,
    pub norm_eps: f32,
    pub rope_base: f32,
    /// The language model's hidden size.
    pub hidden: usize,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint, hidden: usize) -> Result<Self> {
        let keys = Keys::new(checkpoint, "clip");
        let projector = keys.optional::<&str>(Key("", "projector_type|vision.projector_type"))?;
        if !keys.has(LAYERS) || (keys.is_gguf() && projector != Some("deepseek41v")) {
            return Err(checkpoint.unsupported(
                "other contents than V4.1's vision encoder",
                "pass the model's own mmproj file",
            ));
        }
        keys.fixed(Key("", "vision.projection_dim"), hidden)?;

        let width = keys.width(WIDTH, MAX_WIDTH)?;
        let heads = keys.count(HEADS, 1..=MAX_HEADS)?;
        let patch = keys.count(PATCH, 2..=64)?;
        let fits = width.is_multiple_of(8 * heads) && width / heads <= MAX_HEAD_DIM;
        keys.require(
            HEADS,
            fits,
            &format!("such that a head has a multiple of 8 values, up to {MAX_HEAD_DIM}"),
        )?;
        keys.require(PATCH, patch.is_multiple_of(2), "even")?;
        let count_or = |key, range, default| if keys.has(key) { keys.count(key, range) } else { Ok(default) };
        Ok(Self {
            geometry: Geometry {
                patch,
                merge: count_or(MERGE, 1..=8, 3)?,
                max_tokens: count_or(MAX_TOKENS, 4..=1 << 14, 1024)?,
                min_pixels: count_or(MIN_PIXELS, 0..=1 << 26, 544 * 544)?,
            },
            layers: keys.count(LAYERS, 1..=MAX_LAYERS)?,
            width,
            head_dim: width / heads,
            mlp_width: keys.width(MLP_WIDTH, MAX_WIDTH)?,
            norm_eps: keys.positive_or(NORM_EPS, 1e-6)?,
            rope_base: keys.positive_or(ROPE_BASE, 10_000.0)?,
            hidden,
        })
    }

    /// The frequencies of 2-D RoPE: one set for a patch's row in the image, then the same set for its column.
    pub fn frequencies(&self) -> Vec<f64> {
        keys::frequencies(self.rope_base, self.head_dim / 2).repeat(2)
    }
}
