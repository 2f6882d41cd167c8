use std::collections::BTreeMap;
use std::sync::Arc;

use crate::codebooks::unsloth::{grid_file, read_grid};
use crate::{Bytes, Error, Format, Metadata, ModelFile, Result, Table, Tensor, gguf, safetensors};

/// The text files that are read from beside safetensors weights, if they are there.
pub const SIDECARS: [&str; 11] = [
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    "engram_token_map.json",
    EMBEDDING_SIDECARS[0],
    EMBEDDING_SIDECARS[1],
    EMBEDDING_SIDECARS[2],
    EMBEDDING_SIDECARS[3],
    EMBEDDING_SIDECARS[4],
];

/// Those of the [`SIDECARS`] in which sentence-transformers says how a text becomes one vector. Generation needs none.
pub const EMBEDDING_SIDECARS: [&str; 5] = [
    "modules.json",
    "1_Pooling/config.json",
    "2_Normalize/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
];

/// A tokenizer's files in the formats of Mistral and SentencePiece. They are read only if there is no `tokenizer.json`.
pub const NATIVE_TOKENIZERS: [&str; 3] = ["tekken.json", "tokenizer.model", "added_tokens.json"];

/// The kind of file that a checkpoint came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// One GGUF, or the parts of a split one.
    Gguf,
    /// Safetensors shards beside a `config.json`.
    Safetensors,
}

/// A tensor as a header lists it. One that cannot be read is an error only for a model that needs it.
#[derive(Clone, Debug)]
pub(crate) enum Listed {
    Known(Tensor),
    /// A tensor whose type is supported only as a [`Table`], and the name of that type.
    Table(Table, String),
    Unreadable {
        name: String,
        fault: Fault,
    },
}

/// Why a listed tensor cannot be read.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    UnknownType(String),
    /// It is quantized, and its scales or biases are missing.
    Incomplete,
    /// One of its dimensions is 0.
    Empty,
}

/// Whether `head`, the start of a GGUF or safetensors file, is long enough to parse the header or to reject it.
pub fn holds_header(head: &[u8]) -> bool {
    if head.starts_with(gguf::MAGIC) { gguf::holds_header(head) } else { safetensors::holds_header(head) }
}

/// A model's files, opened and checked. No weight has been read.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    name: String,
    pub(crate) title: String,
    pub(crate) files: Vec<std::path::PathBuf>,
    weight_files: Vec<Arc<ModelFile>>,
    container: Container,
    config: Metadata,
    tensors: BTreeMap<String, Listed>,
    sidecars: BTreeMap<String, String>,
    native_tokenizers: BTreeMap<String, Bytes>,
}

impl Checkpoint {
    /// Reads the parts of a GGUF, in order, each with the name that errors give it.
    pub fn from_gguf(parts: &[(String, Bytes)]) -> Result<Self> {
        let ((name, first), rest) = parts.split_first().expect("a GGUF has a part");
        let (config, mut tensors) = gguf::read(name, first)?;
        if config.optional::<usize>("split.count")?.unwrap_or(1) > parts.len() {
            return Err(Error::LonePart { file: name.clone() });
        }
        for (name, part) in rest {
            tensors.extend(gguf::read(name, part)?.1);
        }
        Self::new(name, Container::Gguf, config, tensors, parts)
    }

    /// Reads safetensors shards, each with the name that errors give it.
    pub fn from_safetensors(name: &str, config: Metadata, shards: &[(String, Bytes)]) -> Result<Self> {
        let tensors = safetensors::read(&config, shards)?;
        Self::new(name, Container::Safetensors, config, tensors, shards)
    }

