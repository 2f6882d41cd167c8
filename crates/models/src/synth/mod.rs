//! Writes a DeepSeek-V4 or V4.1 of seeded random weights, for tests and benchmarks at any scale.

mod presets;
mod recipes;
mod vocabulary;

use std::collections::HashMap;
use std::io::{self, Seek, Write};

use minke_formats::gguf::{Value, Writer};
use minke_formats::safetensors::{self, Convention};
use minke_formats::{Bytes, Entry, Format, Rng, Tensor};

pub use self::presets::{Drafting, Preset};
pub use self::recipes::Recipe;
use self::vocabulary::Vocabulary;
use crate::deepseek4::config::{Config, Generation};
use crate::deepseek4::{dialects, drafter, tensors};
use crate::dialect::{Dialect, PART};
use crate::keys;
use crate::spec::{Kind, Role, Spec};

/// The `general.name` of a synthetic GGUF.
pub const NAME: &str = "random weights from minke synth";
/// Rows are made in pieces of about this many values, so that memory stays small.
const PIECE: usize = 1 << 23;
/// Only the last so many values of an Engram table are written. The rest is a hole in a sparse file, and reads as
/// zeros.
const TABLE_VALUES: usize = 1 << 20;

/// What to write. The same settings give the same bytes on every machine.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The model's dimensions.
    pub preset: Preset,
    /// The container, and each tensor's format.
    pub recipe: Recipe,
    /// Each layer's compression ratio; the preset's if empty.
    pub layers: Vec<usize>,
    /// Routed experts in a layer, in place of the preset's.
    pub experts: Option<usize>,
    /// The vocabulary size, in place of the preset's.
    pub vocabulary: Option<usize>,
    /// A drafter to write into the same files.
    pub drafter: Option<Drafting>,
    /// Gives every layer learned routing in place of hash routing, and larger biases, so that some experts are
    /// preferred.
    pub skewed: bool,
    /// The random seed of all weights.
    pub seed: u64,
}

/// Settings that make no model.
#[derive(Debug, thiserror::Error)]
#[error("{setting:?} must be {expected}")]
pub struct InvalidSettings {
    /// The setting that is wrong.
    pub setting: Setting,
    /// What it must be, in words.
    pub expected: String,
}

/// A part of [`Settings`] that can be wrong.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "they are named after their fields")]
pub enum Setting {
    Ratios,
    LayerCount,
    Experts,
    Vocabulary,
    Drafter,
}

/// A model that is ready to be written.
#[derive(Debug)]
pub struct Synth {
    config: Config,
    drafter: Option<drafter::config::Config>,
    convention: Option<Convention>,
    tensors: Vec<(Spec, Entry)>,
    /// The standard deviation of biases.
    bias: f32,
    seed: u64,
}

impl Synth {
    /// Checks the settings and lists the tensors. No weight is generated yet.
    pub fn new(settings: &Settings) -> Result<Self, InvalidSettings> {
        let config = presets::config(settings)?;
        let convention = settings.recipe.convention();
        let drafter = settings.drafter.map(|kind| presets::drafter(kind, &config)).transpose()?;
        let [official, mlx, ds4, _] = &drafter::tensors::ALL;
        let parts = [
            (tensors::specs(&config), [&dialects::OFFICIAL, &dialects::MLX, &dialects::GGUF]),
            (drafter.as_ref().map_or(Vec::new(), drafter::tensors::specs), [official, mlx, ds4]),
        ];
        let mut tensors = Vec::new();
        for (specs, dialects) in parts {
            for spec in specs {
                let entries = entries(&spec, dialects, settings.recipe, config.generation);
                tensors.extend(entries.into_iter().map(|entry| (spec.clone(), entry)));
            }
        }
        Ok(Self {
            tensors,
            config,
            drafter,
            convention,
            bias: if settings.skewed { 0.3 } else { 0.1 },
            seed: settings.seed,
        })
    }

    /// Bytes of tensors: the file's size, less its header.
    pub fn bytes(&self) -> u64 {
        self.tensors.iter().map(|(_, entry)| entry.size()).sum()
    }

    /// How many of [`bytes`](Self::bytes) lie in holes of a sparse file, and take no disk space.
    pub fn hole_bytes(&self) -> u64 {
        self.tensors.iter().flat_map(|(spec, entry)| holes(spec, entry.format)).sum()
    }

