//! Which release of DeepSeek-V4 a checkpoint is, who converted it, and the relatives that minke refuses.

use minke_formats::{Checkpoint, Container, Error, ModelPart, Result};

use super::config::{Config, Generation, RATIOS, SHARED_LIMIT};
use super::drafter::Drafter;
use crate::keys::{self, Keys};

/// A release of DeepSeek-V4. All have the same shapes, but their prompts ask for reasoning in different words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revision {
    /// The first release, of April 2026.
    April,
    /// The release named 0731.
    July,
}

impl Revision {
    /// The name that users see.
    pub fn name(self) -> &'static str {
        match self {
            Self::April => "april",
            Self::July => "0731",
        }
    }
}

/// Detects the revision, and says in words what the evidence is. `None` if there is none.
pub(super) fn revision(checkpoint: &Checkpoint, config: &Config) -> Option<(Revision, &'static str)> {
    let has_tensor = |part: &str| checkpoint.names().any(|name| name.contains(part));
    let text = |key: &str| checkpoint.config().raw(key).and_then(|value| value.as_str()).unwrap_or_default();
    let says_0731 = |text: &str| text.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == "0731");
    // The list of compression ratios has one for each layer of the drafter, even where the drafter was left out.
    let listed = Keys::new(checkpoint, Generation::V4.architecture())
        .get::<Vec<usize>>(RATIOS)
        .map_or(0, |ratios| ratios.len());
    let drafter_blocks = listed.saturating_sub(config.layers.len());
    let signs = [
        (
            checkpoint.config().raw("dspark_block_size").is_some() || has_tensor(".main_proj"),
            Revision::July,
            "its DSpark drafter",
        ),
        (has_tensor(".e_proj"), Revision::April, "its MTP drafter"),
        (drafter_blocks == 3, Revision::July, "its list of compression ratios"),
        (text("general.version") == Revision::April.name(), Revision::April, "its metadata"),
        (
            ["general.version", "general.name", "general.basename"].map(text).into_iter().any(says_0731),
            Revision::July,
            "its metadata",
        ),
        (says_0731(checkpoint.title()), Revision::July, "its name"),
        (drafter_blocks == 1, Revision::April, "its list of compression ratios"),
    ];
    signs.into_iter().find_map(|(shown, revision, by)| shown.then_some((revision, by)))
}

/// Detects which converter wrote a GGUF. All use the same tensor names, but their metadata differs in small ways.
pub(super) fn gguf_maker(checkpoint: &Checkpoint, generation: Generation) -> Option<&'static str> {
    let keys = Keys::new(checkpoint, generation.architecture());
    let text = |key| checkpoint.config().raw(key)?.as_str();
    let signs = [
        (text("general.quantized_by").is_some_and(|by| by.eq_ignore_ascii_case("unsloth")), "Unsloth"),
        (keys.has(keys::VOCABULARY) && !keys.has(keys::Key("", SHARED_LIMIT.1)), "ds4"),
        (text("tokenizer.ggml.pre") == Some("deepseek-v3"), "hf2q"),
        (text("general.quantized_by") == Some("minke"), "minke"),
        (text("general.size_label").is_some(), "llama.cpp"),
    ];
    signs
        .into_iter()
        .find_map(|(shown, maker)| (shown && checkpoint.container() == Container::Gguf).then_some(maker))
}

/// Whether the MoE routers have a second bias, for image tokens.
pub(super) fn routes_images(checkpoint: &Checkpoint) -> bool {
    checkpoint.names().any(|name| name.contains("bias_vl") || name.contains("exp_probs_b_vl"))
}

/// Refuses unsupported variants of V4, and files that hold only a drafter. Left to the loader, they would fail on some
/// missing tensor or key, or run and be wrong.
pub(crate) fn refuse_relatives(checkpoint: &Checkpoint) -> Result<()> {
    let has_tensor = |part: &str| checkpoint.names().any(|name| name.contains(part));
    let text = |key: &str| checkpoint.config().raw(key).and_then(|value| value.as_str());
    let is_in_first_layer = |name: &str| ["layers.0.", "blk.0."].iter().any(|layer| name.contains(layer));
    let is_dflash = text("general.architecture") == Some("dflash");
    let only_drafter =
        is_dflash || (Drafter::is_in(checkpoint) && !checkpoint.names().any(is_in_first_layer));
    let is_v41 = text("general.architecture").or(text("model_type")).is_some_and(|name| name.contains("41"));
    let relatives = [
        (
            has_tensor("attn_kv_latent") || has_tensor("attn_compress_"),
            "the tensor names and private FP8 type of an early llama.cpp fork",
            "use a GGUF from llama.cpp, Unsloth or ds4, or the official safetensors",
        ),
        (
            ["moe_quant_algo", "quant_algo"]
                .iter()
                .any(|key| text(&format!("quantization_config.{key}")) == Some("NVFP4")),
            "NVIDIA's NVFP4 weights",
            "use the official checkpoint that they were made from, or a GGUF of it",
        ),
        (
            routes_images(checkpoint) && !is_v41 && !only_drafter,
            "the image routing of DeepSeek-V4-Flash-Vision-Exp",
            "use DeepSeek-V4-Flash or its 0731 release",
        ),
    ];
    let found = relatives.into_iter().find(|(shown, ..)| *shown);
    match found {
        Some((_, what, advice)) => Err(checkpoint.unsupported(what, advice)),
        None if only_drafter => {
            Err(Error::OnlyPart { file: checkpoint.name().to_owned(), part: ModelPart::Drafter })
        }
        None => Ok(()),
    }
}
