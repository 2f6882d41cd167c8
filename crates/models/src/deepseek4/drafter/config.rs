//! A drafter's hyperparameters. Its widths are the target model's. Its file adds a few keys, which each publisher
//! spells differently.

use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Result};
use minke_graph::ops::MAX_EXPERTS;

use super::MAX_DRAFT_TOKENS;
use crate::deepseek4::config::{self as target, Generation, LayerConfig};
use crate::keys::{MAX_EXPERTS_PER_TOKEN, MAX_LAYERS, MAX_WIDTH};

/// The prefixes of DSpark's keys: in `config.json`, in the GGUFs of ds4 and its forks, and in llama.cpp's.
const ROOTS: [&str; 6] =
    ["dspark_", "text_config.dspark_", "dspark.", "deepseek4.dspark.", "deepseek41.dspark.", "dflash."];
const BLOCK: &str = "block_size";
const NOISE: &str = "noise_token_id";
const TARGET_LAYERS: &str = "target_layer_ids|target_layers";
const RANK: &str = "markov_rank";
/// Written but never read: not every file has this key, and the router's shape gives the number.
const EXPERTS: &str = "n_routed_experts";
const EXPERTS_PER_TOKEN: &str = "num_experts_per_tok|n_expert_used|expert_used_count";

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// The drafter's layers, described as a model of their own.
    pub body: target::Config,
    /// The index that the file gives the drafter's first layer.
    pub first: usize,
    pub method: Method,
}

