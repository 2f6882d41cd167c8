use minke_graph::ops::MAX_EXPERTS;

use super::vocabulary::MIN_VOCABULARY;
use super::{InvalidSettings, Settings};
use crate::deepseek4::config::{Config, LayerConfig, Yarn, is_ratio, ratios_in_words};
use crate::keys::MAX_LAYERS;

/// A set of widths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preset {
    /// A few MB, with the real head geometry and every kind of layer.
    #[default]
    Tiny,
    /// V4-Flash's real shapes, and by default its first four layers.
    Flash,
    /// V4-Pro's, and by default its first three layers.
    Pro,
}

pub(super) fn config(settings: &Settings) -> Result<Config, InvalidSettings> {
    let (mut config, ratios, hashed) = match settings.preset {
        Preset::Tiny => (tiny(), &[0, 4, 128, 4][..], 2),
        Preset::Flash => (flash(), &[0, 0, 4, 128][..], 3),
        Preset::Pro => (pro(), &[128, 128, 4][..], 3),
    };
    let ratios = if settings.layers.is_empty() { ratios } else { &settings.layers };
    // The last layer always has learned routing.
    let hashed = hashed.min(ratios.len() - 1);
    let layer = |(index, &ratio)| LayerConfig {
        ratio,
        hashed: index < hashed,
        routed_limit: 10.0,
        shared_limit: 10.0,
    };
    config.layers = ratios.iter().enumerate().map(layer).collect();
    config.experts = settings.experts.unwrap_or(config.experts);
    config.vocabulary = settings.vocabulary.unwrap_or(config.vocabulary);

    let require = |option, holds: bool, expected: String| {
        if holds { Ok(()) } else { Err(InvalidSettings { option, expected }) }
    };
    let within = |option, value, min, max| {
        require(option, (min..=max).contains(&value), format!("from {min} to {max}"))
    };
    require("--layers", ratios.iter().all(|&ratio| is_ratio(ratio)), ratios_in_words())?;
    within("the number of --layers", ratios.len(), 1, MAX_LAYERS)?;
    within("--experts", config.experts, config.chosen, MAX_EXPERTS)?;
    within("--vocab", config.vocabulary, MIN_VOCABULARY, 1 << 18)?;
    Ok(config)
}

fn flash() -> Config {
    Config {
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
        rope_dims: 64,
        rope_base: 10_000.0,
        compress_rope_base: 160_000.0,
        yarn: Some(Yarn { factor: 16.0, context: 65_536, beta_fast: 32.0, beta_slow: 1.0 }),
        experts: 256,
        chosen: 6,
        shared: 1,
        expert_width: 2048,
        route_scale: 1.5,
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
        chosen: 2,
        expert_width: 256,
        ..flash()
    }
}
