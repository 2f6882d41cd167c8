//! Synthetic models with random weights, written without starting the `minke` binary.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use minke_models::synth::{Drafting, Preset, Recipe, Settings, Synth};

/// Writes what `minke synth OPTIONS` writes to `model.gguf` in `folder`, and returns that path. With a safetensors recipe,
/// the path is a folder.
pub fn synth(folder: &Path, options: &str) -> PathBuf {
    let model = Synth::new(&parse(options)).unwrap();
    let path = folder.join("model.gguf");
    let sidecars = model.sidecars();
    let weights = if sidecars.is_empty() { path.clone() } else { path.join("model.safetensors") };
    fs::create_dir_all(weights.parent().unwrap()).unwrap();
    for (name, text) in sidecars {
        fs::write(path.join(name), text).unwrap();
    }
    // An earlier model of this name may still be mapped, so it is replaced and not overwritten.
    if weights.exists() {
        fs::remove_file(&weights).unwrap();
    }
    let mut file = BufWriter::new(File::create_new(weights).unwrap());
    model.write(&mut file).unwrap();
    file.flush().unwrap();
    path
}

fn parse(options: &str) -> Settings {
    let mut settings = Settings::default();
    let mut words = options.split_whitespace();
    while let Some(option) = words.next() {
        if option == "--skewed" {
            settings.skewed = true;
            continue;
        }
        match (option, words.next().unwrap()) {
            ("--preset", "tiny") => settings.preset = Preset::Tiny,
            ("--preset", "v41-tiny") => settings.preset = Preset::V41Tiny,
            ("--recipe", name) => settings.recipe = recipe(name),
            ("--layers", ratios) => {
                settings.layers = ratios.split(',').map(|ratio| ratio.parse().unwrap()).collect()
            }
            ("--experts", count) => settings.experts = Some(count.parse().unwrap()),
            ("--vocab", count) => settings.vocabulary = Some(count.parse().unwrap()),
            ("--drafter", "dspark") => settings.drafter = Some(Drafting::DSpark),
            ("--drafter", "mtp") => settings.drafter = Some(Drafting::Mtp),
            ("--seed", seed) => settings.seed = seed.parse().unwrap(),
            (_, value) => panic!("{option} {value} is unknown"),
        }
    }
    settings
}

fn recipe(name: &str) -> Recipe {
    match name {
        "q2" => Recipe::Q2,
        "mxfp4" => Recipe::Mxfp4,
        "q4" => Recipe::Q4,
        "hf2q-q2" => Recipe::Hf2qQ2,
        "ud-q2_k_xl" => Recipe::UdQ2KXl,
        "ud-iq3_xxs" => Recipe::UdIq3Xxs,
        "official" => Recipe::Official,
        "mlx-4bit" => Recipe::Mlx4Bit,
        "mlx-2bit-dq" => Recipe::Mlx2BitDq,
        _ => panic!("the recipe {name} is unknown"),
    }
}
