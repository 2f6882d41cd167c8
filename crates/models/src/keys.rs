//! Hyperparameters, which `config.json` and GGUF spell differently.

use std::ops::RangeInclusive;

use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Container, Error, FromMetadata, Result};

use crate::rope::{Scaling, Supported};

/// A hyperparameter's name in `config.json`, then its name in a GGUF after the architecture prefix. `|` separates
/// alternative spellings, and an empty name means that the container has no such key.
#[derive(Clone, Copy)]
pub(crate) struct Key(pub &'static str, pub &'static str);

pub(crate) const LAYERS: Key = Key("num_hidden_layers", "block_count");
pub(crate) const HIDDEN: Key = Key("hidden_size", "embedding_length");
pub(crate) const HEADS: Key = Key("num_attention_heads", "attention.head_count");
pub(crate) const KV_HEADS: Key = Key("num_key_value_heads", "attention.head_count_kv");
pub(crate) const HEAD_DIM: Key = Key("head_dim", "attention.key_length");
pub(crate) const VALUE_LENGTH: Key = Key("", "attention.value_length");
pub(crate) const CONTEXT: Key = Key("max_position_embeddings", "context_length");
pub(crate) const VOCABULARY: Key = Key("vocab_size", "vocab_size");
pub(crate) const NORM_EPS: Key = Key("rms_norm_eps", "attention.layer_norm_rms_epsilon");
pub(crate) const ROPE_BASE: Key =
    Key("rope_scaling.rope_theta|rope_parameters.rope_theta|rope_theta", "rope.freq_base");
pub(crate) const MLP_WIDTH: Key = Key("intermediate_size", "feed_forward_length");
pub(crate) const ROPE_DIMS: Key = Key("qk_rope_head_dim", "rope.dimension_count");
pub(crate) const Q_RANK: Key = Key("q_lora_rank", "attention.q_lora_rank");
pub(crate) const EXPERTS: Key = Key("n_routed_experts", "expert_count");
pub(crate) const EXPERTS_PER_TOKEN: Key = Key("num_experts_per_tok", "expert_used_count");
pub(crate) const SHARED: Key = Key("n_shared_experts", "expert_shared_count");
pub(crate) const EXPERT_WIDTH: Key = Key("moe_intermediate_size", "expert_feed_forward_length");
pub(crate) const ROUTE_SCALE: Key = Key("routed_scaling_factor", "expert_weights_scale");
pub(crate) const ROUTE_NORM: Key = Key("norm_topk_prob", "expert_weights_norm");
pub(crate) const SCORING: Key = Key("scoring_func", "expert_gating_func");

// Far above any published model, and low enough that a width times a number of layers, heads or experts fits 32 bits.
pub(crate) const MAX_LAYERS: usize = 1024;
pub(crate) const MAX_HEADS: usize = 1024;
pub(crate) const MAX_WIDTH: usize = 1 << 17;
pub(crate) const MAX_EXPERTS_PER_TOKEN: usize = 64;
pub(crate) const MAX_CONTEXT: usize = 1 << 28;
const MAX_VOCABULARY: usize = 1 << 22;

/// Reads and range-checks a checkpoint's hyperparameters, in either container.
pub(crate) struct Keys<'a> {
    checkpoint: &'a Checkpoint,
    architecture: &'static str,
}

impl<'a> Keys<'a> {
    pub fn new(checkpoint: &'a Checkpoint, architecture: &'static str) -> Self {
        Self { checkpoint, architecture }
    }

    pub fn is_gguf(&self) -> bool {
        self.checkpoint.container() == Container::Gguf
    }

    /// The spelling of a key that the checkpoint has, or else the usual one. V4.1 nests its config under `text_config`,
    /// and the converter of ds4 (antirez/ds4) keeps `config.json`'s names in a GGUF.
    fn name(&self, Key(json, gguf): Key) -> String {
        let prefix = format!("{}.", self.architecture);
        let places = if self.is_gguf() {
            [(&*prefix, gguf), (&*prefix, json)]
        } else {
            [("", json), ("text_config.", json)]
        };
        let names = places
            .into_iter()
            .flat_map(|(root, names)| names.split('|').map(move |name| format!("{root}{name}")));
        names.min_by_key(|name| self.checkpoint.config().raw(name).is_none()).expect("a key has a name")
    }

    pub fn has(&self, key: Key) -> bool {
        self.checkpoint.config().raw(&self.name(key)).is_some()
    }

    /// Whether `config.json` has the key with the value null, which to `transformers` is not the same as leaving it out.
    pub fn is_null(&self, Key(json, _): Key) -> bool {
        self.checkpoint.config().entries().any(|(name, value)| name == json && value.is_null())
    }

