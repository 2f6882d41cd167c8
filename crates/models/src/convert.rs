//! Writes a checkpoint as a GGUF that llama.cpp loads, a few rows at a time.

use std::io::{self, Write};

use minke_formats::gguf::{Value, Writer};
use minke_formats::{Checkpoint, Entry, Format, Result, Table, Tensor};

use crate::bind::Bound;
use crate::dialect::Dialect;
use crate::spec::{Kind, Role, Spec};
use crate::{Model, Pooler, lm_head};

/// Values that are converted at once.
const PIECE: usize = 1 << 22;

/// A checked model that is ready to be written.
pub struct Conversion {
    keys: Vec<(String, Value)>,
    jobs: Vec<Job>,
    /// The merged Engram table, which is written last, and the per-layer tables that make it up, each with its number
    /// of used rows.
    merged: Option<(Entry, Vec<(usize, Table)>)>,
}

/// What a family's GGUF is made from.
pub(crate) struct GgufSource {
    /// The header's keys for the architecture.
    pub keys: Vec<(String, Value)>,
    pub bound: Bound,
    /// The tensor names that llama.cpp expects.
    pub dialect: &'static Dialect,
    /// The head dimension, if RoPE pairs dimension i of a query or key head with i + half (NeoX style), so that rows
    /// need permuting.
    pub rope_halves: Option<usize>,
    /// A tensor that llama.cpp needs and the checkpoint lacks.
    pub extra: Option<Tensor>,
}

/// One tensor of the output, and the matrices that it is concatenated from.
struct Job {
    entry: Entry,
    sources: Vec<Tensor>,
    /// The rows in a head, if its two halves are to be interleaved: in a GGUF, RoPE rotates adjacent dimensions
    /// together.
    interleave: Option<usize>,
}

impl Conversion {
    /// Plans the conversion. `matrices` is the format to quantize to: BF16, Q8_0 or Q4_0. `more_keys`, such as the
    /// tokenizer's, go into the header.
    pub fn new(checkpoint: &Checkpoint, matrices: Format, more_keys: Vec<(String, Value)>) -> Result<Self> {
        let info = Model::load(checkpoint)?.0.info;
        let GgufSource { mut keys, bound, dialect, rope_halves, extra } =
            info.family.gguf_source(checkpoint)?;
        // llama.cpp's `llama_ftype` numbers.
        let file_type = match matrices {
            Format::Q4_0 => 2,
            Format::Q8_0 => 7,
            _ => 32,
        };
        let general = [("file_type", Value::U32(file_type)), ("quantization_version", Value::U32(2))];

        // A pooling that minke lacks fails the conversion: the GGUF would pass for a model without it.
        if let Some(pooler) = Pooler::of(checkpoint, None)? {
            keys.extend(pooler.to_gguf(&architecture_in(&keys)));
        }
        keys.extend(lm_head::to_gguf(checkpoint));
        keys.extend(general.map(|(key, value)| (format!("general.{key}"), value)));
        keys.extend(info.sampling.to_gguf().into_iter().chain(more_keys));

        let job = |(spec, sources): (Spec, Vec<Tensor>)| Job {
            entry: Entry {
                name: dialect.name(&spec),
                format: output_format(&spec, sources[0].format(), matrices),
                shape: spec.shape.clone(),
            },
            interleave: rope_halves.filter(|_| spec.name.contains("q_proj") || spec.name.contains("k_proj")),
            sources,
        };
        let unconverted =
            |tensor: Tensor| Job { entry: Entry::from(&tensor), sources: vec![tensor], interleave: None };
        let merged = bound.tables.first().map(|(spec, table)| {
            let parts = Vec::from_iter(bound.tables.iter().map(|(spec, table)| (spec.rows(), table.clone())));
            let entry = Entry {
                name: dialect.name(&Spec { layer: None, ..spec.clone() }),
                format: output_format(spec, table.format(), matrices),
                shape: vec![parts.iter().map(|(rows, _)| rows).sum(), spec.cols()],
            };
            (entry, parts)
        });
        Ok(Self {
            keys,
            jobs: bound.tensors.into_iter().map(job).chain(extra.map(unconverted)).collect(),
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
                // A piece holds whole heads, and whole tiles of quantization scales.
                let unit = interleave.unwrap_or(1) * source.format().tile_rows();
                let rows = PIECE.div_ceil(source.cols()).next_multiple_of(unit);
                for first in (0..source.rows()).step_by(rows) {
                    let piece = source.slice_rows(first..source.rows().min(first + rows));
                    let bytes = piece.encode(entry.format);
                    for plane in piece.planes() {
                        plane.release();
                    }
                    match interleave {
                        Some(head) => {
                            // A bias has one value where its matrix has a row.
                            let outputs = if entry.shape.len() == 1 { piece.cols() } else { piece.rows() };
                            writer.write(&interleaved(&bytes, bytes.len() / outputs, *head))?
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

fn architecture_in(keys: &[(String, Value)]) -> String {
    match keys.iter().find(|(key, _)| key == "general.architecture") {
        Some((_, Value::String(architecture))) => architecture.clone(),
        _ => unreachable!("every family names its architecture"),
    }
}

/// The format that a tensor is written in.
fn output_format(spec: &Spec, source: Format, matrices: Format) -> Format {
    match spec.kind {
        Kind::ExpertIds(_) => Format::I32,
        Kind::Constant => Format::F32,
        Kind::Experts(_) if matches!(source, Format::FP4 | Format::MXFP4) => Format::MXFP4,
        // Routers and hyper-connection matrices are small, and rounding them changes which experts run and how the
        // residual streams mix.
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

/// Permutes each head's rows from two halves to alternating ones.
fn interleaved(bytes: &[u8], row_bytes: usize, head_rows: usize) -> Vec<u8> {
    let heads = bytes.chunks(head_rows * row_bytes).map(|head| head.split_at(head.len() / 2));
    let pairs = heads.flat_map(|(first, second)| first.chunks(row_bytes).zip(second.chunks(row_bytes)));
    pairs.flat_map(<[_; 2]>::from).collect::<Vec<_>>().concat()
}