    fn new(
        name: &str,
        container: Container,
        config: Metadata,
        list: Vec<Listed>,
        parts: &[(String, Bytes)],
    ) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for listed in list {
            let name = match &listed {
                Listed::Known(tensor) => tensor.name().to_owned(),
                Listed::Table(table, _) => table.name().to_owned(),
                Listed::Unreadable { name, .. } => name.clone(),
            };
            if tensors.insert(name.clone(), listed).is_some() {
                return Err(Error::BadTensor { tensor: name, what: "is stored twice".to_owned() });
            }
        }
        Ok(Self {
            name: name.to_owned(),
            title: name.to_owned(),
            files: Vec::new(),
            weight_files: parts.iter().filter_map(|(_, bytes)| bytes.file().cloned()).collect(),
            container,
            config,
            tensors,
            sidecars: BTreeMap::new(),
            native_tokenizers: BTreeMap::new(),
        })
    }

    /// Adds one of the [`SIDECARS`].
    pub fn add_sidecar(&mut self, name: &str, text: String) {
        self.sidecars.insert(name.to_owned(), text);
    }

    /// Adds one of the [`NATIVE_TOKENIZERS`].
    pub fn add_native_tokenizer(&mut self, name: &str, bytes: Bytes) {
        self.native_tokenizers.insert(name.to_owned(), bytes);
    }

    /// The contents of one of the [`NATIVE_TOKENIZERS`].
    pub fn native_tokenizer(&self, name: &str) -> Option<&[u8]> {
        self.native_tokenizers.get(name).map(|bytes| &bytes[..])
    }

    /// Adds or replaces a tensor.
    pub fn add_tensor(&mut self, tensor: Tensor) {
        self.tensors.insert(tensor.name().to_owned(), Listed::Known(tensor));
    }

    /// Attaches codebooks to the tensors in [Unsloth's formats](Format::needs_user_codebook). `read` is called with a codebook's
    /// file name, and returns its path and bytes.
    pub fn add_codebooks(&mut self, read: impl Fn(&str) -> Result<(String, Bytes)>) -> Result<()> {
        let mut codebooks = BTreeMap::new();
        for listed in self.tensors.values_mut() {
            let Listed::Known(tensor) = listed else { continue };
            let format = tensor.format();
            if format.needs_user_codebook() && !codebooks.contains_key(&format) {
                let (path, bytes) = read(&grid_file(format))?;
                codebooks.insert(format, read_grid(format, &path, &bytes)?);
            }
            tensor.codebook = codebooks.get(&format).cloned();
        }
        Ok(())
    }

    /// The file or folder, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the model's file or folder, followed by that of its Hugging Face repository if it is in one.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// The paths that it was read from.
    pub fn files(&self) -> &[std::path::PathBuf] {
        &self.files
    }

    /// The open files that hold its tensors. There are none if it is in memory.
    pub fn weight_files(&self) -> &[Arc<ModelFile>] {
        &self.weight_files
    }

    /// The kind of file.
    pub fn container(&self) -> Container {
        self.container
    }

    /// The GGUF's keys, or `config.json`.
    pub fn config(&self) -> &Metadata {
        &self.config
    }

    /// The text of one of the [`SIDECARS`].
    pub fn sidecar(&self, name: &str) -> Option<&str> {
        self.sidecars.get(name).map(String::as_str)
    }

    /// The keys of one of the JSON [`SIDECARS`]; none if the file is absent.
    pub fn sidecar_keys(&self, name: &str) -> Result<Metadata> {
        self.sidecar(name).map_or(Ok(Metadata::default()), |text| Metadata::from_json(name, text))
    }

    /// The name of every tensor, sorted. Scales and biases are part of their tensor, and are not listed.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Whether a tensor is there.
    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// Looks up a tensor. Fails if it is missing or unreadable.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        let tensor = || name.to_owned();
        match self.tensors.get(name) {
            Some(Listed::Known(found))
                if found.format().needs_user_codebook() && found.codebook.is_none() =>
            {
                Err(Error::NoCodebook {
                    tensor: tensor(),
                    format: found.format(),
                    file: grid_file(found.format()),
                })
            }
            Some(Listed::Known(tensor)) => Ok(tensor),
            Some(Listed::Unreadable { fault: Fault::Incomplete, .. }) => {
                Err(Error::BadTensor { tensor: tensor(), what: "lacks its scales or biases".to_owned() })
            }
            Some(Listed::Unreadable { fault: Fault::Empty, .. }) => {
                Err(Error::BadTensor { tensor: tensor(), what: "is empty".to_owned() })
            }
            Some(Listed::Table(_, kind) | Listed::Unreadable { fault: Fault::UnknownType(kind), .. }) => {
                let supported = match self.container {
                    Container::Gguf => Format::GGML.map(Format::name).join(", "),
                    Container::Safetensors => safetensors::SUPPORTED.to_owned(),
                };
                Err(Error::UnknownType { tensor: tensor(), found: kind.clone(), supported })
            }
            None => Err(Error::MissingTensor { file: self.name.clone(), tensor: tensor() }),
        }
    }

    /// Looks up a tensor as a [`Table`]. `cols` is the expected row width: see [`Tensor::with_cols`].
    pub fn table(&self, name: &str, cols: usize) -> Result<Table> {
        match self.tensors.get(name) {
            Some(Listed::Table(table, _)) => Ok(table.clone()),
            Some(Listed::Known(found)) if found.format().needs_user_codebook() => {
                Err(found.bad(format!("is a table, and cannot have the type {}", found.format())))
            }
            _ => Table::of(&self.tensor(name)?.with_cols(cols)),
        }
    }

    /// An error about the whole model: `what` continues "FILE has …".
    pub fn unsupported(&self, what: impl Into<String>, advice: impl Into<String>) -> Error {
        Error::Unsupported { file: self.name.clone(), what: what.into(), advice: advice.into() }
    }
}
