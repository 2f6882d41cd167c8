"""Writes a Llama-style checkpoint with SmolLM2's kind of tokenizer as a GGUF, through the `gguf` package."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "mixtral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "granite": gguf.MODEL_ARCH.GRANITE,
    "granitemoe": gguf.MODEL_ARCH.GRANITE_MOE,
}


def convert(
    folder: Path, out: Path, matrices: gguf.GGMLQuantizationType, pooling: gguf.PoolingType | None = None
) -> None:
    """With `pooling`, it is an embedding model, which has no LM head."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    config = model.config
    writer = gguf.GGUFWriter(out, gguf.MODEL_ARCH_NAMES[ARCHITECTURES[config.model_type]])
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    add_rope(writer, model)
    add_family_keys(writer, config)
    add_tokenizer(writer, folder)
    if pooling is not None:
        writer.add_pooling_type(pooling)
        del model.lm_head
    for name, values in tensors(model):
        is_matrix = values.ndim >= 2 and "gate_inp" not in name
        kind = matrices if is_matrix else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    finish(writer)


def add_rope(writer: Any, model: Any) -> None:
    rope = model.config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "llama3":
        scaled = model.model.rotary_emb.inv_freq
        pairs = scaled.new_tensor(range(len(scaled))) / len(scaled)
        writer.add_tensor("rope_freqs.weight", (rope["rope_theta"] ** -pairs / scaled).numpy())
    elif rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if "attention_factor" in rope:
        # llama.cpp multiplies YaRN's usual factor by this.
        usual = 1 + 0.1 * math.log(rope["factor"])
        writer.add_rope_scaling_attn_factors(rope["attention_factor"] / usual)


def add_family_keys(writer: Any, config: Any) -> None:
    if getattr(config, "sliding_window", None):
        writer.add_sliding_window(config.sliding_window)
        if hasattr(config, "layer_types"):
            writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config.layer_types])
    if hasattr(config, "num_local_experts"):
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
    if config.model_type == "qwen3_moe":
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    if config.model_type.startswith("granite"):
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def tensors(model: Any) -> Iterator[tuple[str, Any]]:
    """Each tensor under its name in a GGUF."""
    config = model.config
    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        if (".q_proj." in name or ".k_proj." in name) and not config.model_type.startswith("qwen"):
            # In these families' GGUFs, the two values that RoPE rotates together are neighbours.
            halves = values.reshape(-1, 2, config.head_dim // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        block = f"blk.{name.split('.')[2]}" if ".layers." in name else None
        if name.endswith("experts.gate_up_proj"):
            width = values.shape[1] // 2
            yield f"{block}.ffn_gate_exps.weight", values[:, :width].copy()
            yield f"{block}.ffn_up_exps.weight", values[:, width:].copy()
        elif name.endswith("experts.down_proj"):
            yield f"{block}.ffn_down_exps.weight", values
        elif name.endswith("router.weight"):
            yield f"{block}.ffn_gate_inp.weight", values
        else:
            yield names.get_name(name, [".weight", ".bias"]), values


def add_tokenizer(writer: Any, folder: Path) -> None:
    saved = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    added = {token["content"]: token["id"] for token in saved["added_tokens"]}
    ids = saved["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.__getitem__)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in added else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in saved["model"]["merges"]])
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    # In a GGUF, only the EOS can be appended to every text.
    appended = tokenizer.encode("")
    writer.add_eos_token_id(appended[0] if appended else tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    if appended:
        writer.add_add_eos_token(True)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
