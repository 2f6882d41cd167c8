//! `minke eval`: perplexity on a text, and KL divergence from saved logits.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use minke_formats::read_text;
use minke_models::Model;
use minke_runtime::setup::Setup;
use minke_tokenizer::Tokenizer;

use crate::args::{DeviceArgs, ModelArgs};
use crate::perplexity::Statistics;
use crate::saved_logits::{self, SavedLogits};
use crate::{files, load, logits, terminal};

const DEFAULT_WINDOW: usize = 2048;

#[derive(clap::Args)]
pub struct Eval {
    /// The text to evaluate. It is cut into windows of --ctx-size tokens, 2048 by default, and each window is computed on its own
    #[arg(value_name = "FILE", required_unless_present = "tokens")]
    text: Option<PathBuf>,
    /// A JSON file of token ids to evaluate, in place of a text
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    tokens: Option<PathBuf>,
    /// Evaluate only the first N tokens
    #[arg(short = 'n', long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Save the logits as a NumPy file; for DeepSeek-V4 that is 0.5 MB a token
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Measure the KL divergence from the logits in this file, written by --save or `minke logits`
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Prefill this many tokens of each window, and decode the rest one at a time [default: prefill all]
    #[arg(long, value_name = "N")]
    prefill: Option<usize>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Eval {
    pub fn run(self) -> Result<()> {
        let text = self.text.as_deref().map(read_text).transpose()?.unwrap_or_default();
        let checkpoint = self.model.checkpoint()?;
        let inputs =
            checkpoint.files().iter().chain([&self.text, &self.tokens, &self.against].into_iter().flatten());
        if let Some(out) = &self.save {
            files::spare(out, inputs)?;
        }
        let (model, resources) = Model::load(&checkpoint)?;
        let mut ids = match &self.tokens {
            Some(file) => logits::read_ids(file)?,
            // Line ends are normalized, so that a text's perplexity does not depend on the system that saved it.
            None => Tokenizer::of(&checkpoint)?.encode(&text.replace("\r\n", "\n"))?,
        };
        ids.truncate(self.max_tokens.unwrap_or(usize::MAX));

        let mut options = self.device.options(model.info(), Some(DEFAULT_WINDOW))?;
        let window = options.settings().context_for(model.info())?.min(ids.len());
        let vocabulary = model.info().vocabulary;
        ensure!(
            window >= 2,
            "a window has fewer than 2 tokens, so nothing is predicted; pass more text, or raise -n or -c"
        );
        options.context = Some(window);
        for window_ids in ids.chunks(window) {
            options.settings().check_prompt(model.info(), window_ids)?;
        }
        let mut saved = self
            .against
            .as_deref()
            .map(|file| SavedLogits::open(file, &ids, window, vocabulary))
            .transpose()?;
        let setup = Setup::new(&model, &resources, &options, |settings| {
            settings.prefill_logits = minke_engine::MAX_CHUNK
        })?;

        let mut statistics = Statistics::default();
        let compute = |out: &mut dyn Write| {
            let mut engine = load::engine(model, resources, &options, setup)?;
            let bar = terminal::tokens_bar("computing", ids.len());
            saved_logits::begin(out, ids.len(), vocabulary)?;
            for ids in ids.chunks(window) {
                logits::for_each_position(&mut engine, ids, self.prefill, |position, logits| {
                    statistics.add(
                        logits,
                        saved.as_mut().map(SavedLogits::next_row).transpose()?,
                        ids.get(position + 1).copied(),
                    );
                    bar.inc(1);
                    Ok(out.write_all(bytemuck::cast_slice(logits))?)
                })?;
            }
            Ok(saved_logits::write_trailer(out, window, &ids)?)
        };
        match &self.save {
            Some(file) => {
                files::require_space(file, 4 * (ids.len() * vocabulary) as u64, "take fewer tokens with -n")?;
                files::write_whole(file, |out| compute(out))?;
            }
            None => compute(&mut std::io::sink())?,
        }
        let report = statistics.report(ids.len(), window);
        terminal::report(&report, self.json, report.to_text())
    }
}
