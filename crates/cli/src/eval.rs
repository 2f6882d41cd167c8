use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use minke_formats::read_text;
use minke_models::Model;
use minke_tokenizer::Tokenizer;

use super::args::{DeviceArgs, ModelArgs};
use super::npy::{self, Saved};
use super::scores::Scores;
use super::{files, load, logits, terminal};
use minke_runtime::setup::Setup;

const DEFAULT_WINDOW: usize = 2048;

#[derive(clap::Args)]
pub struct Eval {
    /// The text. It is cut into windows of --ctx-size tokens, 2048 by default, and each is computed on its own
    #[arg(value_name = "FILE", required_unless_present = "tokens")]
    text: Option<PathBuf>,
    /// Token ids as JSON, in place of a text
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    tokens: Option<PathBuf>,
    /// Take only the first N tokens
    #[arg(short = 'n', long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Save the logits as a NumPy file; for DeepSeek-V4 that is 0.5 MB a token
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare with logits from --save or `minke logits`
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Prefill this many tokens of each window, and decode the rest one at a time [default: prefill all]
    #[arg(long, value_name = "N")]
    prefill: Option<usize>,
    /// Print one JSON object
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
        self.save.as_ref().map_or(Ok(()), |out| files::spare(out, inputs))?;
        let (model, resources) = Model::load(&checkpoint)?;
        let mut ids = match &self.tokens {
            Some(file) => logits::read_ids(file)?,
            // So that a text scores the same on whichever system it was saved.
            None => Tokenizer::of(&checkpoint)?.encode(&text.replace("\r\n", "\n"))?,
        };
        ids.truncate(self.max_tokens.unwrap_or(usize::MAX));

        let mut options = self.device.options(model.info(), Some(DEFAULT_WINDOW))?;
        let (window, vocabulary) =
            (options.settings().context_for(model.info())?.min(ids.len()), model.info().vocabulary);
        ensure!(
            window >= 2,
            "a window has fewer than 2 tokens, so nothing is predicted; pass more text, or raise -n or -c"
        );
        options.context = Some(window);
        ids.chunks(window).try_for_each(|ids| options.settings().check_prompt(model.info(), ids))?;
        let mut saved =
            self.against.as_deref().map(|file| Saved::open(file, &ids, window, vocabulary)).transpose()?;
        let setup =
            Setup::new(&model, &resources, &options, |settings| settings.prefill_logits = settings.chunk)?;

        let mut scores = Scores::default();
        let compute = |out: &mut dyn Write| {
            let mut engine = load::engine(model, resources, &options, setup)?;
            let bar = terminal::tokens_bar("computing", ids.len());
            npy::begin(out, ids.len(), vocabulary)?;
            for ids in ids.chunks(window) {
                logits::for_each(&mut engine, ids, self.prefill, |position, logits| {
                    scores.add(
                        logits,
                        saved.as_mut().map(Saved::next).transpose()?,
                        ids.get(position + 1).copied(),
                    );
                    bar.inc(1);
                    Ok(out.write_all(bytemuck::cast_slice(logits))?)
                })?;
            }
            Ok(npy::end(out, window, &ids)?)
        };
        match &self.save {
            Some(file) => {
                files::require_space(file, 4 * (ids.len() * vocabulary) as u64, "take fewer tokens with -n")?;
                files::write_whole(file, |out| compute(out))?;
            }
            None => compute(&mut std::io::sink())?,
        }
        let report = scores.report(ids.len(), window);
        terminal::report(&report, self.json, report.to_text())
    }
}
