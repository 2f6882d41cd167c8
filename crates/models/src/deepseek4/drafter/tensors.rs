//! Every tensor of a drafter, and the names that each publisher gives them.

use minke_formats::Checkpoint;

use super::config::{Config, Method, has_mtp_prefix};
use crate::deepseek4::{dialects, tensors as target};
use crate::dialect::{Dialect, Names};
use crate::spec::Kind::{Constant, Matrix};
use crate::spec::Spec;

const V41_MARKOV: Names = &[
    ("markov_head.markov_w1.weight", "markov_head.markov_w1.weight"),
    ("markov_head.markov_w2.weight", "markov_head.markov_w2.weight"),
    ("markov_head.markov_w1.weight", "markov_head.embed.weight"),
    ("markov_head.markov_w2.weight", "markov_head.head.weight"),
];

const DS4: Names = &[
    ("norm.weight", "norm.weight"),
    ("hc_head_fn", "hc_head_fn.weight"),
    ("hc_head_base", "hc_head_base.weight"),
    ("hc_head_scale", "hc_head_scale.weight"),
];

const LLAMA_CPP: Names = &[
    ("enorm.weight", "nextn.enorm.weight"),
    ("hnorm.weight", "nextn.hnorm.weight"),
    ("eh_proj.weight", "nextn.eh_proj.weight"),
    // This name goes first, because an MTP file has the target model's `output_norm` too.
    ("norm.weight", "nextn.shared_head_norm.weight"),
    ("norm.weight", "/output_norm.weight"),
    ("hc_head_fn", "/output_hc_fn.weight"),
    ("hc_head_base", "/output_hc_base.weight"),
    ("hc_head_scale", "/output_hc_scale.weight"),
    ("main_proj.weight", "/fc.weight"),
    ("main_norm.weight", "/enc.output_norm.weight"),
    ("markov_head.markov_w1.weight", "/markov_w1.weight"),
    ("markov_head.markov_w2.weight", "/markov_w2.weight"),
    ("confidence_head.proj.weight", "/conf_proj.weight"),
];

/// Each extends a dialect of the target model: the official one, MLX's, ds4's and llama.cpp's.
pub(crate) static ALL: [Dialect; 4] = [
    dialects::OFFICIAL.with("mtp.", V41_MARKOV),
    dialects::MLX.with("mtp.", V41_MARKOV),
    dialects::GGUF.with("mtp.", DS4),
    dialects::GGUF.with("blk.", LLAMA_CPP),
];

/// The dialects with the checkpoint's layer prefix. The others could mistake the target model's layers for the
/// drafter's.
pub(super) fn dialects(checkpoint: &Checkpoint) -> Vec<&'static Dialect> {
    ALL.iter().filter(|dialect| (dialect.layers == "mtp.") == has_mtp_prefix(checkpoint)).collect()
}

pub(crate) fn specs(config: &Config) -> Vec<Spec> {
    let c = &config.body;
    let d = config.body.hidden;
    let first = Some(config.first);
    let last = Some(config.last());
    let mut specs = match &config.method {
        Method::DSpark(dspark) => vec![
            Spec::new(first, "main_proj.weight", Matrix, &[d, dspark.target_layers.len() * d]),
            Spec::new(first, "main_norm.weight", Constant, &[d]),
            Spec::new(last, "markov_head.markov_w1.weight", Matrix, &[c.vocabulary, dspark.rank]),
            Spec::new(last, "markov_head.markov_w2.weight", Matrix, &[c.vocabulary, dspark.rank]),
            Spec::new(last, "confidence_head.proj.weight", Constant, &[1, d + dspark.rank]),
        ],
        &Method::Mtp { joined } => {
            let (names, cols) = if joined {
                (&["eh_proj.weight"][..], 2 * d)
            } else {
                (&["e_proj.weight", "h_proj.weight"][..], d)
            };
            let norms = ["enorm.weight", "hnorm.weight"].map(|name| Spec::new(first, name, Constant, &[d]));
            names.iter().map(|&name| Spec::new(first, name, Matrix, &[d, cols])).chain(norms).collect()
        }
    };
    specs.extend(target::last_fold_specs(c).into_iter().map(|spec| Spec { layer: last, ..spec }));
    let numbered = |spec: Spec| Spec { layer: spec.layer.map(|layer| config.first + layer), ..spec };
    specs.extend(target::layer_specs(c).into_iter().map(numbered));
    specs
}
