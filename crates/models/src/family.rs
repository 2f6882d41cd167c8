//! The table of model families. A new family is a folder, a variant of [`Family`] and an entry in `FAMILIES`: see
//! docs/adding-a-model.md.

use minke_formats::{Checkpoint, Container, Error, ModelPart, Result};
use minke_graph::Resources;

use crate::convert::GgufSource;
use crate::deepseek4::config::Generation;
use crate::{Model, deepseek2, deepseek4, llama};

/// A family of models that share their maths and prompt format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Family {
    /// DeepSeek-V4.
    DeepSeekV4,
    /// DeepSeek-V4.1.
    DeepSeekV41,
    /// DeepSeek-V2-Lite and Coder-V2-Lite.
    DeepSeekV2,
    /// Llama and its small relatives.
    Llama,
}

/// What renders a family's conversations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PromptFormat {
    /// DeepSeek's encoder for V4.
    DeepSeekV4,
    /// DeepSeek's encoder for V4.1.
    DeepSeekV41,
    /// The chat template in the model's files.
    Jinja,
}

struct Entry {
    family: Family,
    /// The name that users see.
    name: &'static str,
    /// The values of GGUF's `general.architecture` and of `model_type` in `config.json`.
    architectures: &'static [&'static str],
    prompt_format: PromptFormat,
    /// Whether the family is published with a DSpark or MTP (multi-token prediction) drafter.
    has_drafters: bool,
    load: fn(&Checkpoint) -> Result<(Model, Resources)>,
    /// Reads a checkpoint for conversion to a GGUF.
    gguf_source: fn(&Checkpoint) -> Result<GgufSource>,
}

const FAMILIES: [Entry; 4] = [
    Entry {
        family: Family::DeepSeekV4,
        name: "DeepSeek-V4",
        architectures: &["deepseek4", "deepseek_v4", "deepseek_ref"],
        prompt_format: PromptFormat::DeepSeekV4,
        has_drafters: true,
        load: |checkpoint| deepseek4::load(checkpoint, Generation::V4),
        gguf_source: |checkpoint| deepseek4::gguf_source(checkpoint, Generation::V4),
    },
    Entry {
        family: Family::DeepSeekV41,
        name: "DeepSeek-V4.1",
        architectures: &["deepseek41", "deepseek_v41", "deepseek_v41_text"],
        prompt_format: PromptFormat::DeepSeekV41,
        has_drafters: true,
        load: |checkpoint| deepseek4::load(checkpoint, Generation::V41),
        gguf_source: |checkpoint| deepseek4::gguf_source(checkpoint, Generation::V41),
    },
    Entry {
        family: Family::DeepSeekV2,
        name: "DeepSeek-V2",
        architectures: &["deepseek2", "deepseek_v2"],
        prompt_format: PromptFormat::Jinja,
        has_drafters: false,
        load: deepseek2::load,
        gguf_source: deepseek2::gguf_source,
    },
    Entry {
        family: Family::Llama,
        name: "Llama",
        architectures: &["llama"],
        prompt_format: PromptFormat::Jinja,
        has_drafters: false,
        load: llama::load,
        gguf_source: llama::gguf_source,
    },
];

impl Family {
    /// The family that a checkpoint's header or config names.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        deepseek4::revision::refuse_relatives(checkpoint)?;
        let key =
            if checkpoint.container() == Container::Gguf { "general.architecture" } else { "model_type" };
        let architecture: &str = checkpoint.config().get(key)?;
        match FAMILIES.iter().find(|entry| entry.architectures.contains(&architecture)) {
            Some(entry) => Ok(entry.family),
            None if architecture == "clip" => {
                Err(Error::OnlyPart { file: checkpoint.name().to_owned(), part: ModelPart::VisionEncoder })
            }
            None => Err(checkpoint.unsupported(
                format!("the architecture {architecture:?}"),
                "use a DeepSeek-V4, V4.1, V2-Lite or Llama model",
            )),
        }
    }

    fn entry(self) -> &'static Entry {
        FAMILIES.iter().find(|entry| entry.family == self).expect("every family is in the table")
    }

    /// The name that users see.
    pub fn name(self) -> &'static str {
        self.entry().name
    }

    /// What renders the family's conversations as prompts.
    pub fn prompt_format(self) -> PromptFormat {
        self.entry().prompt_format
    }

    /// Whether the family is published with a drafter for speculative decoding.
    pub fn has_drafters(self) -> bool {
        self.entry().has_drafters
    }

    pub(crate) fn load(self, checkpoint: &Checkpoint) -> Result<(Model, Resources)> {
        (self.entry().load)(checkpoint)
    }

    pub(crate) fn gguf_source(self, checkpoint: &Checkpoint) -> Result<GgufSource> {
        (self.entry().gguf_source)(checkpoint)
    }
}
