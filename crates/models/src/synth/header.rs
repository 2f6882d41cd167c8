//! The keys of a synthetic model, typed as llama.cpp's converter types them.

use minke_formats::byte_level_alphabet;
use minke_formats::gguf::Value;

use crate::deepseek4::config::{self as v4, ARCHITECTURE, Config};
use crate::keys::{self, Key};

/// BOS and EOS come first, as in the real vocabulary.
const CONTROL_TOKENS: [&str; 8] = [
    "<｜begin▁of▁sentence｜>",
    "<｜end▁of▁sentence｜>",
    "<｜▁pad▁｜>",
    "<｜User｜>",
    "<｜Assistant｜>",
    "<think>",
    "</think>",
    "｜DSML｜",
];
pub(super) const MIN_VOCABULARY: usize = CONTROL_TOKENS.len() + 256 + 1;

pub(super) fn keys(c: &Config) -> Vec<(String, Value)> {
    let count = |value: usize| Value::U32(value as u32);
    let mut model = vec![
        (keys::LAYERS, count(c.layers.len())),
        (keys::CONTEXT, count(c.context)),
        (keys::HIDDEN, count(c.hidden)),
        (keys::VOCABULARY, count(c.vocabulary)),
        (keys::HEADS, count(c.heads)),
        (keys::KV_HEADS, count(1)),
        (keys::HEAD_DIM, count(c.head_dim)),
        (Key("", "attention.value_length"), count(c.head_dim)),
        (Key("", "embedding_length_out"), count(c.streams * c.hidden)),
        (keys::NORM_EPS, Value::F32(c.norm_eps)),
        (keys::ROPE_BASE, Value::F32(c.rope_base)),
        (v4::ROPE_DIMS, count(c.rope_dims)),
        (v4::COMPRESS_ROPE_BASE, Value::F32(c.compress_rope_base)),
        (v4::Q_RANK, count(c.q_rank)),
        (v4::O_GROUPS, count(c.o_groups)),
        (v4::O_RANK, count(c.o_rank)),
        (v4::WINDOW, count(c.window)),
        (v4::RATIOS, Value::I32s(c.layers.iter().map(|layer| layer.ratio as i32).collect())),
        (v4::INDEX_HEADS, count(c.index_heads)),
        (v4::INDEX_DIM, count(c.index_dim)),
        (v4::INDEX_TOP_K, count(c.index_top_k)),
        (v4::EXPERTS, count(c.experts)),
        (v4::CHOSEN, count(c.chosen)),
        (v4::SHARED, count(c.shared)),
        (v4::EXPERT_WIDTH, count(c.expert_width)),
        (v4::ROUTE_SCALE, Value::F32(c.route_scale)),
        (v4::ROUTE_NORM, Value::Bool(true)),
        (v4::SCORING, Value::U32(v4::SQRT_SOFTPLUS)),
        (v4::HASH_LAYERS, count(c.layers.iter().filter(|layer| layer.hashed).count())),
        (v4::ROUTED_LIMIT, Value::F32s(c.layers.iter().map(|layer| layer.routed_limit).collect())),
        (v4::SHARED_LIMIT, Value::F32s(c.layers.iter().map(|layer| layer.shared_limit).collect())),
        (v4::STREAMS, count(c.streams)),
        (v4::SINKHORN_ROUNDS, count(c.sinkhorn_rounds)),
        (v4::STREAM_EPS, Value::F32(c.stream_eps)),
    ];
    if let Some(yarn) = c.yarn {
        model.extend([
            (v4::YARN_TYPE, text("yarn")),
            (v4::YARN_FACTOR, Value::F32(yarn.factor)),
            (v4::YARN_CONTEXT, count(yarn.context)),
            (v4::YARN_FAST, Value::F32(yarn.beta_fast)),
            (v4::YARN_SLOW, Value::F32(yarn.beta_slow)),
        ]);
    }
    let general = [("architecture", text(ARCHITECTURE)), ("name", text("random weights from minke synth"))];
    let general = general.map(|(key, value)| (format!("general.{key}"), value));
    let model = model.into_iter().map(|(Key(_, key), value)| (format!("{ARCHITECTURE}.{key}"), value));
    let tokenizer = tokenizer(c.vocabulary).map(|(key, value)| (format!("tokenizer.ggml.{key}"), value));
    general.into_iter().chain(model).chain(tokenizer).collect()
}

fn text(text: &str) -> Value {
    Value::String(text.to_owned())
}

/// The control tokens, every byte, then ever longer runs of letters.
fn tokenizer(size: usize) -> [(&'static str, Value); 8] {
    const CONTROL: i32 = 3;
    const NORMAL: i32 = 1;
    let bytes = byte_level_alphabet();
    let mut tokens: Vec<_> =
        CONTROL_TOKENS.map(str::to_owned).into_iter().chain(bytes.map(String::from)).collect();
    let mut stems: Vec<_> =
        std::iter::once(bytes[usize::from(b' ')]).chain('a'..='z').map(String::from).collect();
    let mut merges = Vec::new();
    for (stem, letter) in
        (0..).flat_map(|stem| ('a'..='z').map(move |letter| (stem, letter))).take(size - tokens.len())
    {
        merges.push(format!("{} {letter}", stems[stem]));
        stems.push(format!("{}{letter}", stems[stem]));
        tokens.extend(stems.last().cloned());
    }
    [
        ("model", text("gpt2")),
        ("pre", text("joyai-llm")),
        (
            "token_type",
            Value::I32s(
                (0..size).map(|id| if id < CONTROL_TOKENS.len() { CONTROL } else { NORMAL }).collect(),
            ),
        ),
        ("tokens", Value::Strings(tokens)),
        ("merges", Value::Strings(merges)),
        ("bos_token_id", Value::U32(0)),
        ("eos_token_id", Value::U32(1)),
        ("add_bos_token", Value::Bool(false)),
    ]
}
