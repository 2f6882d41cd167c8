//! Pooling: how an embedding model turns the final hidden states of a text's tokens into one vector.
//!
//! A folder of safetensors declares it in sentence-transformers' files, and a GGUF in llama.cpp's `pooling_type`. Whatever
//! else in those would change the vector is refused. Errors name no path, since a server passes them on to its clients.

use std::ops::Range;

use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Container, EMBEDDING_SIDECARS, Error, Result};
use serde_json::Value as Json;

const MODULES: &str = EMBEDDING_SIDECARS[0];
const POOLING_CONFIG: &str = EMBEDDING_SIDECARS[1];
const NORMALIZE_CONFIG: &str = EMBEDDING_SIDECARS[2];
const TRANSFORMER_CONFIG: &str = EMBEDDING_SIDECARS[3];
const MODEL_CONFIG: &str = EMBEDDING_SIDECARS[4];

/// minke's own GGUF key, written only if it is false. llama.cpp has no such key, and its server normalises every vector.
const NORMALIZE_KEY: &str = "minke.normalize_embeddings";
/// The smallest length that a vector is divided by, as in PyTorch's `normalize`.
const MIN_LENGTH: f64 = 1e-12;
const USE_ANOTHER_MODEL: &str = "use another embedding model";

/// The switches in the older form of a pooling config, each with its mode's name in the newer form.
const MODE_SWITCHES: [(&str, &str); 6] = [
    ("pooling_mode_cls_token", "cls"),
    ("pooling_mode_max_tokens", "max"),
    ("pooling_mode_mean_tokens", "mean"),
    ("pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    ("pooling_mode_weightedmean_tokens", "weightedmean"),
    ("pooling_mode_lasttoken", "lasttoken"),
];

/// Settings of sentence-transformers that change a vector: the file, the key, and the value without effect. An empty value
/// has no effect either.
const FIXED_SETTINGS: [(&str, &str, &str); 10] = [
    (TRANSFORMER_CONFIG, "do_lower_case", "false"),
    (TRANSFORMER_CONFIG, "transformer_task", "feature-extraction"),
    (TRANSFORMER_CONFIG, "modality_config.text.method_output_name", "last_hidden_state"),
    // It puts each text into the chat template.
    (TRANSFORMER_CONFIG, "modality_config.message", ""),
    (TRANSFORMER_CONFIG, "processing_kwargs", ""),
    (TRANSFORMER_CONFIG, "config_args", ""),
    (TRANSFORMER_CONFIG, "config_kwargs", ""),
    (NORMALIZE_CONFIG, "module_input_name", "sentence_embedding"),
    (NORMALIZE_CONFIG, "module_output_name", "sentence_embedding"),
    (MODEL_CONFIG, "truncate_dim", ""),
];

/// Which tokens' final hidden states make a text's embedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The last token's, which has attended to the whole text. Qwen3-Embedding and e5-mistral use this.
    Last,
    /// The mean over all tokens.
    Mean,
    /// The first token's. With causal attention, the rest of the text has no effect on it.
    Cls,
}

impl Pooling {
    const ALL: [Self; 3] = [Self::Last, Self::Mean, Self::Cls];

    /// The name that llama.cpp gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Last => "last",
            Self::Mean => "mean",
            Self::Cls => "cls",
        }
    }

    /// The positions whose hidden states are averaged, in a text of so many tokens.
    #[doc(hidden)]
    pub fn positions(self, tokens: usize) -> Range<usize> {
        match self {
            Self::Last => tokens - 1..tokens,
            Self::Mean => 0..tokens,
            Self::Cls => 0..1,
        }
    }

    /// Its number in llama.cpp's `llama_pooling_type`, where 0 is no pooling and 4 a reranker's.
    fn gguf_type(self) -> u32 {
        match self {
            Self::Mean => 1,
            Self::Cls => 2,
            Self::Last => 3,
        }
    }
}

