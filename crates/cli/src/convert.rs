//! `minke convert`: writes a model as a GGUF.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use minke_formats::Format;
use minke_formats::gguf::Value;
use minke_models::{Conversion, Model};
use minke_runtime::setup::size;

use crate::args::ModelArgs;
use crate::{files, inspect, terminal};

#[derive(clap::Args)]
pub struct Convert {
    /// The GGUF to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The format of the weight matrices. FP4 experts are copied bit for bit, and MoE routers, hyper-connection (mHC) weights and norms are not rounded
    #[arg(long = "type", value_name = "TYPE", default_value = "q8_0", ignore_case = true)]
    matrices: Type,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Type {
    Bf16,
    #[value(name = "q8_0")]
    Q8,
    #[value(name = "q4_0")]
    Q4,
}

impl Convert {
    pub fn run(self) -> Result<()> {
        let checkpoint = self.model.checkpoint()?;
        let out = &self.out;
        files::spare(out, checkpoint.files())?;
        let (model, _) = Model::load(&checkpoint)?;
        let mut keys = minke_tokenizer::gguf_keys(&checkpoint, model.info().vocabulary)?;
        let templates = minke_chat::TemplateSources::of(&checkpoint)?.gguf_keys();
        keys.extend(templates.map(|(key, source)| (key.to_owned(), Value::String(source))));
        let revision = self.model.revision().or(model.info().revision.map(|(detected, _)| detected));
        keys.extend(
            revision
                .map(|revision| ("general.version".to_owned(), Value::String(revision.name().to_owned()))),
        );
        let matrices = match self.matrices {
            Type::Bf16 => Format::BF16,
            Type::Q8 => Format::Q8_0,
            Type::Q4 => Format::Q4_0,
        };
        let conversion = Conversion::new(&checkpoint, matrices, keys)?;

        files::require_space(out, conversion.bytes(), "write to another disk")?;
        files::write_whole(out, |file| {
            Ok(conversion.write(terminal::bytes_bar("converting", conversion.bytes()).wrap_write(file))?)
        })?;
        terminal::note(format!("wrote {} to {}", size(conversion.bytes()), out.display()));
        if !model.inventory().unused.is_empty() {
            terminal::note(format!("left out {}", inspect::summarise(&model.inventory().unused)));
        }
        Ok(())
    }
}