#[derive(Clone, Debug)]
pub(crate) enum Method {
    DSpark(DSparkConfig),
    /// `joined` says that `e_proj` and `h_proj` are one tensor, as in llama.cpp's files.
    Mtp {
        joined: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct DSparkConfig {
    /// Rows in a draft block.
    pub block: usize,
    /// The id of the noise (mask) token.
    pub noise: u32,
    /// The layers of the target model whose input DSpark reads.
    pub target_layers: Vec<usize>,
    /// The rank of the Markov head.
    pub rank: usize,
}

/// The name of a tensor that only a drafter has.
pub(super) fn marker_tensor(checkpoint: &Checkpoint) -> Option<&str> {
    checkpoint.names().find(|name| name.contains("markov_") || name.ends_with(".enorm.weight"))
}

/// Whether the drafter's tensors are named `mtp.*`. llama.cpp names them `blk.*`, like a target model's.
pub(super) fn has_mtp_prefix(checkpoint: &Checkpoint) -> bool {
    marker_tensor(checkpoint).is_some_and(|name| name.contains("mtp."))
}

impl Config {
    /// A drafter of `layers` sliding-window layers, with as many experts as the target model.
    pub fn new(target: &target::Config, layers: usize, method: Method) -> Self {
        let last = target.layers[target.layers.len() - 1];
        let body = target::Config {
            layers: vec![LayerConfig::new(0, false, [last.routed_limit, last.shared_limit]); layers],
            // DSpark's rows attend to their whole draft block as well as a full sliding window.
            window: target.window + if let Method::DSpark(dspark) = &method { dspark.block } else { 0 },
            candidate_config: None,
            engram: None,
            ..target.clone()
        };
        Self { body, first: 0, method }
    }

    pub fn read(checkpoint: &Checkpoint, target: &target::Config) -> Result<Self> {
        let advice = "pass the DSpark or MTP file that was published with the model";
        let marker = marker_tensor(checkpoint).ok_or_else(|| checkpoint.unsupported("no drafter", advice))?;
        let is_mtp = !marker.contains("markov_");
        if is_mtp && target.generation != Generation::V4 {
            return Err(checkpoint.unsupported("an MTP drafter, which is for DeepSeek-V4", advice));
        }
        let prefix = match marker.split('.').find_map(|part| part.parse::<u16>().ok()) {
            _ if has_mtp_prefix(checkpoint) => "mtp.".to_owned(),
            Some(layer) if is_mtp => format!("blk.{layer}."),
            _ => "blk.".to_owned(),
        };
        let names_ending_in = |ends: [&'static str; 2]| {
            let names = checkpoint.names().filter(|name| name.contains(&prefix));
            Vec::from_iter(names.filter(|name| ends.iter().any(|end| name.ends_with(end))))
        };
        let routers = names_ending_in(["ffn.gate.weight", "ffn_gate_inp.weight"]);
        if !(1..=MAX_LAYERS).contains(&routers.len()) {
            return Err(checkpoint.unsupported("a drafter for another kind of model", advice));
        }

        let mut config = match is_mtp {
            true => Self::new(target, 1, Method::Mtp { joined: marker.contains("nextn.") }),
            false => {
                Self::new(target, routers.len(), Method::DSpark(DSparkConfig::read(checkpoint, target)?))
            }
        };
        let numbers =
            routers.iter().filter_map(|name| name.split('.').find_map(|part| part.parse::<u16>().ok()));
        config.first = numbers.min().unwrap_or(0).into();
        config.body.image_bias = !names_ending_in(["bias_vl", "exp_probs_b_vl.bias"]).is_empty();
        config.body.experts = checkpoint.tensor(routers[0])?.rows().min(MAX_EXPERTS);
        let key = key(checkpoint, EXPERTS_PER_TOKEN);
        let keys = checkpoint.config();
        let most = config.body.experts.min(MAX_EXPERTS_PER_TOKEN);
        config.body.experts_per_token = keys.optional(&key)?.unwrap_or(target.experts_per_token.min(most));
        match (1..=most).contains(&config.body.experts_per_token) {
            true => Ok(config),
            false => Err(keys.bad(&key, format!("from 1 to {most}"))),
        }
    }

    /// The index that the file gives the drafter's last layer.
    pub fn last(&self) -> usize {
        self.first + self.body.layers.len() - 1
    }

    /// DSpark's metadata keys to write, without their prefix. MTP has none.
    pub fn keys(&self) -> Vec<(&'static str, Value)> {
        let Method::DSpark(DSparkConfig { block, noise, target_layers, rank }) = &self.method else {
            return Vec::new();
        };
        let named = target_layers
            .iter()
            .map(|&target_layer| target_layer as u32 - u32::from(self.body.generation == Generation::V4));
        let [block, rank, experts, experts_per_token] =
            [*block, *rank, self.body.experts, self.body.experts_per_token]
                .map(|count| Value::U32(count as u32));
        let values =
            [block, Value::U32(*noise), Value::U32s(named.collect()), rank, experts, experts_per_token];
        [BLOCK, NOISE, TARGET_LAYERS, RANK, EXPERTS, EXPERTS_PER_TOKEN]
            .into_iter()
            .flat_map(crate::keys::usual)
            .zip(values)
            .collect()
    }
}

impl DSparkConfig {
    fn read(checkpoint: &Checkpoint, target: &target::Config) -> Result<Self> {
        let keys = checkpoint.config();
        let within = |key: &str, value: usize, min: usize, max: usize| match (min..=max).contains(&value) {
            true => Ok(value),
            false => Err(keys.bad(key, format!("from {min} to {max}"))),
        };
        let [block, mut noise, target_layers, rank] =
            [BLOCK, NOISE, TARGET_LAYERS, RANK].map(|names| key(checkpoint, names));
        let is_dflash = target_layers.starts_with("dflash.");
        if is_dflash {
            noise = "tokenizer.ggml.mask_token_id".to_owned();
        }

        // V4's files name the layers whose output DSpark reads, so their indices shift by one, except in llama.cpp's
        // files. V4.1's name those whose input it reads, and never the streams after the last layer.
        let is_v4 = target.generation == Generation::V4;
        let shift = usize::from(is_v4 && !is_dflash);
        let last = target.layers.len() - usize::from(!is_v4);
        let layers: Vec<usize> = keys.get(&target_layers)?;
        if !layers.is_sorted_by(|a, b| a < b) || layers.last().is_none_or(|&layer| layer > last - shift) {
            return Err(keys.bad(
                &target_layers,
                format!("an ascending list of the model's layers, up to {}", last - shift),
            ));
        }
        let width = if is_dflash { checkpoint.tensor("markov_w1.weight")?.cols() } else { keys.get(&rank)? };
        if !(4..=MAX_WIDTH).contains(&width) || !width.is_multiple_of(4) {
            return Err(keys.bad(&rank, format!("a multiple of 4, up to {MAX_WIDTH}")));
        }
        Ok(Self {
            block: within(&block, keys.get(&block)?, 1, MAX_DRAFT_TOKENS)?,
            noise: within(&noise, keys.get(&noise)?, 0, target.vocabulary - 1)? as u32,
            target_layers: layers.iter().map(|layer| layer + shift).collect(),
            rank: width,
        })
    }
}

/// The spelling of a key that the checkpoint has, or else the official one.
fn key(checkpoint: &Checkpoint, names: &str) -> String {
    let all = ROOTS.iter().flat_map(|root| names.split('|').map(move |name| format!("{root}{name}")));
    all.min_by_key(|name| checkpoint.config().raw(name).is_none()).expect("a key has a name")
}
