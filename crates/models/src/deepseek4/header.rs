//! Turns a config back into metadata keys, for the GGUF headers and `config.json` files that minke writes.

use minke_formats::gguf::Value;
use serde_json::json;

use super::config::{self, Config, Generation, LayerConfig};
use super::sharing;
use crate::keys::{self, Key};
use crate::yarn::Yarn;

impl Config {
    /// The metadata keys to write, with the types that llama.cpp's converter gives them.
    pub fn keys(&self) -> Vec<(Key, Value)> {
        let count = |value: usize| Value::U32(value as u32);
        let limits = |limit_of: fn(&LayerConfig) -> f32| {
            Value::F32s(
                self.layers
                    .iter()
                    .map(limit_of)
                    .map(|limit| if limit == f32::MAX { 0.0 } else { limit })
                    .collect(),
            )
        };
        let mut all = vec![
            (keys::LAYERS, count(self.layers.len())),
            (keys::CONTEXT, count(self.context)),
            (keys::HIDDEN, count(self.hidden)),
            (keys::VOCABULARY, count(self.vocabulary)),
            (keys::HEADS, count(self.heads)),
            (keys::KV_HEADS, count(1)),
            (keys::HEAD_DIM, count(self.head_dim)),
            (keys::VALUE_LENGTH, count(self.head_dim)),
            (Key("", "embedding_length_out"), count(self.streams * self.hidden)),
            (keys::NORM_EPS, Value::F32(self.norm_eps)),
            (config::ROPE_BASE, Value::F32(self.rope_base)),
            (keys::ROPE_DIMS, count(self.rope_dims)),
            (config::COMPRESS_ROPE_BASE, Value::F32(self.compress_rope_base)),
            (keys::Q_RANK, count(self.q_rank)),
            (config::O_GROUPS, count(self.o_groups)),
            (config::O_RANK, count(self.o_rank)),
            (config::WINDOW, count(self.window)),
            (config::RATIOS, Value::I32s(self.layers.iter().map(|layer| layer.ratio as i32).collect())),
            (config::INDEX_HEADS, count(self.index_heads)),
            (config::INDEX_DIM, count(self.index_dim)),
            (config::INDEX_TOP_K, count(self.index_top_k)),
            (keys::EXPERTS, count(self.experts)),
            (keys::EXPERTS_PER_TOKEN, count(self.experts_per_token)),
            (keys::SHARED, count(self.shared)),
            (keys::EXPERT_WIDTH, count(self.expert_width)),
            (keys::ROUTE_SCALE, Value::F32(self.route_scale)),
            (keys::ROUTE_NORM, Value::Bool(true)),
            (keys::SCORING, Value::U32(config::SQRT_SOFTPLUS)),
            (config::HASH_LAYERS, count(self.layers.iter().filter(|layer| layer.hashed).count())),
            (config::ROUTED_LIMIT, limits(|layer| layer.routed_limit)),
            (config::SHARED_LIMIT, limits(|layer| layer.shared_limit)),
            (config::STREAMS, count(self.streams)),
            (config::SINKHORN_ROUNDS, count(self.sinkhorn_rounds)),
            (config::STREAM_EPS, Value::F32(self.stream_eps)),
        ];
        all.extend(self.yarn.iter().flat_map(Yarn::keys));
        if self.generation == Generation::V41 {
            all.extend(
                sharing::keys(self).into_iter().chain(self.engram.iter().flat_map(|engram| engram.keys())),
            );
        }
        all
    }

    /// The config as the official `config.json` spells it.
    pub fn to_json(&self) -> serde_json::Value {
        let mut json = json!({});
        for (Key(names, _), value) in self.keys() {
            if let Some(name) = keys::usual(names) {
                *name.split('.').fold(&mut json, |object, member| &mut object[member]) = value.into();
            }
        }
        json[keys::SCORING.0] = json!("sqrtsoftplus");
        json[config::ROUTED_LIMIT.0] = json!(self.layers[0].routed_limit);
        let (class, kind) = match self.generation {
            Generation::V4 => ("DeepseekV4ForCausalLM", "deepseek_v4"),
            Generation::V41 => {
                json = json!({ "text_config": json });
                ("DeepseekV41ForCausalLM", "deepseek_v41")
            }
        };
        json["architectures"] = json!([class]);
        json["model_type"] = json!(kind);
        json["bos_token_id"] = json!(0);
        json["eos_token_id"] = json!(1);
        json
    }
}
