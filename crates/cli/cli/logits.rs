use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use minke_engine::{Event, Token, Want};
use minke_graph::Class;
use minke_models::Model;
use serde_json::Value;

use super::args::{DeviceArgs, ModelArgs, load_engine};
use super::{files, terminal};

#[derive(clap::Args)]
pub struct Logits {
    /// JSON: an array of token ids, or an object with one under "tokens"
    #[arg(long, value_name = "FILE")]
    tokens: PathBuf,
    /// A NumPy file of float32, [tokens, vocabulary]
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Prefill this many tokens, and decode the rest one at a time [default: prefill all]
    #[arg(long, value_name = "N")]
    prefill: Option<usize>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Logits {
    pub fn run(self) -> Result<()> {
        let ids = read_ids(&self.tokens)?;
        let (model, resources) = Model::load(&self.model.checkpoint()?)?;
        let options = self.device.options(model.info(), Some(ids.len()))?;
        options.settings().check_prompt(model.info(), &ids)?;

        files::write_whole(&self.out, |out| {
            let mut engine = load_engine(model, resources, &options)?;
            write_npy_header(out, [ids.len(), engine.model().vocabulary])?;
            let (sequence, bar) = (engine.open()?, terminal::tokens_bar("computing", ids.len()));
            let (prompt, rest) = ids.split_at(self.prefill.unwrap_or(usize::MAX).min(ids.len()));
            let runs =
                std::iter::once((prompt, Class::Prompt)).chain(rest.chunks(1).map(|id| (id, Class::Output)));
            for (ids, class) in runs.filter(|(ids, _)| !ids.is_empty()) {
                engine
                    .append(sequence, ids.iter().map(|&id| Token::new(id, class, Want::Logits)).collect())?;
                while !engine.is_idle() {
                    for event in pollster::block_on(engine.step())? {
                        if let Event::Logits { logits, .. } = event {
                            out.write_all(bytemuck::cast_slice(&logits))?;
                            bar.inc(1);
                        }
                    }
                }
            }
            Ok(())
        })
    }
}

fn read_ids(path: &Path) -> Result<Vec<u32>> {
    let (file, text) = (path.display(), minke_formats::read_text(path)?);
    let expected = "write an array of token ids, or an object with one under \"tokens\"";
    let json: Value = serde_json::from_str(&text)
        .map_err(|cause| anyhow!("{file} is not valid JSON ({cause}); {expected}"))?;
    let list = json
        .get("tokens")
        .unwrap_or(&json)
        .as_array()
        .with_context(|| format!("{file} has no tokens; {expected}"))?;
    let id = |(position, value): (usize, &Value)| {
        // Some tools write whole numbers as 5.0.
        let id = value.as_f64().filter(|id| id.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(id));
        let outside = || {
            format!(
                "token id {value} at position {position} of {file} is outside the vocabulary; use whole numbers from 0"
            )
        };
        id.map(|id| id as u32).with_context(outside)
    };
    list.iter().enumerate().map(id).collect()
}

/// Version 1.0 of the format: a Python literal, padded so that the data starts at a multiple of 64.
fn write_npy_header(out: &mut dyn Write, [rows, cols]: [usize; 2]) -> std::io::Result<()> {
    const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
    let literal = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {cols}), }}");
    let len = (MAGIC.len() + 2 + literal.len() + 1).next_multiple_of(64) - MAGIC.len() - 2;
    out.write_all(&[MAGIC, &(len as u16).to_le_bytes()].concat())?;
    writeln!(out, "{literal:<0$}", len - 1)
}
