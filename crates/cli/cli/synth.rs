use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use minke_models::synth;

use super::{files, terminal};

#[derive(clap::Args)]
pub struct Synth {
    /// The GGUF to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The widths
    #[arg(long, default_value = "tiny")]
    preset: Preset,
    /// The formats
    #[arg(long, default_value = "q2")]
    recipe: Recipe,
    /// Each layer's compression ratio [default: 0,4,128,4 for tiny, and 0,0,4,128 for flash]
    #[arg(long, value_name = "RATIOS", value_delimiter = ',')]
    layers: Vec<usize>,
    /// Routed experts in a layer, in place of the preset's
    #[arg(long, value_name = "N")]
    experts: Option<usize>,
    /// Tokens in the vocabulary, in place of the preset's
    #[arg(long, value_name = "N")]
    vocab: Option<usize>,
    /// Decides every weight
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Preset {
    /// A few MB, with every kind of layer
    Tiny,
    /// V4-Flash's real shapes: 1.6 GB, and 2 GB a layer at q2
    Flash,
}

#[derive(Clone, Copy, ValueEnum)]
enum Recipe {
    /// ds4's 2-bit file: IQ2_XXS and Q2_K experts, Q8_0 attention, shared expert and head, F16 for the rest
    Q2,
    /// The same with MXFP4 experts
    Mxfp4,
}

impl Synth {
    pub fn run(self) -> Result<()> {
        let preset = match self.preset {
            Preset::Tiny => synth::Preset::Tiny,
            Preset::Flash => synth::Preset::Flash,
        };
        let recipe = match self.recipe {
            Recipe::Q2 => synth::Recipe::Q2,
            Recipe::Mxfp4 => synth::Recipe::Mxfp4,
        };
        let Self { out, layers, experts, vocab: vocabulary, seed, .. } = self;
        let model =
            synth::Synth::new(&synth::Settings { preset, recipe, layers, experts, vocabulary, seed })?;
        files::write_whole(&out, |file| {
            Ok(model.write(terminal::bytes_bar("writing", model.bytes()).wrap_write(file))?)
        })?;
        terminal::note(format!("wrote {} to {}", indicatif::DecimalBytes(model.bytes()), out.display()));
        Ok(())
    }
}
