//! What sets the Llama-style families apart, beyond what their files state.

use crate::Family;

/// The facts about a family that its modelling code fixes, in `transformers` and in llama.cpp.
#[derive(Clone, Copy)]
pub(crate) struct Architecture {
    pub family: Family,
    /// llama.cpp's name for it, which starts its keys in a GGUF.
    pub gguf_name: &'static str,
    /// Whether llama.cpp's converter permutes the query and key rows, so that RoPE rotates adjacent dimensions together.
    pub is_permuted_in_gguf: bool,
    pub biases: Biases,
    /// Whether each query and key head gets an RMSNorm before RoPE.
    pub has_qk_norm: bool,
    /// The head dimension where `config.json` has none. `None` is the hidden size over the number of heads.
    pub default_head_dim: Option<usize>,
    /// RoPE's base where `config.json` has none.
    pub default_rope_base: f32,
    pub sliding: Sliding,
    /// The sliding window where `config.json` has no such key, not even with the value null.
    pub default_window: Option<usize>,
    pub routing: Option<Routing>,
    /// Whether it has Granite's multipliers on the embedding, the attention logits, the residual branches and the logits.
    pub has_multipliers: bool,
}

/// Which of attention's projections have a bias.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Biases {
    Never,
    /// Query, key and value always do.
    Qkv,
    /// All four do if `attention_bias` is set.
    Configured,
}

/// Which layers `config.json` gives a sliding window, unless it lists them in `layer_types`, which `transformers`
/// reads only for the families without experts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sliding {
    Never,
    /// All, unless `sliding_window` is null.
    All,
    /// All, if `use_sliding_window` is set.
    AllIfEnabled,
    /// Those from `max_window_layers` on, if `use_sliding_window` is set.
    LaterIfEnabled,
}

/// How a mixture of experts weighs the selected experts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Routing {
    /// A softmax over all experts, then the top k, which are normalised if `norm_topk_prob` is set.
    SoftmaxThenTopK,
    /// The top k logits, then a softmax over those. The experts are `intermediate_size` wide.
    TopKThenSoftmax,
}

pub(crate) const LLAMA: Architecture = Architecture {
    family: Family::Llama,
    gguf_name: "llama",
    is_permuted_in_gguf: true,
    biases: Biases::Configured,
    has_qk_norm: false,
    default_head_dim: None,
    default_rope_base: 10_000.0,
    sliding: Sliding::Never,
    default_window: Some(4096),
    routing: None,
    has_multipliers: false,
};

pub(crate) const MISTRAL: Architecture =
    Architecture { family: Family::Mistral, biases: Biases::Never, sliding: Sliding::All, ..LLAMA };

pub(crate) const MIXTRAL: Architecture = Architecture {
    family: Family::Mixtral,
    default_rope_base: 1e6,
    default_window: None,
    routing: Some(Routing::TopKThenSoftmax),
    ..MISTRAL
};

pub(crate) const QWEN2: Architecture = Architecture {
    family: Family::Qwen2,
    gguf_name: "qwen2",
    is_permuted_in_gguf: false,
    biases: Biases::Qkv,
    sliding: Sliding::LaterIfEnabled,
    ..LLAMA
};

pub(crate) const QWEN3: Architecture = Architecture {
    family: Family::Qwen3,
    gguf_name: "qwen3",
    biases: Biases::Configured,
    has_qk_norm: true,
    default_head_dim: Some(128),
    ..QWEN2
};

pub(crate) const QWEN3_MOE: Architecture = Architecture {
    family: Family::Qwen3Moe,
    gguf_name: "qwen3moe",
    default_head_dim: None,
    sliding: Sliding::AllIfEnabled,
    routing: Some(Routing::SoftmaxThenTopK),
    ..QWEN3
};

pub(crate) const GRANITE: Architecture =
    Architecture { family: Family::Granite, gguf_name: "granite", has_multipliers: true, ..LLAMA };

pub(crate) const GRANITE_MOE: Architecture = Architecture {
    family: Family::GraniteMoe,
    gguf_name: "granitemoe",
    routing: Some(Routing::TopKThenSoftmax),
    ..GRANITE
};
