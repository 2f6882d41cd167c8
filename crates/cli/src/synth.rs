//! `minke synth` and `-m synth:PRESET`: models of seeded random weights, for tests and benchmarks.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use minke_formats::Checkpoint;
use minke_models::synth;
use minke_runtime::setup::size;

use crate::{files, terminal};

#[derive(clap::Args)]
pub struct Synth {
    /// The GGUF to write, or a new folder if the recipe is in safetensors
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
    /// The model whose dimensions to use
    #[arg(long, default_value = "tiny")]
    preset: Preset,
    /// The published file whose weight formats to use
    #[arg(long, default_value = "q2")]
    recipe: Recipe,
    /// The layers, as each one's KV compression ratio [default: 0,4,128,4 for tiny, 0,0,4,128 for flash, 128,128,4 for pro, 0,2,2,2,1,1,1
    /// for v41-tiny, and 0,0,2,1 for v41-flash]
    #[arg(long, value_name = "RATIOS", value_delimiter = ',')]
    layers: Vec<usize>,
    /// Routed experts in a layer, in place of the preset's
    #[arg(long, value_name = "N")]
    experts: Option<usize>,
    /// Tokens in the vocabulary, in place of the preset's
    #[arg(long, value_name = "N")]
    vocab: Option<usize>,
    /// Add a draft model for speculative decoding to the same files
    #[arg(long, value_name = "KIND")]
    drafter: Option<Drafter>,
    /// Give every layer a MoE router that prefers some experts, as trained routers do
    #[arg(long)]
    skewed: bool,
    /// The seed from which all weights are generated
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Preset {
    /// A few MB, with every kind of layer
    Tiny,
    /// V4-Flash's real shapes: 1.6 GB, and 2 GB a layer at q2
    Flash,
    /// V4-Pro's real shapes: 2.8 GB, and 7.5 GB a layer at q2
    Pro,
    /// A few MB of V4.1, with every kind of layer
    V41Tiny,
    /// V4.1-Flash's real shapes: 2 GB, and 4 GB a layer at q2. Engram's tables are sparse, and nearly all zeros
    V41Flash,
}

#[derive(Clone, Copy, ValueEnum)]
enum Recipe {
    /// ds4's 2-bit file: IQ2_XXS and Q2_K experts, Q8_0 attention, shared expert and head, F16 for the rest
    Q2,
    /// MXFP4 experts, and the rest as in q2
    Mxfp4,
    /// Q4_K experts, and the rest as in q2
    Q4,
    /// hf2q's agentic-q2: Q2_K and Q3_K experts, Q8_0 for nearly all the rest
    #[value(name = "hf2q-q2")]
    Hf2qQ2,
    /// Unsloth's UD-Q2_K_XL: IQ2_XS and IQ3_XXS experts, Q8_0 and K-quants for the rest
    #[value(name = "ud-q2_k_xl")]
    UdQ2KXl,
    /// Unsloth's UD-IQ3_XXS: IQ2_XS and IQ3_XXS experts in most layers, Q8_0 and Q6_K for the rest
    #[value(name = "ud-iq3_xxs")]
    UdIq3Xxs,
    /// DeepSeek's safetensors: FP4 experts, FP8 and BF16 for the rest
    Official,
    /// mlx-community's 4bit: mxfp4 experts, 4-bit affine for the rest
    #[value(name = "mlx-4bit")]
    Mlx4Bit,
    /// mlx-community's 2bit-DQ: 2-bit affine experts, 4-bit affine for the rest
    #[value(name = "mlx-2bit-dq")]
    Mlx2BitDq,
}

#[derive(Clone, Copy, ValueEnum)]
enum Drafter {
    /// DSpark, the drafter of V4 0731 and V4.1: three more layers
    Dspark,
    /// Multi-token prediction, the drafter of April's V4: one more layer
    Mtp,
}

impl Synth {
    pub fn run(self) -> Result<()> {
        let preset = self.preset.into();
        let recipe = match self.recipe {
            Recipe::Q2 => synth::Recipe::Q2,
            Recipe::Mxfp4 => synth::Recipe::Mxfp4,
            Recipe::Q4 => synth::Recipe::Q4,
            Recipe::Hf2qQ2 => synth::Recipe::Hf2qQ2,
            Recipe::UdQ2KXl => synth::Recipe::UdQ2KXl,
            Recipe::UdIq3Xxs => synth::Recipe::UdIq3Xxs,
            Recipe::Official => synth::Recipe::Official,
            Recipe::Mlx4Bit => synth::Recipe::Mlx4Bit,
            Recipe::Mlx2BitDq => synth::Recipe::Mlx2BitDq,
        };
        let drafter = self.drafter.map(|drafter| match drafter {
            Drafter::Dspark => synth::Drafting::DSpark,
            Drafter::Mtp => synth::Drafting::Mtp,
        });
        let Self { out, layers, experts, vocab: vocabulary, skewed, seed, .. } = self;
        let model = synth::Synth::new(&synth::Settings {
            preset,
            recipe,
            layers,
            experts,
            vocabulary,
            drafter,
            skewed,
            seed,
        })
        .map_err(in_flags)?;
        let is_real =
            |file: Checkpoint| file.config().raw("general.name").is_none_or(|name| name != synth::NAME);
        ensure!(
            !(out.is_file() && Checkpoint::open(&out).is_ok_and(is_real)),
            "{} is a real model; write to another name",
            out.display()
        );
        // The holes of a sparse file take no disk space, except on NTFS, which fills them.
        let holes = if cfg!(windows) { 0 } else { model.hole_bytes() };
        files::require_space(&out, model.bytes() - holes, "write fewer --layers")?;
        let sidecars = model.sidecars();
        if !sidecars.is_empty() {
            // In a folder that holds a real model, its config would be replaced.
            ensure!(
                out.read_dir().into_iter().flatten().next().is_none(),
                "{} is not empty; pass a new folder to --out",
                out.display()
            );
            std::fs::create_dir_all(&out).map_err(|cause| {
                anyhow!("cannot create {}: {cause}; pass a new folder to --out", out.display())
            })?;
        }
        let weights = if sidecars.is_empty() { out.clone() } else { out.join("model.safetensors") };
        files::write_whole(&weights, |file| {
            Ok(model.write(terminal::bytes_bar("writing", model.bytes()).wrap_write(file))?)
        })?;
        for (name, text) in sidecars {
            files::write_whole(&out.join(name), |file| Ok(file.write_all(text.as_bytes())?))?;
        }
        terminal::note(format!("wrote {} to {}", size(model.bytes()), out.display()));
        Ok(())
    }
}

/// The model `synth:PRESET[:LAYERS]`, which needs no file. Without weights, its tensors read as zeros.
pub fn in_memory(spec: &str, with_weights: bool) -> Result<Checkpoint> {
    let wrong = || {
        anyhow!(
            "synth:{spec} is no model; write synth:tiny, synth:flash, synth:pro, synth:v41-tiny or synth:v41-flash, and perhaps 1 to 128 layers, as in synth:flash:8"
        )
    };
    let (name, layers) = spec.split_once(':').map_or((spec, None), |(name, layers)| (name, Some(layers)));
    let count = layers
        .map_or(Some(0), |count| count.parse().ok().filter(|count| (1..=128).contains(count)))
        .ok_or_else(wrong)?;
    let preset = synth::Preset::from(<Preset as ValueEnum>::from_str(name, true).map_err(|_| wrong())?);
    let model =
        synth::Synth::new(&synth::Settings { preset, layers: preset.ratios(count), ..Default::default() })
            .map_err(in_flags)?;
    let (header, size) = model.header()?;
    let mut checkpoint =
        Checkpoint::from_gguf(&[(format!("synth:{spec}"), minke_formats::Bytes::padded(&header, size)?)])?;
    if with_weights {
        for tensor in model.repeating() {
            checkpoint.add_tensor(tensor);
        }
    }
    Ok(checkpoint)
}

impl From<Preset> for synth::Preset {
    fn from(preset: Preset) -> Self {
        match preset {
            Preset::Tiny => Self::Tiny,
            Preset::Flash => Self::Flash,
            Preset::Pro => Self::Pro,
            Preset::V41Tiny => Self::V41Tiny,
            Preset::V41Flash => Self::V41Flash,
        }
    }
}

/// Names the flag of the setting that is wrong.
fn in_flags(error: synth::InvalidSettings) -> anyhow::Error {
    let subject = match error.setting {
        synth::Setting::Ratios => "--layers",
        synth::Setting::LayerCount => "the number of --layers",
        synth::Setting::Experts => "--experts",
        synth::Setting::Vocabulary => "--vocab",
        synth::Setting::Drafter => "--drafter",
    };
    anyhow!("{subject} must be {}", error.expected)
}
