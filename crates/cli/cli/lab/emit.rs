use std::io::{IsTerminal, Write};

use anyhow::{Result, ensure};
use minke_gpu::Options;
use minke_lab::{Coverage, Language, Task};

use super::{DEFAULT_SHAPES, to_correct, tuned, workloads_of};
use crate::cli::args::{AdapterArgs, ModelArgs, kernels_named};
use crate::cli::terminal;

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.default_value(DEFAULT_SHAPES)))]
#[command(group = clap::ArgGroup::new("language").args(["msl", "spirv", "hlsl", "wgsl"]).required(true))]
pub struct Emit {
    /// The kernel, which is specialised for the model's heaviest shape
    name: String,
    /// In Metal's language
    #[arg(long)]
    msl: bool,
    /// In Vulkan's, which is binary
    #[arg(long)]
    spirv: bool,
    /// In Direct3D's
    #[arg(long)]
    hlsl: bool,
    /// With all directives expanded
    #[arg(long)]
    wgsl: bool,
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
        let (kernel, sources) = (kernels_named(&self.name)?.remove(0), self.adapter.sources()?);
        sources.check().map_err(to_correct)?;
        // It needs no adapter, and then takes a real GPU's variant.
        let options = match self.adapter.adapter() {
            Ok(adapter) => {
                let options = tuned(&self.adapter, &adapter, &sources)?;
                Options {
                    pins: [(
                        kernel.clone(),
                        adapter.shaders(&options).chosen(&kernel).map_err(to_correct)?.0,
                    )]
                    .into(),
                    ..options
                }
            }
            Err(_) => self.adapter.options(&sources)?,
        };
        let workloads = workloads_of(&self.model)?;
        let task = Task::on_workloads(&kernel, "", &workloads)
            .chain(Task::on_cases(&kernel, "", Coverage::Quick))
            .next();
        let launched = task.expect("every kernel has a case").case().kernels(&options).map_err(to_correct)?;
        let own = launched.iter().find(|own| own.name() == kernel).expect("a kernel's case launches it");
        let asked = [(self.msl, Language::Msl), (self.spirv, Language::Spirv), (self.hlsl, Language::Hlsl)];
        let language =
            asked.into_iter().find(|&(is_asked, _)| is_asked).map_or(Language::Wgsl, |(_, own)| own);
        terminal::note(format!("{kernel}={}", own.variant()));
        Ok(std::io::stdout().write_all(&minke_lab::emit(own, language).map_err(to_correct)?)?)
    }
}