    /// The names and texts of the files that go beside safetensors weights; none for a GGUF.
    pub fn sidecars(&self) -> Vec<(&'static str, String)> {
        let Some(convention) = self.convention else { return Vec::new() };
        let mut config = self.config.to_json();
        let text =
            if self.config.generation == Generation::V41 { &mut config["text_config"] } else { &mut config };
        for (name, value) in self.drafter.iter().flat_map(|drafter| drafter.keys()) {
            text[format!("dspark_{name}")] = value.into();
        }
        if convention == Convention::Mlx {
            config["quantization"] = serde_json::json!({"group_size": 64, "bits": 4, "mode": "affine"});
        }
        if convention == Convention::DeepSeek && self.config.generation == Generation::V41 {
            config["quantization_config"] =
                serde_json::json!({"quant_method": "fp8", "weight_block_size": [32, 32]});
        }
        for (_, Entry { name, format, .. }) in self.tensors.iter().filter(|_| convention == Convention::Mlx) {
            let (bits, group, mode) = match *format {
                Format::Affine { bits, group, .. } => (bits, group, "affine"),
                Format::FP4 => (4, 32, "mxfp4"),
                Format::MXFP8 => (8, 32, "mxfp8"),
                _ => continue,
            };
            config["quantization"][name.trim_end_matches(".weight")] =
                serde_json::json!({"group_size": group, "bits": bits, "mode": mode});
        }
        let tokenizer = Vocabulary::new(&self.config).into_json();
        vec![("config.json", format!("{config:#}\n")), ("tokenizer.json", tokenizer.to_string())]
    }

    /// Streams the weights, as a GGUF or as safetensors.
    pub fn write(&self, mut out: impl Write + Seek) -> io::Result<()> {
        if let Some(convention) = self.convention {
            let entries: Vec<_> = self.tensors.iter().map(|(_, entry)| entry.clone()).collect();
            out.write_all(&safetensors::header(&entries, convention))?;
            return self.stream(|part| match part {
                Part::Bytes(bytes) => out.write_all(bytes),
                Part::Hole(len) => out.seek_relative(len as i64),
            });
        }
        let mut writer = self.gguf(out)?;
        self.stream(|part| match part {
            Part::Bytes(bytes) => writer.write(bytes),
            Part::Hole(len) => writer.skip(len),
        })?;
        writer.finish().map(drop)
    }

    fn gguf<W: Write>(&self, out: W) -> io::Result<Writer<W>> {
        let mut keys = keys::in_gguf(self.config.generation.architecture(), self.config.keys());
        let drafter = self.drafter.iter().flat_map(|drafter| drafter.keys());
        keys.extend(drafter.map(|(name, value)| (format!("dspark.{name}"), value)));
        keys.push(("general.name".to_owned(), Value::String(NAME.to_owned())));
        keys.extend(Vocabulary::new(&self.config).into_gguf());
        Writer::new(out, &keys, &Vec::from_iter(self.tensors.iter().map(|(_, entry)| entry.clone())))
    }

    /// The GGUF header, and an upper bound on the file's size in bytes.
    pub fn header(&self) -> io::Result<(Vec<u8>, u64)> {
        let mut header = Vec::new();
        self.gguf(&mut header)?;
        let size = header.len() as u64 + self.bytes() + 32 * self.tensors.len() as u64;
        Ok((header, size))
    }

    /// The tensors of a GGUF recipe, made in little time and memory for benchmarks. A large tensor repeats its first
    /// rows, and tensors that differ only in their layer share their bytes.
    ///
    /// A device holds a separate copy of each, so speeds are those of the real file. Engram tables are left out.
    pub fn repeating(&self) -> impl Iterator<Item = Tensor> {
        let mut made = HashMap::<_, Bytes>::new();
        self.tensors.iter().filter(|(spec, _)| spec.kind != Kind::Table).map(
            move |(spec, entry @ Entry { name, format, shape })| {
                let cols = spec.cols();
                let size = entry.size() as usize;
                // The name without its layer.
                let kind =
                    (name.replace(|c: char| c.is_ascii_digit(), ""), format.to_string(), shape.clone());
                let bytes = made.entry(kind).or_insert_with(|| {
                    let rows = (shape.iter().product::<usize>() / cols).min(PIECE.div_ceil(cols));
                    let piece =
                        piece(&mut Rng::named(self.seed, name), spec, *format, [rows, cols], self.bias);
                    Bytes::from(piece.planes()[0].repeat(size.div_ceil(piece.size() as usize))).slice(0..size)
                });
                Tensor::new(name, *format, shape, [bytes.clone()]).expect("the bytes fill the shape")
            },
        )
    }

