//! A drafter has its trunk's widths. Its own file says little more, and each maker in other words.

use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Result};
use minke_graph::ops::MAX_EXPERTS;

use super::MAX_DRAFT_TOKENS;
use crate::deepseek4::config::{self as trunk, Generation, LayerConfig};
use crate::keys::{MAX_CHOSEN, MAX_LAYERS, MAX_WIDTH};

/// Where DSpark's keys start: in `config.json`, in the files of ds4 and its forks, and in llama.cpp's.
const ROOTS: [&str; 6] =
    ["dspark_", "text_config.dspark_", "dspark.", "deepseek4.dspark.", "deepseek41.dspark.", "dflash."];
const BLOCK: &str = "block_size";
const NOISE: &str = "noise_token_id";
const TAPS: &str = "target_layer_ids|target_layers";
const RANK: &str = "markov_rank";
/// Only written: not every file has it, and the router tells.
const EXPERTS: &str = "n_routed_experts";
const CHOSEN: &str = "num_experts_per_tok|n_expert_used|expert_used_count";

#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// Its layers, as if they were a model.
    pub body: trunk::Config,
    /// The number that the file gives the first of them.
    pub first: usize,
    pub method: Method,
}

#[derive(Clone, Debug)]
pub(crate) enum Method {
    DSpark(DSparkConfig),
    Mtp { joined: bool },
}

#[derive(Clone, Debug)]
pub(crate) struct DSparkConfig {
    pub block: usize,
    pub noise: u32,
    /// The layers of the trunk whose input it takes.
    pub taps: Vec<usize>,
    pub rank: usize,
}

/// The name of a tensor that only a drafter has.
pub(super) fn sign(checkpoint: &Checkpoint) -> Option<&str> {
    checkpoint.names().find(|name| name.contains("markov_") || name.ends_with(".enorm.weight"))
}

/// Whether its drafter's tensors stand under `mtp.`. llama.cpp names them as it does a trunk's.
pub(super) fn is_set_apart(checkpoint: &Checkpoint) -> bool {
    sign(checkpoint).is_some_and(|name| name.contains("mtp."))
}

impl Config {
    /// With so many layers, and the trunk's experts.
    pub fn new(trunk: &trunk::Config, layers: usize, method: Method) -> Self {
        let last = trunk.layers[trunk.layers.len() - 1];
        let body = trunk::Config {
            layers: vec![LayerConfig::new(0, false, [last.routed_limit, last.shared_limit]); layers],
            // A block sees itself beside a whole window.
            window: trunk.window + if let Method::DSpark(own) = &method { own.block } else { 0 },
            shortlist: None,
            engram: None,
            ..trunk.clone()
        };
        Self { body, first: 0, method }
    }

    pub fn read(checkpoint: &Checkpoint, trunk: &trunk::Config) -> Result<Self> {
        let advice = "pass the DSpark or MTP file that was published with the model";
        let sign = sign(checkpoint).ok_or_else(|| checkpoint.unsupported("no drafter", advice))?;
        let is_mtp = !sign.contains("markov_");
        if is_mtp && trunk.generation != Generation::V4 {
            return Err(checkpoint.unsupported("an MTP drafter, which is for DeepSeek-V4", advice));
        }
        let prefix = match sign.split('.').find_map(|part| part.parse::<u16>().ok()) {
            _ if is_set_apart(checkpoint) => "mtp.".to_owned(),
            Some(layer) if is_mtp => format!("blk.{layer}."),
            _ => "blk.".to_owned(),
        };
        let own = |ends: [&'static str; 2]| {
            let names = checkpoint.names().filter(|name| name.contains(&prefix));
            Vec::from_iter(names.filter(|name| ends.iter().any(|end| name.ends_with(end))))
        };
        let routers = own(["ffn.gate.weight", "ffn_gate_inp.weight"]);
        if !(1..=MAX_LAYERS).contains(&routers.len()) {
            return Err(checkpoint.unsupported("a drafter for another kind of model", advice));
        }

        let mut config = match is_mtp {
            true => Self::new(trunk, 1, Method::Mtp { joined: sign.contains("nextn.") }),
            false => Self::new(trunk, routers.len(), Method::DSpark(DSparkConfig::read(checkpoint, trunk)?)),
        };
        let numbers =
            routers.iter().filter_map(|name| name.split('.').find_map(|part| part.parse::<u16>().ok()));
        config.first = numbers.min().unwrap_or(0).into();
        config.body.image_bias = !own(["bias_vl", "exp_probs_b_vl.bias"]).is_empty();
        config.body.experts = checkpoint.tensor(routers[0])?.rows().min(MAX_EXPERTS);
        let (key, keys, most) =
            (key(checkpoint, CHOSEN), checkpoint.config(), config.body.experts.min(MAX_CHOSEN));
        config.body.chosen = keys.optional(&key)?.unwrap_or(trunk.chosen.min(most));
        match (1..=most).contains(&config.body.chosen) {
            true => Ok(config),
            false => Err(keys.bad(&key, format!("from 1 to {most}"))),
        }
    }

