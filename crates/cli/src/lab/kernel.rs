//! The `kernel` subcommands, and the two simple ones: `list` and `export`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use minke_wgsl::Library;

use super::check::{KernelArgs, Mode};
use super::compile::Compile;
use super::emit::Emit;
use super::{child, source_error, tuned};
use crate::args::AdapterArgs;
use crate::{files, terminal};

#[derive(clap::Subcommand)]
pub enum Kernel {
    /// List each kernel's variants, and mark the one that this GPU runs
    List(AdapterArgs),
    /// Write the built-in WGSL sources into a folder, to edit them and pass the folder as --shaders
    Export {
        /// The folder to write into; edited files in it are never overwritten
        folder: PathBuf,
    },
    /// Check every variant against the CPU reference, on test shapes and a model's, and flag barriers that are unsafe on Metal
    Check(KernelArgs),
    /// Check the chosen variant on a model's shapes, and time it against the built-in one
    Bench(KernelArgs),
    /// Print a kernel as the MSL, SPIR-V, HLSL or WGSL that a driver gets
    Emit(Emit),
    /// Compile the pipelines of a model's decode and prefill graphs on this GPU, without running them
    Compile(Compile),
    /// Run kernel checks from standard input, as the child process of another minke
    #[command(name = child::SUBCOMMAND, hide = true)]
    Child,
}

impl Kernel {
    pub fn run(self) -> Result<()> {
        match self {
            Self::List(arguments) => list(&arguments),
            Self::Export { folder } => export(&folder),
            Self::Check(arguments) => arguments.run(Mode::Check),
            Self::Bench(arguments) => arguments.run(Mode::Bench),
            Self::Emit(emit) => emit.run(),
            Self::Compile(compile) => compile.run(),
            Self::Child => child::serve(),
        }
    }
}

fn list(arguments: &AdapterArgs) -> Result<()> {
    let sources = arguments.sources()?;
    let adapter = arguments.adapter().ok();
    let library = sources.library();
    let shaders = adapter
        .map(|adapter| tuned(arguments, &adapter, &sources).map(|options| adapter.shaders(&options)))
        .transpose()?;
    for kernel in Library::embedded().kernels() {
        let chosen =
            shaders.as_ref().map(|shaders| shaders.chosen(kernel)).transpose().map_err(source_error)?;
        let runnable = shaders.as_ref().and_then(|shaders| shaders.runnable(kernel).ok());
        let name = |variant: minke_wgsl::Variant| match (&chosen, &runnable) {
            (Some((pin, _)), _) if pin.variant == variant.name => format!("{pin}*"),
            (_, Some(runnable)) if runnable.iter().all(|other| other.name != variant.name) => {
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
        "* marks the variant that this GPU runs; it cannot run those in brackets"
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
            minke_formats::read_text(path)
                .is_ok_and(|existing| Some(existing.replace("\r\n", "\n").as_str()) == *text)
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
