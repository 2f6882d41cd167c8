use anyhow::Result;
use clap::Args;

use super::{CacheArgs, DeviceArgs, DraftArgs, ModelArgs, PromptArgs, SamplingArgs, VisionArgs};
use minke_runtime::{OpenModel, Options};

// What `run`, `chat` and `serve` all take. A doc comment would replace theirs in `--help`.
#[derive(Args)]
pub struct AnsweringArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub prompt: PromptArgs,
    #[command(flatten)]
    pub vision: VisionArgs,
    #[command(flatten)]
    pub sampling: SamplingArgs,
    #[command(flatten)]
    draft: DraftArgs,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    cache: CacheArgs,
}

impl AnsweringArgs {
    pub fn open(&self) -> Result<OpenModel> {
        self.prompt.open(&self.model)
    }

    /// A `prompt` that is too long is refused before a drafter is downloaded. `needed` is the context to have if none is asked for.
    pub fn options(
        &self,
        model: &OpenModel,
        prompt: Option<&[u32]>,
        needed: Option<usize>,
    ) -> Result<Options> {
        let info = model.model.info();
        let options = self.cache.apply(self.device.options(info, needed)?);
        prompt.map_or(Ok(()), |prompt| options.settings().check_prompt(info, prompt))?;
        self.draft.apply(options, &self.model)
    }
}
