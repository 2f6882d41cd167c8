//! The dimensions of the synthetic models.

use minke_graph::ops::MAX_EXPERTS;

use super::vocabulary::Vocabulary;
use super::{InvalidSettings, Setting, Settings};
use crate::deepseek4::config::{Config, Generation, LayerConfig, is_ratio, ratios_in_words};
use crate::deepseek4::drafter::config::{self as drafter, DSparkConfig, Method};
use crate::deepseek4::sharing::CandidateConfig;
use crate::engram::{self, Shape, token_map};
use crate::keys::MAX_LAYERS;
use crate::yarn::Yarn;

/// A set of model dimensions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preset {
    /// A few MB, with the real head geometry and every kind of layer.
    #[default]
    Tiny,
    /// V4-Flash's real shapes, and by default its first four layers.
    Flash,
    /// V4-Pro's real shapes, and by default its first three layers.
    Pro,
    /// A few MB of V4.1, with every kind of layer.
    V41Tiny,
    /// V4.1-Flash's real shapes, and by default four layers: one of each ratio, and one with Engram.
    V41Flash,
}

/// A kind of drafter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drafting {
    /// DSpark: three layers, which read the target model's last three.
    DSpark,
    /// Multi-token prediction (MTP): one layer, only for V4.
    Mtp,
}

impl Preset {
    /// Compression ratios for a model of `layers` layers, in the pattern of the real model.
    pub fn ratios(self, layers: usize) -> Vec<usize> {
        let ratio = |layer: usize| match self {
            _ if layer < 2 => 0,
            Self::V41Tiny | Self::V41Flash => 1 + usize::from(layer < (layers / 2).max(3)),
            _ => [4, 128][layer % 2],
        };
        (0..layers).map(ratio).collect()
    }
}

pub(super) fn config(settings: &Settings) -> Result<Config, InvalidSettings> {
    let (mut config, ratios, hashed) = match settings.preset {
        Preset::Tiny => (tiny(), &[0, 4, 128, 4][..], 2),
        Preset::Flash => (flash(), &[0, 0, 4, 128][..], 3),
        Preset::Pro => (pro(), &[128, 128, 4][..], 3),
        Preset::V41Tiny => (v41_tiny(), &[0, 2, 2, 2, 1, 1, 1][..], 0),
        Preset::V41Flash => (v41_flash(), &[0, 0, 2, 1][..], 0),
    };
    let ratios = if settings.layers.is_empty() { ratios } else { &settings.layers };
    // The last layer always has learned routing.
    let hashed = if settings.skewed { 0 } else { hashed.min(ratios.len() - 1) };
    let layer = |(index, &ratio)| LayerConfig::new(ratio, index < hashed, [10.0; 2]);
    config.layers = ratios.iter().enumerate().map(layer).collect();
    config.experts = settings.experts.unwrap_or(config.experts);
    config.vocabulary = settings.vocabulary.unwrap_or(config.vocabulary);

    let require = |setting, holds: bool, expected: String| {
        if holds { Ok(()) } else { Err(InvalidSettings { setting, expected }) }
    };
    let within = |setting, value, min, max| {
        require(setting, (min..=max).contains(&value), format!("from {min} to {max}"))
    };
    require(Setting::Ratios, ratios.iter().all(|&ratio| is_ratio(ratio)), ratios_in_words())?;
    within(Setting::LayerCount, ratios.len(), 1, MAX_LAYERS)?;
    within(Setting::Experts, config.experts, config.experts_per_token, MAX_EXPERTS)?;
    within(Setting::Vocabulary, config.vocabulary, Vocabulary::least(config.generation), 1 << 18)?;
    match settings.preset {
        Preset::V41Tiny => {
            share_across_layers(&mut config, [2, 2], [12, 4]);
            add_engram(&mut config, Shape { layers: vec![0, 3], order: 3, heads: 2, width: 64 }, 90);
        }
        Preset::V41Flash => {
            share_across_layers(&mut config, [6, 4], [2048, 8]);
            add_engram(
                &mut config,
                Shape { layers: vec![1, 14], order: 4, heads: 8, width: 256 },
                16_000_000,
            );
        }
        _ => {}
    }
    config.engram = config.engram.map(|engram| engram.laid_out(settings.recipe.convention().is_none()));
    Ok(config)
}