/// All that an embedding model does after its last layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pooler {
    /// Which hidden states are averaged.
    pub pooling: Pooling,
    /// Whether the vector is scaled to length 1.
    pub normalizes: bool,
}

impl Pooler {
    /// What a checkpoint declares, or `None` if it is no embedding model. `chosen` takes the place of the declared pooling.
    pub(crate) fn of(checkpoint: &Checkpoint, chosen: Option<Pooling>) -> Result<Option<Self>> {
        refuse_encoder(checkpoint)?;
        match (checkpoint.container(), checkpoint.sidecar(MODULES)) {
            (Container::Gguf, _) => from_gguf(checkpoint, chosen),
            (Container::Safetensors, Some(modules)) => from_modules(checkpoint, modules, chosen).map(Some),
            (Container::Safetensors, None) => Ok(chosen.map(|pooling| Self { pooling, normalizes: true })),
        }
    }

    /// Keeps the first `dimensions` values of a pooled vector, and then normalises it if the model does.
    pub fn finish(&self, mut vector: Vec<f32>, dimensions: usize) -> Vec<f32> {
        vector.truncate(dimensions);
        if self.normalizes {
            let squares: f64 = vector.iter().map(|&value| f64::from(value) * f64::from(value)).sum();
            let length = squares.sqrt().max(MIN_LENGTH);
            for value in &mut vector {
                *value = (f64::from(*value) / length) as f32;
            }
        }
        vector
    }

    /// The keys that declare it in a GGUF of this architecture.
    pub(crate) fn to_gguf(self, architecture: &str) -> Vec<(String, Value)> {
        let mut keys = vec![(format!("{architecture}.pooling_type"), Value::U32(self.pooling.gguf_type()))];
        if !self.normalizes {
            keys.push((NORMALIZE_KEY.to_owned(), Value::Bool(false)));
        }
        keys
    }
}

/// Refuses an encoder that was made from a decoder, as by LLM2Vec. Only the name of its class says so.
fn refuse_encoder(checkpoint: &Checkpoint) -> Result<()> {
    let class =
        checkpoint.config().raw("architectures").and_then(|classes| classes[0].as_str()).unwrap_or_default();
    if ["BiModel", "BiFor", "Bidirectional", "EncoderModel"].iter().any(|mark| class.contains(mark)) {
        return Err(unsupported(
            "config.json",
            format!("non-causal attention (the class {class:?})"),
            USE_ANOTHER_MODEL,
        ));
    }
    Ok(())
}

fn unsupported(file: &str, what: impl Into<String>, advice: &str) -> Error {
    Error::Unsupported { file: file.to_owned(), what: what.into(), advice: advice.to_owned() }
}

fn from_gguf(checkpoint: &Checkpoint, chosen: Option<Pooling>) -> Result<Option<Pooler>> {
    let config = checkpoint.config();
    let refusal = |what: String| unsupported("the model", what, USE_ANOTHER_MODEL);
    if let Some(name) = ["dense_2.weight", "dense_3.weight"].into_iter().find(|name| checkpoint.has(name)) {
        return Err(refusal(format!("a Dense module after its pooling (tensor {name:?})")));
    }
    let architecture: &str = config.get("general.architecture")?;
    let declared = config.raw(&format!("{architecture}.pooling_type")).filter(|&number| number != 0);
    let pooling = match (chosen, declared) {
        (Some(pooling), _) => pooling,
        (None, None) => return Ok(None),
        (None, Some(number)) if number == 4 => return Err(refusal("a reranker's pooling (rank)".to_owned())),
        (None, Some(number)) => {
            let known = Pooling::ALL.into_iter().find(|pooling| *number == pooling.gguf_type());
            known.ok_or_else(|| refusal(format!("the pooling type {:.60}", number.to_string())))?
        }
    };
    let normalizes = config.raw(NORMALIZE_KEY) != Some(&Json::Bool(false));
    Ok(Some(Pooler { pooling, normalizes }))
}