    /// Generates all tensors in file order, a piece at a time.
    fn stream(&self, mut write: impl FnMut(Part) -> io::Result<()>) -> io::Result<()> {
        for (spec, Entry { name, format, shape }) in &self.tensors {
            let mut rng = Rng::named(self.seed, name);
            let cols = spec.cols();
            let rows = shape.iter().product::<usize>() / cols;
            let holes = holes(spec, *format);
            let piece_rows = PIECE.div_ceil(cols).next_multiple_of(format.tile_rows());
            let pieces = (hole_rows(spec)..rows)
                .step_by(piece_rows)
                .map(|first| piece(&mut rng, spec, *format, [piece_rows.min(rows - first), cols], self.bias));
            // In the file, a tensor's quantization scales and biases follow all its codes. They are small enough to
            // hold until then.
            let mut later: [Vec<Bytes>; 2] = Default::default();
            if let Some(&len) = holes.first() {
                write(Part::Hole(len))?;
            }
            for piece in pieces {
                for (held, plane) in later.iter_mut().zip(&piece.planes()[1..]) {
                    held.push(plane.clone());
                }
                write(Part::Bytes(&piece.planes()[0]))?;
            }
            if let Some(&len) = holes.get(1) {
                write(Part::Hole(len))?;
            }
            for plane in later.iter().flatten() {
                write(Part::Bytes(plane))?;
            }
        }
        Ok(())
    }
}

enum Part<'a> {
    Bytes(&'a [u8]),
    Hole(u64),
}

/// The leading rows of a tensor that are left as a hole. Only Engram tables have any.
fn hole_rows(spec: &Spec) -> usize {
    if spec.kind == Kind::Table { spec.rows().saturating_sub(TABLE_VALUES / spec.cols()) } else { 0 }
}

/// The size of a tensor's hole in each plane (codes, then scales), in bytes. Empty if it has no hole.
fn holes(spec: &Spec, format: Format) -> Vec<u64> {
    Tensor::plane_bytes(&spec.name, format, &[hole_rows(spec), spec.cols()]).unwrap_or_default()
}

/// The header entries under which the recipe's publisher stores a tensor: one, or one for each expert.
fn entries(
    spec: &Spec,
    [official, mlx, gguf]: [&Dialect; 3],
    recipe: Recipe,
    generation: Generation,
) -> Vec<Entry> {
    let entry = |name: String, shape: &[usize]| Entry {
        name,
        format: recipe.format(spec, generation),
        shape: shape.to_vec(),
    };
    let in_parts = [spec.parts(), spec.rows() / spec.parts(), spec.cols()];
    match recipe.convention() {
        None => vec![entry(gguf.name(spec), &spec.shape)],
        Some(Convention::DeepSeek) if matches!(spec.kind, Kind::Experts(_)) => {
            let expert = |n: usize| entry(official.name(spec).replace(PART, &n.to_string()), &in_parts[1..]);
            (0..spec.parts()).map(expert).collect()
        }
        Some(Convention::DeepSeek) => vec![entry(official.name(spec), &spec.shape)],
        Some(Convention::Mlx) => {
            let root = if spec.role() == Role::Head { "" } else { "model." };
            let shape = if matches!(spec.kind, Kind::Blocks(_)) { &in_parts } else { &spec.shape[..] };
            vec![entry(format!("{root}{}", mlx.name(spec)), shape)]
        }
    }
}

/// Random rows of a tensor, scaled so that activations stay near 1 and logits near 2, and so that every tensor affects
/// the logits.
fn piece(rng: &mut Rng, spec: &Spec, format: Format, shape @ [rows, cols]: [usize; 2], bias: f32) -> Tensor {
    let name = spec.name.as_str();
    let stored =
        |bytes: Vec<u8>| Tensor::new(name, format, &shape, [bytes.into()]).expect("the bytes fill the shape");
    let deviation = match spec.kind {
        Kind::ExpertIds(experts) => {
            let ids = expert_ids(rng, rows, cols, experts);
            return stored(
                ids.flat_map(|id| id.to_le_bytes().into_iter().take(format.block_bytes())).collect(),
            );
        }
        Kind::Constant if spec.role() == Role::Norms || name.ends_with("_scale") => {
            let values: Vec<_> = (0..rows * cols).map(|_| rng.uniform(0.75..1.25)).collect();
            return stored(Tensor::from_f32(name, &shape, &values).encode(format));
        }
        Kind::Constant if name.contains("bias") => bias,
        Kind::Constant | Kind::Table if spec.role() != Role::Head => 1.0,
        _ if spec.role() == Role::Embedding => 1.0,
        _ if spec.role() == Role::Head => 2.0 / (cols as f32).sqrt(),
        _ => 1.0 / (cols as f32).sqrt(),
    };
    rng.tensor(name, format, &shape, deviation)
}

/// A hash routing table: for each token, `k` different experts, by a partial Fisher-Yates shuffle.
fn expert_ids(rng: &mut Rng, tokens: usize, k: usize, experts: usize) -> impl Iterator<Item = i64> {
    let mut ids: Vec<_> = (0..experts as i64).collect();
    (0..tokens).flat_map(move |_| 0..k).map(move |choice| {
        ids.swap(choice, choice + rng.below(experts - choice));
        ids[choice]
    })
}
