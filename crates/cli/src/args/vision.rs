use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use minke_formats::Checkpoint;
use minke_image::Image;
use minke_runtime::setup::find_vision_encoder;
use minke_runtime::{InputProcessor, OpenModel};

use crate::flags::explain;

pub const IMAGES_HEADING: &str = "Images";

#[derive(Args)]
#[command(next_help_heading = IMAGES_HEADING)]
pub struct VisionArgs {
    /// DeepSeek-V4.1's vision encoder: an mmproj GGUF, or the official safetensors [default: the one in the model, or an mmproj beside it]
    #[arg(long, value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// Load no vision encoder: accept no images, and reserve no memory for them
    #[arg(long, conflicts_with = "mmproj")]
    no_mmproj: bool,
}

impl VisionArgs {
    /// Adds the vision encoder that the options choose. Returns the name of its file, if one is added.
    pub fn add_vision_encoder(
        &self,
        model: &mut minke_models::Model,
        checkpoint: &Checkpoint,
    ) -> Result<Option<String>> {
        let Some(path) = &self.mmproj else {
            return Ok(if self.no_mmproj { None } else { find_vision_encoder(model, checkpoint) });
        };
        ensure!(
            model.info().routes_images,
            "{} has no routing for images; drop --mmproj, or use a whole DeepSeek-V4.1",
            checkpoint.name()
        );
        let source = Checkpoint::open(path)?;
        model.add_vision_encoder(&source)?;
        Ok(Some(source.name().to_owned()))
    }

    /// Adds the vision encoder to a model that takes prompts. Returns the name of its file, if one is added.
    pub fn apply(&self, model: &mut OpenModel) -> Result<Option<String>> {
        model.add_vision_encoder_by(|model, checkpoint| self.add_vision_encoder(model, checkpoint))
    }
}

pub fn read_image(path: &Path, input: &InputProcessor) -> Result<Image> {
    let name = path.display();
    let file = std::fs::read(path)
        .map_err(|cause| anyhow!("cannot read {name}: {cause}; check the path and its permissions"))?;
    input.read_image(file).map_err(|error| anyhow!("{name} cannot be used: {}", explain(&error)))
}
