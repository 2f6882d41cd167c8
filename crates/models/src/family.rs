//! The table of model families. A new family is a variant of [`Family`], an entry in `FAMILIES`, and a folder or an
//! [`Architecture`]: see docs/adding-a-model.md.

use minke_formats::{Checkpoint, Container, Error, ModelPart, Result};
use minke_graph::Resources;

use crate::convert::GgufSource;
use crate::decoder::architecture::{self, Architecture};
use crate::deepseek4::config::Generation;
use crate::{Model, decoder, deepseek2, deepseek4};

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
    /// Llama, and the many models that are published under its architecture. So is Mistral, in a GGUF.
    Llama,
    /// Mistral's dense text models.
    Mistral,
    /// Mistral's mixtures of experts.
    Mixtral,
    /// Qwen2 and Qwen2.5.
    Qwen2,
    /// Qwen3's dense models.
    Qwen3,
    /// Qwen3's mixtures of experts.
    Qwen3Moe,
    /// Granite 3's dense models.
    Granite,
    /// Granite 3's mixtures of experts.
    GraniteMoe,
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
    loader: Loader,
}

/// The code that reads a family's checkpoints.
#[derive(Clone, Copy)]
enum Loader {
    DeepSeek4(Generation),
    DeepSeek2,
    Decoder(Architecture),
}

/// The entry of a Llama-style family.
const fn llama_style(
    name: &'static str,
    architectures: &'static [&'static str],
    architecture: Architecture,
) -> Entry {
    Entry {
        family: architecture.family,
        name,
        architectures,
        prompt_format: PromptFormat::Jinja,
        has_drafters: false,
        loader: Loader::Decoder(architecture),
    }
}

const FAMILIES: &[Entry] = &[
    Entry {
        family: Family::DeepSeekV4,
        name: "DeepSeek-V4",
        architectures: &["deepseek4", "deepseek_v4", "deepseek_ref"],
        prompt_format: PromptFormat::DeepSeekV4,
        has_drafters: true,
        loader: Loader::DeepSeek4(Generation::V4),
    },
    Entry {
        family: Family::DeepSeekV41,
        name: "DeepSeek-V4.1",
        architectures: &["deepseek41", "deepseek_v41", "deepseek_v41_text"],
        prompt_format: PromptFormat::DeepSeekV41,
        has_drafters: true,
        loader: Loader::DeepSeek4(Generation::V41),
    },
    Entry {
        family: Family::DeepSeekV2,
        name: "DeepSeek-V2",
        architectures: &["deepseek2", "deepseek_v2"],
        prompt_format: PromptFormat::Jinja,
        has_drafters: false,
        loader: Loader::DeepSeek2,
    },
    llama_style("Llama", &["llama"], architecture::LLAMA),
    llama_style("Mistral", &["mistral", "ministral"], architecture::MISTRAL),
    llama_style("Mixtral", &["mixtral"], architecture::MIXTRAL),
    llama_style("Qwen2", &["qwen2"], architecture::QWEN2),
    llama_style("Qwen3", &["qwen3"], architecture::QWEN3),
    llama_style("Qwen3-MoE", &["qwen3_moe", "qwen3moe"], architecture::QWEN3_MOE),
    llama_style("Granite", &["granite"], architecture::GRANITE),
    llama_style("GraniteMoE", &["granitemoe"], architecture::GRANITE_MOE),
];

impl Family {
    /// The family that a checkpoint's header or config names.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        deepseek4::revision::refuse_relatives(checkpoint)?;
        let key =
            if checkpoint.container() == Container::Gguf { "general.architecture" } else { "model_type" };
        let architecture: &str = checkpoint.config().get(key)?;
        // To llama.cpp, Mixtral is a Llama with experts.
        if checkpoint.config().optional::<u32>("llama.expert_count")?.is_some_and(|experts| experts > 0) {
            return Ok(Self::Mixtral);
        }
        match FAMILIES.iter().find(|entry| entry.architectures.contains(&architecture)) {
            Some(entry) => Ok(entry.family),
            None if architecture == "clip" => {
                Err(Error::OnlyPart { file: checkpoint.name().to_owned(), part: ModelPart::VisionEncoder })
            }
            None => {
                let known = Vec::from_iter(FAMILIES.iter().map(|entry| entry.name)).join(", ");
                Err(checkpoint
                    .unsupported(format!("the architecture {architecture:?}"), format!("use one of {known}")))
            }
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
        match self.entry().loader {
            Loader::DeepSeek4(generation) => deepseek4::load(checkpoint, generation),
            Loader::DeepSeek2 => deepseek2::load(checkpoint),
            Loader::Decoder(architecture) => decoder::load(checkpoint, architecture),
        }
    }

    /// Reads a checkpoint for conversion to a GGUF.
    pub(crate) fn gguf_source(self, checkpoint: &Checkpoint) -> Result<GgufSource> {
        match self.entry().loader {
            Loader::DeepSeek4(generation) => deepseek4::gguf_source(checkpoint, generation),
            Loader::DeepSeek2 => deepseek2::gguf_source(checkpoint),
            Loader::Decoder(architecture) => decoder::gguf_source(checkpoint, architecture),
        }
    }
}
