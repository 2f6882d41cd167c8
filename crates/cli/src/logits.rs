//! `minke logits`: the logits at every position of a list of tokens, for comparison with other implementations.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use minke_engine::{Engine, Event, Report, Request, Token};
use minke_graph::Phase;
use minke_models::Model;
use minke_runtime::setup::Setup;
use serde_json::Value;

use crate::args::{DeviceArgs, ModelArgs};
use crate::trace::TracedPass;
use crate::{drive, files, load, saved_logits, terminal};

#[derive(clap::Args)]
pub struct Logits {
    /// The input, in JSON: an array of token ids, or an object with such an array under "tokens"
    #[arg(long, value_name = "FILE")]
    tokens: PathBuf,
    /// Write the logits to this NumPy file, as float32 [tokens, vocabulary]
    #[arg(long, value_name = "FILE", required_unless_present_any = ["trace", "compare"])]
    out: Option<PathBuf>,
    /// Write every op's output to this safetensors file, each as [tokens, width]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Run on the CPU too, and fail at the first op whose output differs on the GPU
    #[arg(long)]
    compare: bool,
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
        let checkpoint = self.model.checkpoint()?;
        for out in self.out.iter().chain(&self.trace) {
            files::spare(out, checkpoint.files().iter().chain([&self.tokens]))?;
        }
        ensure!(
            self.out.is_none() || self.out != self.trace,
            "--out and --trace are the same file; name two"
        );
        let (model, resources) = Model::load(&checkpoint)?;
        ensure!(model.has_lm_head(), minke_engine::Error::NoLmHead);
        let options = self.device.options(model.info(), Some(ids.len()))?;
        options.settings().check_prompt(model.info(), &ids)?;

        if self.trace.is_some() || self.compare {
            let prefill = self.prefill.unwrap_or(ids.len());
            TracedPass { model: &model, resources: &resources, options: &options, ids: &ids, prefill }
                .run(self.trace.as_deref(), self.compare)?;
        }
        let Some(out) = &self.out else { return Ok(()) };
        let setup = Setup::new(&model, &resources, &options, |settings| {
            settings.prefill_logits = minke_engine::MAX_CHUNK
        })?;

        files::write_whole(out, |out| {
            let mut engine = load::engine(model, resources, &options, setup)?;
            saved_logits::begin(out, ids.len(), engine.model().vocabulary)?;
            let bar = terminal::tokens_bar("computing", ids.len());
            for_each_position(&mut engine, &ids, self.prefill, |_, logits| {
                bar.inc(1);
                Ok(out.write_all(bytemuck::cast_slice(logits))?)
            })
        })
    }
}

/// Runs `ids` as a new sequence, and calls `take` with each position and its logits. The first `prefill` tokens are
/// prefilled, and the rest are decoded one at a time.
pub fn for_each_position(
    engine: &mut Engine,
    ids: &[u32],
    prefill: Option<usize>,
    mut take: impl FnMut(usize, &[f32]) -> Result<()>,
) -> Result<()> {
    let phase =
        |position| if prefill.is_none_or(|len| position < len) { Phase::Prefill } else { Phase::Decode };
    let tokens =
        ids.iter().enumerate().map(|(position, &id)| Token::new(id, phase(position), Report::Logits));
    engine.submit(Request { tokens: tokens.collect(), one_row_per_step: true, ..Request::default() })?;
    while !engine.is_idle() {
        for (_, event) in drive::step(engine)? {
            if let Event::Logits { position, logits, .. } = event {
                take(position, &logits)?;
            }
        }
    }
    Ok(())
}

pub fn read_ids(path: &Path) -> Result<Vec<u32>> {
    let file = path.display();
    let text = minke_formats::read_text(path)?;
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
