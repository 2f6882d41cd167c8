use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use minke_wgsl::Library;

use super::compile::Compile;
use super::emit::Emit;
use super::trying::Trying;
use super::{to_correct, trial, tuned};
use crate::args::AdapterArgs;
use crate::{files, terminal};

#[derive(clap::Subcommand)]
pub enum Kernel {
    /// Show each kernel's variants, and which of them this GPU takes
    List(AdapterArgs),
    /// Write the built-in WGSL into a folder, for --shaders
    Export { folder: PathBuf },
    /// Hold every variant to its twin, on awkward shapes and on a model's, and flag barriers that are unsafe on Metal
    Check(Trying),
    /// Check and time the chosen variant on a model's shapes, against the built-in one
    Bench(Trying),
    /// Print a kernel as a driver gets it
    Emit(Emit),
    /// Compile the pipelines of a model's decode and prefill graphs on this GPU, and run nothing
    Compile(Compile),
    /// Run checks for another minke
    #[command(hide = true)]
    Trial,
}

impl Kernel {
    pub fn run(self) -> Result<()> {
        match self {
            Self::List(arguments) => list(&arguments),
            Self::Export { folder } => export(&folder),
            Self::Check(trying) => trying.run(false),
            Self::Bench(trying) => trying.run(true),
            Self::Emit(emit) => emit.run(),
            Self::Compile(compile) => compile.run(),
            Self::Trial => trial::serve(),
        }
    }
}

fn list(arguments: &AdapterArgs) -> Result<()> {
    let (sources, adapter) = (arguments.sources()?, arguments.adapter().ok());
    let library = sources.library();
    let shaders = adapter
        .map(|adapter| tuned(arguments, &adapter, &sources).map(|options| adapter.shaders(&options)))
        .transpose()?;
    for kernel in Library::embedded().kernels() {
        let chosen =
            shaders.as_ref().map(|shaders| shaders.chosen(kernel)).transpose().map_err(to_correct)?;
        let runnable = shaders.as_ref().and_then(|shaders| shaders.runnable(kernel).ok());
        let name = |variant: minke_wgsl::Variant| match (&chosen, &runnable) {
            (Some((pin, _)), _) if pin.variant == variant.name => format!("{pin}*"),
            (_, Some(runnable)) if runnable.iter().all(|own| own.name != variant.name) => {
                format!("({})", variant.name)
            }
            _ => variant.name,
        };
        terminal::print(&format!(
            "{kernel:<18}{}\n",
            Vec::from_iter(library.variants(kernel)?.into_iter().map(name)).join("  ")
        ))?;
    }
    terminal::note(if shaders.is_some() {
        "* runs on this GPU, and those in brackets cannot"
    } else {
        "there is no GPU adapter"
    });
    Ok(())
}

fn export(folder: &Path) -> Result<()> {
    let library = Library::embedded();
    let files: Vec<_> = library
        .paths()
        .filter(|path| !path.starts_with("probes/"))
        .map(|path| (folder.join(path), library.file(path)))
        .collect();
    for (path, text) in &files {
        let is_same = || {
            minke_formats::read_text(path).is_ok_and(|own| Some(own.replace("\r\n", "\n").as_str()) == *text)
        };
        ensure!(
            !path.exists() || is_same(),
            "{} differs from the built-in file; export to another folder",
            path.display()
        );
    }
    for (path, text) in &files {
        let made = std::fs::create_dir_all(path.parent().expect("a file is in a folder"));
        made.map_err(|cause| {
            anyhow!("cannot create {}: {cause}; export to another folder", folder.display())
        })?;
        files::write_whole(path, |file| Ok(file.write_all(text.unwrap_or_default().as_bytes())?))?;
    }
    terminal::note(format!("wrote {} files; pass --shaders {}", files.len(), folder.display()));
    Ok(())
}
