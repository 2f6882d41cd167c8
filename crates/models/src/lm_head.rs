//! Checkpoints that were saved without their LM head, as many embedding models are.
//!
//! Such a model loads as if its word embeddings were tied, and the engine refuses to compute its logits.

use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Container};

/// minke's own GGUF key, written only if it is false. To llama.cpp, a GGUF without an LM head has tied embeddings.
const GGUF_KEY: &str = "minke.has_lm_head";

/// Whether a checkpoint has no LM head by design. One that has lost it, with a shard for example, is damaged instead.
pub(crate) fn is_left_out(checkpoint: &Checkpoint) -> bool {
    let is_set = |key: &str, value: bool| checkpoint.config().raw(key).is_some_and(|found| *found == value);
    if checkpoint.container() == Container::Gguf {
        return is_set(GGUF_KEY, false);
    }
    // `transformers` saves a backbone, such as `Qwen3Model`, without the prefix `model.`.
    let is_backbone = checkpoint.has("embed_tokens.weight") || checkpoint.sidecar("modules.json").is_some();
    is_backbone
        && !is_set("tie_word_embeddings", true)
        && !checkpoint.names().any(|name| name.ends_with("head.weight"))
}

/// The key that a GGUF of this checkpoint needs, if it has no LM head.
pub(crate) fn to_gguf(checkpoint: &Checkpoint) -> Option<(String, Value)> {
    is_left_out(checkpoint).then(|| (GGUF_KEY.to_owned(), Value::Bool(false)))
}
