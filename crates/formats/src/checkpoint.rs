use std::collections::BTreeMap;

use crate::{Bytes, Error, Metadata, Result, Tensor, gguf, safetensors};

/// The text files that are read from beside safetensors weights, if they are there.
pub const SIDECARS: [&str; 4] =
    ["generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"];

/// The kind of file that a checkpoint came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// One GGUF, or the parts of a split one.
    Gguf,
    /// Safetensors shards beside a `config.json`.
    Safetensors,
}

/// A model's files, opened and checked. No weight has been read.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    name: String,
    container: Container,
    config: Metadata,
    tensors: BTreeMap<String, Tensor>,
    sidecars: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Reads the parts of a GGUF, in order, each with the name that errors give it.
    pub fn from_gguf(parts: &[(String, Bytes)]) -> Result<Self> {
        let ((name, first), rest) = parts.split_first().expect("a GGUF has a part");
        let (config, mut tensors) = gguf::read(name, first)?;
        if config.optional::<usize>("split.count")?.unwrap_or(1) > parts.len() {
            return Err(Error::MissingFile { file: format!("a part of the split model {name}") });
        }
        for (name, part) in rest {
            tensors.extend(gguf::read(name, part)?.1);
        }
        Self::new(name, Container::Gguf, config, tensors)
    }

    /// Reads safetensors shards, each with the name that errors give it.
    pub fn from_safetensors(name: &str, config: Metadata, shards: &[(String, Bytes)]) -> Result<Self> {
        let tensors = safetensors::read(&config, shards)?;
        Self::new(name, Container::Safetensors, config, tensors)
    }

    fn new(name: &str, container: Container, config: Metadata, list: Vec<Tensor>) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for tensor in list {
            if let Some(twin) = tensors.insert(tensor.name().to_owned(), tensor) {
                return Err(twin.bad("is stored twice".to_owned()));
            }
        }
        Ok(Self { name: name.to_owned(), container, config, tensors, sidecars: BTreeMap::new() })
    }

    /// Adds one of the [`SIDECARS`].
    pub fn add_sidecar(&mut self, name: &str, text: String) {
        self.sidecars.insert(name.to_owned(), text);
    }

    /// The file or folder, for messages.
    pub fn name(&self) -> &str {
        &self.name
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

    /// Every tensor, in order of name.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.values()
    }

    /// Whether a tensor is there.
    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// A tensor that must be there.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        let missing = || Error::MissingTensor { file: self.name.clone(), tensor: name.to_owned() };
        self.tensors.get(name).ok_or_else(missing)
    }
}