/// Reads sentence-transformers' pipeline, which must be a Transformer, a Pooling, and perhaps a Normalize.
fn from_modules(checkpoint: &Checkpoint, modules: &str, chosen: Option<Pooling>) -> Result<Pooler> {
    let modules: Vec<Json> =
        serde_json::from_str(modules).map_err(|cause| Error::Json { file: MODULES.to_owned(), cause })?;
    let mut expected =
        [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")].into_iter();
    for module in &modules {
        // The classes have moved between the package's versions, so the middle of their paths is ignored.
        let class = module["type"].as_str().unwrap_or_default();
        let name = class.strip_prefix("sentence_transformers.").and_then(|path| path.rsplit('.').next());
        let folder = module["path"].as_str().unwrap_or_default();
        if name.is_none_or(|name| expected.next() != Some((name, folder))) {
            return Err(unsupported(
                MODULES,
                format!("the module {class:?} in {folder:?}"),
                USE_ANOTHER_MODEL,
            ));
        }
    }
    if modules.len() < 2 {
        return Err(unsupported(MODULES, "a pipeline without a Pooling module", USE_ANOTHER_MODEL));
    }
    check_settings(checkpoint)?;
    let pooling = chosen.map_or_else(|| declared_pooling(checkpoint), Ok)?;
    Ok(Pooler { pooling, normalizes: modules.len() == 3 })
}

fn check_settings(checkpoint: &Checkpoint) -> Result<()> {
    // gte-Qwen2 and Stella have a decoder's config, and code that makes their attention bidirectional.
    if checkpoint.config().raw("auto_map.AutoModel").is_some() {
        return Err(unsupported(
            "config.json",
            "its own code for the model (\"auto_map\")",
            USE_ANOTHER_MODEL,
        ));
    }
    for (file, key, neutral) in FIXED_SETTINGS {
        let settings = checkpoint.sidecar_keys(file)?;
        let Some(value) = settings.raw(key) else { continue };
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        if text != neutral && text != "{}" {
            return Err(unsupported(file, format!("{key:?} set to {text:.60}"), USE_ANOTHER_MODEL));
        }
    }
    let settings = checkpoint.sidecar_keys(MODEL_CONFIG)?;
    if let Some(name) = settings.optional::<&str>("default_prompt_name")?
        && settings.raw("prompts").is_some_and(|prompts| prompts[name] != "")
    {
        let what = format!("a prompt for every text (\"default_prompt_name\" is {name:?})");
        return Err(unsupported(MODEL_CONFIG, what, "remove that key, and put the prompt before each text"));
    }
    Ok(())
}

fn declared_pooling(checkpoint: &Checkpoint) -> Result<Pooling> {
    if checkpoint.sidecar(POOLING_CONFIG).is_none() {
        return Err(Error::MissingFile { file: POOLING_CONFIG.to_owned() });
    }
    let config = checkpoint.sidecar_keys(POOLING_CONFIG)?;
    let mut modes: Vec<&str> = config.optional("pooling_mode")?.unwrap_or_default();
    if modes.is_empty() {
        for (switch, mode) in MODE_SWITCHES {
            if config.optional(switch)? == Some(true) {
                modes.push(mode);
            }
        }
    }
    let pooling = match modes[..] {
        ["lasttoken"] => Pooling::Last,
        // The mean is sentence-transformers' default.
        ["mean"] | [] => Pooling::Mean,
        ["cls"] => Pooling::Cls,
        _ => {
            let what = format!("the pooling mode {:?}", modes.join(" + "));
            return Err(unsupported(POOLING_CONFIG, what, "use a model with lasttoken, mean or cls pooling"));
        }
    };
    // A client sends instruction and text as one string, so the instruction's tokens cannot be left out.
    if pooling != Pooling::Last && config.optional("include_prompt")? == Some(false) {
        return Err(unsupported(POOLING_CONFIG, "\"include_prompt\" set to false", USE_ANOTHER_MODEL));
    }
    Ok(pooling)
}