    /// The number of its last layer.
    pub fn last(&self) -> usize {
        self.first + self.body.layers.len() - 1
    }

    /// DSpark's keys, without their root.
    pub fn keys(&self) -> Vec<(&'static str, Value)> {
        let Method::DSpark(DSparkConfig { block, noise, taps, rank }) = &self.method else {
            return Vec::new();
        };
        let named = taps.iter().map(|&tap| tap as u32 - u32::from(self.body.generation == Generation::V4));
        let [block, rank, experts, chosen] =
            [*block, *rank, self.body.experts, self.body.chosen].map(|count| Value::U32(count as u32));
        let values = [block, Value::U32(*noise), Value::U32s(named.collect()), rank, experts, chosen];
        [BLOCK, NOISE, TAPS, RANK, EXPERTS, CHOSEN]
            .into_iter()
            .flat_map(crate::keys::usual)
            .zip(values)
            .collect()
    }
}

impl DSparkConfig {
    fn read(checkpoint: &Checkpoint, trunk: &trunk::Config) -> Result<Self> {
        let keys = checkpoint.config();
        let within = |key: &str, value: usize, min: usize, max: usize| match (min..=max).contains(&value) {
            true => Ok(value),
            false => Err(keys.bad(key, format!("from {min} to {max}"))),
        };
        let [block, mut noise, taps, rank] = [BLOCK, NOISE, TAPS, RANK].map(|names| key(checkpoint, names));
        let is_dflash = taps.starts_with("dflash.");
        if is_dflash {
            noise = "tokenizer.ggml.mask_token_id".to_owned();
        }

        // V4 names the layers whose output it takes, except in llama.cpp's files. V4.1 takes nothing after its last.
        let is_v4 = trunk.generation == Generation::V4;
        let (shift, last) = (usize::from(is_v4 && !is_dflash), trunk.layers.len() - usize::from(!is_v4));
        let layers: Vec<usize> = keys.get(&taps)?;
        if !layers.is_sorted_by(|a, b| a < b) || layers.last().is_none_or(|&layer| layer > last - shift) {
            return Err(
                keys.bad(&taps, format!("an ascending list of the model's layers, up to {}", last - shift))
            );
        }
        let width = if is_dflash { checkpoint.tensor("markov_w1.weight")?.cols() } else { keys.get(&rank)? };
        if !(4..=MAX_WIDTH).contains(&width) || !width.is_multiple_of(4) {
            return Err(keys.bad(&rank, format!("a multiple of 4, up to {MAX_WIDTH}")));
        }
        Ok(Self {
            block: within(&block, keys.get(&block)?, 1, MAX_DRAFT_TOKENS)?,
            noise: within(&noise, keys.get(&noise)?, 0, trunk.vocabulary - 1)? as u32,
            taps: layers.iter().map(|layer| layer + shift).collect(),
            rank: width,
        })
    }
}

/// The spelling that a file has, or else the official one.
fn key(checkpoint: &Checkpoint, names: &str) -> String {
    let all = ROOTS.iter().flat_map(|root| names.split('|').map(move |name| format!("{root}{name}")));
    all.min_by_key(|name| checkpoint.config().raw(name).is_none()).expect("a key has a name")
}
