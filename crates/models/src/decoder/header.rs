//! A Llama-style decoder's hyperparameters as a GGUF header, which llama.cpp must read as minke does.

use minke_formats::gguf::Value;

use super::architecture::Routing;
use super::config::{self, Config};
use super::rope::ATTENTION_FACTOR;
use crate::Family;
use crate::keys::{self, Key};
use crate::yarn::Yarn;

/// What llama.cpp would compute differently, if the model has any such setting.
pub(super) fn beyond_llama_cpp(config: &Config) -> Option<&'static str> {
    let moe = config.moe();
    if config.architecture.routing.is_some() && config.layers.iter().any(|layer| layer.moe.is_none()) {
        Some("dense layers among those with experts")
    } else if moe.is_some_and(|moe| !moe.normalise) {
        Some("expert weights that are not normalised (norm_topk_prob)")
    } else if config.has_output_bias && config.architecture.has_qk_norm {
        Some("attention_bias in a Qwen3")
    } else if config.architecture.family == Family::Qwen2 && config.heads * config.head_dim != config.hidden {
        Some("a head_dim other than hidden_size over the number of heads in a Qwen2")
    } else if config.rope.divisors.is_some() && !config.architecture.is_permuted_in_gguf {
        Some("Llama 3's RoPE scaling in a Qwen")
    } else if config
        .rope
        .yarn
        .is_some_and(|yarn| [yarn.beta_fast, yarn.beta_slow] != [Yarn::BETA_FAST, Yarn::BETA_SLOW])
    {
        Some("YaRN with another beta_fast or beta_slow than the default")
    } else {
        None
    }
}

/// The metadata keys to write, with the types that llama.cpp's converter gives them.
pub(super) fn keys(config: &Config) -> Vec<(Key, Value)> {
    // llama.cpp has no sliding window for these families. Up to the window's length that makes no difference, so the
    // context that it takes by default ends there.
    let context = config.layers.iter().filter_map(|layer| layer.window).fold(config.context, usize::min);
    let mut counts = vec![
        (keys::LAYERS, config.layers.len()),
        (keys::CONTEXT, context),
        (keys::HIDDEN, config.hidden),
        (keys::VOCABULARY, config.vocabulary),
        (keys::MLP_WIDTH, config.mlp_width),
        (keys::HEADS, config.heads),
        (keys::KV_HEADS, config.kv_heads),
        (keys::HEAD_DIM, config.head_dim),
        (keys::VALUE_LENGTH, config.head_dim),
        (Key("", "rope.dimension_count"), config.head_dim),
    ];
    let mut numbers = vec![(keys::NORM_EPS, config.norm_eps), (keys::ROPE_BASE, config.rope.base)];
    if let Some(moe) = config.moe() {
        counts.extend([(config::EXPERTS, moe.experts), (keys::EXPERTS_PER_TOKEN, moe.experts_per_token)]);
        if config.architecture.routing == Some(Routing::SoftmaxThenTopK) {
            counts.push((keys::EXPERT_WIDTH, moe.expert_width));
        }
    }
    if config.architecture.has_multipliers {
        numbers.extend(config.attention_multiplier.map(|scale| (config::ATTENTION_MULTIPLIER, scale)));
        numbers.extend([
            (config::EMBEDDING_MULTIPLIER, config.multipliers.embedding),
            (config::RESIDUAL_MULTIPLIER, config.multipliers.residual),
            (config::LOGITS_DIVISOR, config.multipliers.logits_divisor),
        ]);
    }
    let further_factor = config.rope.attention_factor / config.rope.yarn.map_or(1.0, |yarn| yarn.mscale(1.0));
    if further_factor != 1.0 {
        numbers.push((ATTENTION_FACTOR, further_factor));
    }

    let mut all = Vec::from_iter(counts.into_iter().map(|(key, count)| (key, Value::U32(count as u32))));
    all.extend(numbers.into_iter().map(|(key, number)| (key, Value::F32(number))));
    all.extend(config.rope.yarn.iter().flat_map(Yarn::keys));
    if let Some(factor) = config.rope.linear {
        all.push((Key("", "rope.scaling.type"), Value::String("linear".to_owned())));
        all.push((Key("", "rope.scaling.factor"), Value::F32(factor)));
    }
    let windows = Vec::from_iter(config.layers.iter().map(|layer| layer.window));
    if let Some(&window) = windows.iter().flatten().next() {
        all.push((config::WINDOW, Value::U32(window as u32)));
        all.push((config::WINDOW_PATTERN, Value::Bools(windows.iter().map(Option::is_some).collect())));
    }
    all
}
