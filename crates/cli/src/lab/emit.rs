//! `kernel emit`: prints a kernel in the shading language that a driver gets.

use std::io::{IsTerminal, Write};

use anyhow::{Result, ensure};
use minke_gpu::Abilities;
use minke_lab::{Coverage, Language, Task};
use minke_runtime::Precision;

use super::{DEFAULT_SHAPES, pipelines, source_error, tuned};
use crate::args::{AdapterArgs, ModelArgs, kernels_named};
use crate::terminal;

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.default_value(DEFAULT_SHAPES)))]
#[command(group = clap::ArgGroup::new("language").args(["msl", "spirv", "hlsl", "wgsl"]).required(true))]
pub struct Emit {
    /// The kernel to print, specialised as for its first launch in the model's forward pass
    name: String,
    /// Print the Metal Shading Language that an Apple GPU gets
    #[arg(long)]
    msl: bool,
    /// Print binary SPIR-V for Vulkan; redirect it to a file
    #[arg(long)]
    spirv: bool,
    /// Print HLSL for Direct3D 12
    #[arg(long)]
    hlsl: bool,
    /// Print WGSL with all preprocessor directives expanded
    #[arg(long)]
    wgsl: bool,
    /// The precision that the kernel is specialised for
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    adapter: AdapterArgs,
}

impl Emit {
    pub fn run(self) -> Result<()> {
        ensure!(
            !(self.spirv && std::io::stdout().is_terminal()),
            "SPIR-V is binary; send it to a file, as in > kernel.spv"
        );
        let kernel = kernels_named(&self.name)?.remove(0);
        let sources = self.adapter.sources()?;
        sources.check().map_err(source_error)?;
        let asked = [(self.msl, Language::Msl), (self.spirv, Language::Spirv), (self.hlsl, Language::Hlsl)];
        let language = asked
            .into_iter()
            .find(|&(is_asked, _)| is_asked)
            .map_or(Language::Wgsl, |(_, language)| language);

        // The variant is this machine's choice if its GPU takes the language, and otherwise that of a GPU that does.
        let adapter = self.adapter.adapter().ok();
        let adapter =
            adapter.filter(|adapter| language != Language::Msl || adapter.abilities().has_fenced_barriers());
        let (options, mut abilities) = match adapter {
            Some(adapter) => (tuned(&self.adapter, &adapter, &sources)?, adapter.abilities()),
            None if language == Language::Msl => (self.adapter.options(&sources)?, Abilities::apple()),
            None => (self.adapter.options(&sources)?, Abilities::every_feature()),
        };
        if language == Language::Hlsl {
            abilities = abilities.without_matrices();
        }

        let launched = pipelines::of_model(&self.model, self.precision, &options, &abilities)?;
        let mut launched = Vec::from_iter(launched.into_iter().map(|pipeline| pipeline.kernel));
        // A test case supplies the kernel if the model does not launch it.
        let task = Task::on_cases(&kernel, "", Coverage::Quick).next().expect("every kernel has a case");
        launched.extend(task.case().kernels_on(&abilities, &options).map_err(source_error)?);
        let chosen =
            launched.iter().find(|launched| launched.name() == kernel).expect("a kernel's case launches it");
        terminal::note(format!("{kernel}={}", chosen.variant()));
        Ok(std::io::stdout().write_all(&minke_lab::emit(chosen, language).map_err(source_error)?)?)
    }
}
