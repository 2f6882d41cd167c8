//! Makes a checkpoint of the files that a user has picked.

use std::collections::BTreeMap;

use js_sys::Uint8Array;
use minke_formats::{Bytes, Checkpoint, Metadata, SIDECARS, decode_text};
use wasm_bindgen::prelude::*;

/// A model's files, by name, in the WebAssembly module's memory.
#[wasm_bindgen]
#[derive(Default)]
pub struct Files(BTreeMap<String, Bytes>);

#[wasm_bindgen]
impl Files {
    /// An empty set of files.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Copies a file from JavaScript's memory into the module's.
    pub fn add(&mut self, name: String, contents: &Uint8Array) -> Result<(), JsError> {
        let len = contents.length() as usize;
        let mut bytes = Vec::new();
        let no_room =
            |_| JsError::new(&format!("there is no room for {name} in this page; pick a smaller model"));
        bytes.try_reserve_exact(len).map_err(no_room)?;
        bytes.resize(len, 0);
        contents.copy_to(&mut bytes);
        self.0.insert(name, bytes.into());
        Ok(())
    }
}

impl Files {
    pub(crate) fn into_checkpoint(self) -> Result<Checkpoint, JsError> {
        let with_suffix = |suffix: &str| {
            let files = self.0.iter().filter(|(name, _)| name.ends_with(suffix));
            Vec::from_iter(files.map(|(name, bytes)| (name.clone(), bytes.clone())))
        };
        let text = |name: &str| self.0.get(name).map(|bytes| decode_text(name, bytes)).transpose();
        let parts = with_suffix(".gguf");
        let shards = with_suffix(".safetensors");
        if !parts.is_empty() {
            return Ok(Checkpoint::from_gguf(&parts)?);
        }
        let Some(config) = text("config.json")?.filter(|_| !shards.is_empty()) else {
            return Err(JsError::new(
                "these files are no model; pick a GGUF, or all files of a folder of safetensors",
            ));
        };
        let config = Metadata::from_json("config.json", &config)?;
        let mut checkpoint = Checkpoint::from_safetensors("the model", config, &shards)?;
        for name in SIDECARS {
            if let Some(text) = text(name)? {
                checkpoint.add_sidecar(name, text);
            }
        }
        Ok(checkpoint)
    }
}
