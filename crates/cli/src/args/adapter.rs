use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use minke_gpu::{Adapter, Pins};
use minke_lab::Sources;
use minke_wgsl::{Library, Pin};

use minke_runtime::Kernels;
use minke_runtime::adapters_in;

#[derive(Args)]
#[command(next_help_heading = "GPU")]
pub struct AdapterArgs {
    /// An adapter's number or part of its name, as `minke devices` lists them. Several numbers, as in 0,1, share a model's layers
    #[arg(long)]
    pub device: Option<String>,
    /// Which variants of the WGSL kernels run
    #[arg(long, value_enum, default_value_t)]
    pub kernels: Kernels,
    /// The variant of one kernel, as `minke kernel list` names them; may be given several times
    #[arg(long = "kernel", value_name = "KERNEL=VARIANT", value_parser = parse_pin)]
    pins: Vec<(String, Pin)>,
    /// A folder of WGSL that replaces built-in files, and is watched; `minke kernel export` writes one
    #[arg(long, value_name = "FOLDER")]
    pub shaders: Option<PathBuf>,
    /// How long one check of a kernel may take before it counts as an endless loop [default: 60, or 300 on a software adapter]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    kernel_timeout: Option<u32>,
}

fn parse_pin(text: &str) -> Result<(String, Pin), &'static str> {
    let (kernel, pin) = text.split_once('=').ok_or("write it as in matvec=baseline")?;
    Ok((kernel.to_owned(), pin.parse()?))
}

/// The kernels that a name stands for: its own, or those of an op.
pub fn kernels_named(name: &str) -> Result<Vec<String>> {
    let (plain, library) = (|name: &str| name.to_lowercase().replace(['_', '-'], ""), Library::embedded());
    let is_meant = |kernel: &&str| match plain(name).as_str() {
        "project" | "swiglu" => kernel.starts_with("mat"),
        "experts" => kernel.starts_with("experts_mat"),
        name => plain(kernel) == name,
    };
    let kernels: Vec<_> = library.kernels().filter(is_meant).map(str::to_owned).collect();
    ensure!(
        !kernels.is_empty(),
        "there is no kernel {name:?}; use one of {}",
        Vec::from_iter(library.kernels()).join(", ")
    );
    Ok(kernels)
}

impl AdapterArgs {
    pub fn patience(&self) -> Duration {
        let default = || {
            // A check includes compiling, and SwiftShader takes 50 s for the largest kernels.
            let is_software =
                self.adapter().is_ok_and(|adapter| adapter.kind() == minke_graph::DeviceKind::Software);
            if is_software { 300 } else { 60 }
        };
        Duration::from_secs(self.kernel_timeout.unwrap_or_else(default).into())
    }

    /// Whether they make sense only on a GPU.
    pub fn need_gpu(&self) -> bool {
        self.device.is_some() || self.shaders.is_some() || !self.pins.is_empty()
    }

    pub fn adapter(&self) -> Result<Adapter> {
        Ok(pollster::block_on(Adapter::find(self.device.as_deref()))?)
    }

    pub fn sources(&self) -> Result<Sources> {
        let read = self.shaders.as_deref().map_or(Ok(Sources::default()), Sources::read);
        read.map_err(|cause| {
            anyhow!("{cause}; pass --shaders a folder that `minke kernel export` has written")
        })
    }

    pub fn options(&self, sources: &Sources) -> Result<minke_gpu::Options> {
        Ok(minke_gpu::Options {
            kernels: self.kernels.choice(),
            pins: self.pins(sources)?,
            library: sources.library(),
            ..Default::default()
        })
    }

    /// Each is one that its kernel declares, and that the adapter can run.
    pub fn pins(&self, sources: &Sources) -> Result<Pins> {
        let mut pins = Pins::new();
        for (name, pin) in &self.pins {
            let shaders =
                pollster::block_on(Adapter::find(adapters_in(self.device.as_deref())[0].as_deref()))?
                    .shaders(&minke_gpu::Options { library: sources.library(), ..Default::default() });
            let (mut offered, mut is_known) = (Vec::new(), false);
            for kernel in kernels_named(name)? {
                let variants = shaders.runnable(&kernel).map_err(|cause| anyhow!("{cause}; correct it"))?;
                let own: Vec<_> = variants.iter().flat_map(|variant| variant.pins()).collect();
                is_known |= own.contains(pin);
                pins.extend(own.contains(pin).then(|| (kernel, pin.clone())));
                offered.extend(own.iter().map(Pin::to_string));
            }
            ensure!(
                is_known,
                "{name} has no variant {pin} that this adapter can run; use one of {}",
                offered.join(" ")
            );
        }
        Ok(pins)
    }
}
