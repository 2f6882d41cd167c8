//! Writes a checkpoint as a GGUF that llama.cpp loads, a few rows at a time.

use std::io::{self, Write};

use minke_formats::gguf::{Value, Writer};
use minke_formats::{Checkpoint, Entry, Format, Result, Table, Tensor};
use minke_graph::Pairing;

use crate::deepseek4::config::Generation;
use crate::spec::{Kind, Role, Spec};
use crate::{Family, Model, deepseek2, deepseek4, keys, llama};

/// Values that are converted at once.
const PIECE: usize = 1 << 22;

/// A checked model that is ready to be written.
pub struct Conversion {
    keys: Vec<(String, Value)>,
    jobs: Vec<Job>,
    /// The last tensor, and the tables that make it up, each with the rows that are used of it.
    merged: Option<(Entry, Vec<(usize, Table)>)>,
}

struct Job {
    entry: Entry,
    sources: Vec<Tensor>,
    /// Rows in a head whose two halves are to be interleaved: in a GGUF, values that turn together are neighbours.
    interleave: Option<usize>,
}

impl Conversion {
    /// `matrices` is BF16, Q8_0 or Q4_0. `more_keys` go into the header, such as the tokenizer's.
    pub fn new(checkpoint: &Checkpoint, matrices: Format, more_keys: Vec<(String, Value)>) -> Result<Self> {
        let info = Model::load(checkpoint)?.0.info;
        let (mut keys, bound, dialect, halves, extra) = match info.family {
            Family::DeepSeekV4 | Family::DeepSeekV41 => {
                let generation =
                    if info.family == Family::DeepSeekV4 { Generation::V4 } else { Generation::V41 };
                let (mut config, mut bound) = deepseek4::bind(checkpoint, generation)?;
                deepseek4::memory::join_gates(&mut bound);
                config.engram = config.engram.map(|own| if own.merged { own } else { own.laid_out(true) });
                let keys = keys::in_gguf(generation.architecture(), config.keys());
                (keys, bound, &deepseek4::dialects::GGUF, None, None)
            }
            Family::DeepSeekV2 => {
                let (config, bound) = deepseek2::bind(checkpoint)?;
                let odd =
                    || checkpoint.unsupported("two different YaRN scales for a GGUF", "use it as it is");
                let keys = keys::in_gguf(deepseek2::config::ARCHITECTURE, config.keys().ok_or_else(odd)?);
                (keys, bound, &deepseek2::tensors::GGUF, None, None)
            }
            Family::Llama => {
                let (config, bound) = llama::bind(checkpoint)?;
                let halves = (config.pairing == Pairing::Halves).then_some(config.head_dim);
                (
                    keys::in_gguf("llama", config.keys()),
                    bound,
                    &llama::tensors::GGUF,
                    halves,
                    config.divisors(),
                )
            }
        };
        let file_type = match matrices {
            Format::Q4_0 => 2,
            Format::Q8_0 => 7,
            _ => 32,
        };
        let general = [("file_type", Value::U32(file_type)), ("quantization_version", Value::U32(2))];

        keys.extend(general.map(|(key, value)| (format!("general.{key}"), value)));
        keys.extend(info.sampling.to_gguf().into_iter().chain(more_keys));

        let job = |(spec, sources): (Spec, Vec<Tensor>)| Job {
            entry: Entry {
                name: dialect.name(&spec),
                format: target(&spec, sources[0].format(), matrices),
                shape: spec.shape.clone(),
            },
            interleave: halves.filter(|_| spec.name.contains("q_proj") || spec.name.contains("k_proj")),
            sources,
        };
        let as_it_is =
            |tensor: Tensor| Job { entry: Entry::from(&tensor), sources: vec![tensor], interleave: None };
        let merged = bound.tables.first().map(|(spec, table)| {
            let parts = Vec::from_iter(bound.tables.iter().map(|(spec, table)| (spec.rows(), table.clone())));
            let entry = Entry {
                name: dialect.name(&Spec { layer: None, ..spec.clone() }),
                format: target(spec, table.format(), matrices),
                shape: vec![parts.iter().map(|(rows, _)| rows).sum(), spec.cols()],
            };
            (entry, parts)
        });
        Ok(Self {
            keys,
            jobs: bound.tensors.into_iter().map(job).chain(extra.map(as_it_is)).collect(),
            merged,
        })
    }

    /// Bytes of tensors: the file's size, less its header.
    pub fn bytes(&self) -> u64 {
        self.entries().map(Entry::size).sum()
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.jobs.iter().map(|job| &job.entry).chain(self.merged.iter().map(|(entry, _)| entry))
    }

    /// Streams the file. What has been read is dropped from memory.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let entries: Vec<_> = self.entries().cloned().collect();
        let mut writer = Writer::new(out, &self.keys, &entries)?;
        for Job { entry, sources, interleave } in &self.jobs {
            for source in sources {
                // Whole heads, and whole tiles of scales.
                let unit = interleave.unwrap_or(1) * source.format().tile_rows();
                let rows = PIECE.div_ceil(source.cols()).next_multiple_of(unit);
                for first in (0..source.rows()).step_by(rows) {
                    let piece = source.slice_rows(first..source.rows().min(first + rows));
                    let bytes = piece.encode(entry.format);
                    piece.planes().iter().for_each(|plane| plane.release());
                    match interleave {
                        Some(head) => {
                            writer.write(&interleaved(&bytes, bytes.len() / piece.rows(), *head))?
                        }
                        None => writer.write(&bytes)?,
                    }
                }
            }
        }
        if let Some((entry, parts)) = &self.merged {
            let step = PIECE.div_ceil(entry.shape[1]);
            for &(rows, ref table) in parts {
                for first in (0..rows).step_by(step) {
                    let piece = table.read(first..rows.min(first + step)).map_err(io::Error::other)?;
                    writer.write(&piece.encode(entry.format))?;
                }
            }
        }
        writer.finish().map(drop)
    }
}

fn target(spec: &Spec, source: Format, matrices: Format) -> Format {
    match spec.kind {
        Kind::ExpertIds(_) => Format::I32,
        Kind::Constant => Format::F32,
        Kind::Experts(_) if matches!(source, Format::FP4 | Format::MXFP4) => Format::MXFP4,
        // They are small, and rounding them changes which experts run and how all streams mix.
        _ if matches!(spec.role(), Role::Router | Role::Streams) => {
            if source == Format::BF16 {
                source
            } else {
                Format::F32
            }
        }
        _ if spec.cols().is_multiple_of(matrices.block_values()) => matrices,
        _ => Format::BF16,
    }
}

fn interleaved(bytes: &[u8], row_bytes: usize, head_rows: usize) -> Vec<u8> {
    let heads = bytes.chunks(head_rows * row_bytes).map(|head| head.split_at(head.len() / 2));
    let pairs = heads.flat_map(|(first, second)| first.chunks(row_bytes).zip(second.chunks(row_bytes)));
    pairs.flat_map(<[_; 2]>::from).collect::<Vec<_>>().concat()
}