    pub fn optional<T: FromMetadata<'a>>(&self, key: Key) -> Result<Option<T>> {
        self.checkpoint.config().optional(&self.name(key))
    }

    pub fn get<T: FromMetadata<'a>>(&self, key: Key) -> Result<T> {
        self.checkpoint.config().get(&self.name(key))
    }

    pub fn bad(&self, key: Key, expected: impl Into<String>) -> Error {
        self.checkpoint.config().bad(&self.name(key), expected)
    }

    /// Fails unless `holds`; `expected` continues "must be …".
    pub fn require(&self, key: Key, holds: bool, expected: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.bad(key, expected)) }
    }

    pub fn count(&self, key: Key, range: RangeInclusive<usize>) -> Result<usize> {
        let value = self.get(key)?;
        self.require(key, range.contains(&value), &format!("from {} to {}", range.start(), range.end()))
            .map(|()| value)
    }

    /// A dimension that kernels read four values at a time, so it must be a multiple of 4.
    pub fn width(&self, key: Key, max: usize) -> Result<usize> {
        let value = self.count(key, 4..=max)?;
        self.require(key, value.is_multiple_of(4), "a multiple of 4").map(|()| value)
    }

    pub fn positive(&self, key: Key) -> Result<f32> {
        let value = self.get(key)?;
        self.require(key, value > 0.0, "above 0").map(|()| value)
    }

    pub fn positive_or(&self, key: Key, default: f32) -> Result<f32> {
        if self.has(key) { self.positive(key) } else { Ok(default) }
    }

    /// Requires a key to be absent or equal to `only`. Any other value is reported as an unsupported model, not as a
    /// damaged file.
    pub fn fixed<T: FromMetadata<'a> + PartialEq + std::fmt::Debug>(&self, key: Key, only: T) -> Result<()> {
        let Some(found) = self.optional::<T>(key)?.filter(|found| *found != only) else { return Ok(()) };
        let what = format!("{:?} set to {:.60} in place of {only:?}", self.name(key), format!("{found:?}"));
        Err(self.checkpoint.unsupported(what, "use another model"))
    }

    /// The checkpoint's RoPE scaling, if it has one. One that is not `supported` is refused.
    pub fn rope_scaling(&self, supported: Supported) -> Result<Option<Scaling<'a>>> {
        crate::rope::scaling(self.checkpoint, self.architecture, supported)
    }

    /// The vocabulary size. Most GGUFs have no key for it, so it comes from the embedding's shape.
    pub fn vocabulary(&self) -> Result<usize> {
        if self.is_gguf() && !self.has(VOCABULARY) {
            return Ok(self.checkpoint.tensor("token_embd.weight")?.rows().min(MAX_VOCABULARY));
        }
        self.count(VOCABULARY, 1..=MAX_VOCABULARY)
    }

    /// Whether the word embeddings are tied: the embedding matrix also serves as the LM head.
    pub fn tied(&self, gguf_may_tie: bool) -> Result<bool> {
        if crate::lm_head::is_left_out(self.checkpoint) {
            return Ok(true);
        }
        if self.is_gguf() {
            return Ok(gguf_may_tie && !self.checkpoint.has("output.weight"));
        }
        Ok(self.optional(Key("tie_word_embeddings", ""))?.unwrap_or(false) && !self.has_distinct_head())
    }

    /// Whether the file has an LM head that is no copy of the embedding. `transformers` then uses it, whatever the config says.
    fn has_distinct_head(&self) -> bool {
        let [Ok(head), Ok(embedding)] =
            ["lm_head.weight", "model.embed_tokens.weight"].map(|name| self.checkpoint.tensor(name))
        else {
            return false;
        };
        let mut planes = head.planes().iter().zip(embedding.planes());
        head.format() != embedding.format() || planes.any(|(head, embedding)| head[..] != embedding[..])
    }
}

/// The first of a key's `|`-separated spellings, or `None` if it has none.
pub(crate) fn usual(names: &str) -> Option<&str> {
    names.split('|').next().filter(|name| !name.is_empty())
}

/// Turns keys into GGUF header entries, leaving out those that have no GGUF name.
pub(crate) fn in_gguf(architecture: &str, keys: Vec<(Key, Value)>) -> Vec<(String, Value)> {
    let entries = keys
        .into_iter()
        .filter_map(|(Key(_, names), value)| Some((format!("{architecture}.{}", usual(names)?), value)));
    let general = [("architecture", architecture), ("quantized_by", "minke")];
    general
        .map(|(key, value)| (format!("general.{key}"), Value::String(value.to_owned())))
        .into_iter()
        .chain(entries)
        .collect()
}

/// RoPE's inverse frequencies before any scaling: radians per position for each pair of dimensions.
pub(crate) fn frequencies(base: f32, dims: usize) -> Vec<f64> {
    (0..dims / 2).map(|pair| f64::from(base).powf(-2.0 * pair as f64 / dims as f64)).collect()
}