pub(super) fn drafter(kind: Drafting, target: &Config) -> Result<drafter::Config, InvalidSettings> {
    let is_v4 = target.generation == Generation::V4;
    match kind {
        Drafting::Mtp if is_v4 => Ok(drafter::Config::new(target, 1, Method::Mtp { joined: false })),
        Drafting::Mtp => {
            Err(InvalidSettings { setting: Setting::Drafter, expected: "dspark for V4.1".to_owned() })
        }
        Drafting::DSpark => {
            let layers = target.layers.len();
            let target_layers =
                (layers.saturating_sub(3)..layers).map(|layer| layer + usize::from(is_v4)).collect();
            let dspark =
                DSparkConfig { block: 5, noise: target.vocabulary as u32 - 1, target_layers, rank: 256 };
            let mut config = drafter::Config::new(target, 3, Method::DSpark(dspark));
            if !is_v4 {
                config.body.experts = (target.experts / 3).max(4);
                config.body.experts_per_token = 3;
            }
            Ok(config)
        }
    }
}

/// Sets up V4.1's cross-layer sharing. In a run of layers of one ratio, every `kv_sources`-th is a KV source with an
/// indexer. At ratio 1 only the first is a KV source, and every `index_sources`-th has an indexer.
fn share_across_layers(
    config: &mut Config,
    [kv_sources, index_sources]: [usize; 2],
    [blocks, size]: [usize; 2],
) {
    for run in config.layers.chunk_by_mut(|a, b| a.ratio == b.ratio) {
        for (place, layer) in run.iter_mut().enumerate().filter(|(_, layer)| layer.ratio > 0) {
            layer.has_indexer =
                place.is_multiple_of(if layer.ratio == 1 { index_sources } else { kv_sources });
            layer.is_kv_source = layer.has_indexer && (place == 0 || layer.ratio > 1);
        }
    }
    let last_kv_source = config.layers.iter().rposition(|layer| layer.is_kv_source);
    config.candidate_config = last_kv_source.map(|layer| CandidateConfig { layer, blocks, size });
}

fn add_engram(config: &mut Config, mut shape: Shape, least_prime: usize) {
    shape.layers.retain(|&layer| layer < config.layers.len());
    let map = token_map::derived(&Vocabulary::new(config).into_json());
    config.engram = (!shape.layers.is_empty()).then(|| engram::Config::derived(shape, least_prime, map, 2));
}

fn flash() -> Config {
    Config {
        generation: Generation::V4,
        vocabulary: 129_280,
        context: 1 << 20,
        hidden: 4096,
        tied: false,
        norm_eps: 1e-6,
        layers: Vec::new(),
        streams: 4,
        sinkhorn_rounds: 20,
        stream_eps: 1e-6,
        heads: 64,
        head_dim: 512,
        q_rank: 1024,
        o_groups: 8,
        o_rank: 1024,
        window: 128,
        index_heads: 64,
        index_dim: 128,
        index_top_k: 512,
        candidate_config: None,
        rope_dims: 64,
        rope_base: 10_000.0,
        compress_rope_base: 160_000.0,
        yarn: Some(Yarn { factor: 16.0, context: 65_536, beta_fast: 32.0, beta_slow: 1.0 }),
        experts: 256,
        experts_per_token: 6,
        shared: 1,
        expert_width: 2048,
        route_scale: 1.5,
        image_bias: false,
        engram: None,
    }
}

fn pro() -> Config {
    Config {
        hidden: 7168,
        heads: 128,
        q_rank: 1536,
        o_groups: 16,
        index_top_k: 1024,
        experts: 384,
        expert_width: 3072,
        route_scale: 2.5,
        ..flash()
    }
}

fn tiny() -> Config {
    Config {
        vocabulary: 384,
        hidden: 256,
        heads: 2,
        q_rank: 64,
        o_groups: 2,
        o_rank: 32,
        window: 24,
        index_heads: 12,
        index_top_k: 36,
        experts: 6,
        experts_per_token: 2,
        expert_width: 256,
        ..flash()
    }
}

fn v41_flash() -> Config {
    Config {
        generation: Generation::V41,
        hidden: 5120,
        norm_eps: 1e-20,
        q_rank: 1280,
        index_heads: 32,
        experts: 384,
        expert_width: 2304,
        image_bias: true,
        ..flash()
    }
}

fn v41_tiny() -> Config {
    let Config { generation, norm_eps, image_bias, .. } = v41_flash();
    Config { generation, norm_eps, image_bias, head_dim: 128, index_dim: 64, rope_dims: 32, ..tiny() }
}
