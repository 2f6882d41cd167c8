//! Writes a DeepSeek-V4 of seeded random weights as a GGUF, for tests and benchmarks at any scale.

mod header;
mod presets;

use std::io::{self, Write};

use minke_formats::gguf::{Entry, Writer};
use minke_formats::{Format, Rng, Tensor};

pub use self::presets::{Preset, Recipe};
use crate::deepseek4::config::Config;
use crate::deepseek4::tensors;
use crate::weights::{Kind, Spec};

/// Rows are made in pieces of about this many values, so that memory stays small.
const PIECE: usize = 1 << 23;

/// What to write. The same settings give the same bytes on every machine.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The widths.
    pub preset: Preset,
    /// The formats.
    pub recipe: Recipe,
    /// Each layer's compression ratio; the preset's if empty.
    pub layers: Vec<usize>,
    /// Routed experts in a layer, in place of the preset's.
    pub experts: Option<usize>,
    /// Tokens, in place of the preset's.
    pub vocabulary: Option<usize>,
    /// Decides every weight.
    pub seed: u64,
}

/// Settings that make no model.
#[derive(Debug, thiserror::Error)]
#[error("{option} must be {expected}")]
pub struct InvalidSettings {
    option: &'static str,
    expected: String,
}

/// A model that is ready to be written.
#[derive(Debug)]
pub struct Synth {
    config: Config,
    tensors: Vec<(Spec, Entry)>,
    seed: u64,
}

impl Synth {
    /// Lists the tensors.
    pub fn new(settings: &Settings) -> Result<Self, InvalidSettings> {
        let config = presets::config(settings)?;
        let entry = |spec: Spec| {
            let entry = Entry {
                name: tensors::GGUF.name(&spec),
                format: settings.recipe.format(&spec),
                shape: spec.shape.clone(),
            };
            (spec, entry)
        };
        Ok(Self {
            tensors: tensors::specs(&config).into_iter().map(entry).collect(),
            config,
            seed: settings.seed,
        })
    }

    /// Bytes of tensors: the file's size, less its header.
    pub fn bytes(&self) -> u64 {
        self.tensors
            .iter()
            .filter_map(|(_, entry)| Tensor::data_bytes(&entry.name, entry.format, &entry.shape).ok())
            .sum()
    }

    /// Streams the file.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let entries: Vec<_> = self.tensors.iter().map(|(_, entry)| entry.clone()).collect();
        let mut writer = Writer::new(out, &header::keys(&self.config), &entries)?;
        for (spec, Entry { name, format, shape }) in &self.tensors {
            let mut rng = Rng::named(self.seed, name);
            let cols = shape[shape.len() - 1];
            let (rows, piece_rows) = (shape.iter().product::<usize>() / cols, PIECE.div_ceil(cols));
            for first in (0..rows).step_by(piece_rows) {
                writer.write(&piece(&mut rng, spec, *format, [piece_rows.min(rows - first), cols]))?;
            }
        }
        writer.finish().map(drop)
    }
}

/// Scaled so that activations stay near 1 and logits near 2, and so that every part changes the result.
fn piece(rng: &mut Rng, spec: &Spec, format: Format, [rows, cols]: [usize; 2]) -> Vec<u8> {
    let name = spec.name.as_str();
    let deviation = match spec.kind {
        Kind::ExpertIds(experts) => return expert_ids(rng, rows, cols, experts),
        Kind::Constant if name.ends_with("norm.weight") || name.ends_with("_scale") => {
            return (0..rows * cols).flat_map(|_| rng.uniform(0.75..1.25).to_le_bytes()).collect();
        }
        Kind::Constant if name.ends_with("bias") => 0.1,
        Kind::Constant => 1.0,
        _ if name == "embed.weight" => 1.0,
        _ if name == "head.weight" => 2.0 / (cols as f32).sqrt(),
        _ => 1.0 / (cols as f32).sqrt(),
    };
    rng.tensor(name, format, &[rows, cols], deviation)
        .planes()
        .map(|plane| &plane[..])
        .collect::<Vec<_>>()
        .concat()
}

/// For each token, `k` different experts.
fn expert_ids(rng: &mut Rng, tokens: usize, k: usize, experts: usize) -> Vec<u8> {
    let mut ids: Vec<i32> = (0..experts as i32).collect();
    let mut bytes = Vec::new();
    for choice in (0..tokens).flat_map(|_| 0..k) {
        ids.swap(choice, choice + rng.below(experts - choice));
        bytes.extend(ids[choice].to_le_bytes());
    }
    bytes
}
