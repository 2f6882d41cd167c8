//! Finds a checkpoint's RoPE scaling under all the keys that `transformers` and llama.cpp read, and refuses one that minke lacks.
//! Ignoring it would give plausible, wrong answers.

use minke_formats::{Checkpoint, Container, Metadata, Result};
use serde_json::Value;

/// The objects of `config.json` that can hold a RoPE scaling, in order of precedence. V4 has one for each kind of
/// layer.
const JSON_OBJECTS: [&str; 4] = ["rope_scaling", "rope_parameters.compress", "rope_parameters", UNSCALED];
/// The object for V4's layers without compression, which must have no scaling.
const UNSCALED: &str = "rope_parameters.main";
/// RoPE parameters that a family may lack, each with the values at which it has no effect.
const NEUTRAL: [(&str, &[f64]); 6] = [
    ("attention_factor", &[1.0]),
    ("attn_factor", &[1.0]),
    ("yarn_attn_factor", &[1.0]),
    ("yarn_ext_factor", &[1.0, -1.0]),
    ("alpha", &[0.0, 1.0]),
    ("truncate", &[1.0]),
];
const ADVICE: &str = "use the model's release without it";

/// The RoPE scalings that a family implements.
#[derive(Clone, Copy)]
pub(crate) struct Supported {
    /// Values of `rope_type`.
    pub kinds: &'static [&'static str],
    /// Those of the parameters in `NEUTRAL` that it need not refuse.
    pub parameters: &'static [&'static str],
}

/// A checkpoint's RoPE scaling.
pub(crate) struct Scaling<'a> {
    /// Its `rope_type`.
    pub kind: &'a str,
    config: &'a Metadata,
    /// What the keys of its parameters start with.
    prefix: String,
}

impl Scaling<'_> {
    /// A parameter, which must be above 0.
    pub fn positive(&self, name: &str) -> Result<f32> {
        // An older GGUF has only `rope.scale_linear`, which is the factor.
        let key =
            if self.prefix.ends_with('.') { format!("{}{name}", self.prefix) } else { self.prefix.clone() };
        let value = self.config.get(&key)?;
        if value > 0.0 { Ok(value) } else { Err(self.config.bad(&key, "above 0")) }
    }

    /// A parameter that may be left out, or be 0 for the same.
    pub fn optional(&self, name: &str) -> Result<Option<f32>> {
        let value = self.config.optional::<f32>(&format!("{}{name}", self.prefix))?;
        value.filter(|&value| value != 0.0).map(|_| self.positive(name)).transpose()
    }
}

/// The checkpoint's RoPE scaling, if it has one. One that is not `supported` is refused.
pub(crate) fn scaling<'a>(
    checkpoint: &'a Checkpoint,
    architecture: &str,
    supported: Supported,
) -> Result<Option<Scaling<'a>>> {
    let config = checkpoint.config();
    let refusal = |key: &str| {
        let value = config.raw(key).map(Value::to_string).unwrap_or_default();
        checkpoint.unsupported(format!("the RoPE scaling {key} = {value:.60}"), ADVICE)
    };
    let is_among = |key: &str, neutral: &[f64]| {
        let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
        config.raw(key).is_none_or(|value| number(value).is_some_and(|number| neutral.contains(&number)))
    };
    let is_gguf = checkpoint.container() == Container::Gguf;
    let mut objects = Vec::new();
    let mut old_linear = None;
    if is_gguf {
        if let Some(tensor) = checkpoint.names().find(|name| name.starts_with("rope_factors_")) {
            return Err(checkpoint.unsupported(format!("the RoPE scaling LongRoPE, in {tensor}"), ADVICE));
        }
        let linear = format!("{architecture}.rope.scale_linear");
        if !is_among(&linear, &[0.0, 1.0]) {
            if !supported.kinds.contains(&"linear") {
                return Err(refusal(&linear));
            }
            old_linear = Some(Scaling { kind: "linear", config, prefix: linear });
        }
        // ds4's converter keeps `config.json`'s names in a GGUF.
        objects.extend(
            ["rope.scaling"].iter().chain(&JSON_OBJECTS).map(|name| format!("{architecture}.{name}")),
        );
    } else {
        objects.extend(
            ["", "text_config."].iter().flat_map(|root| JSON_OBJECTS.map(|name| format!("{root}{name}"))),
        );
    }

    let mut found = None;
    for object in objects {
        if config.raw(&object).is_some_and(|value| !value.is_object()) {
            return Err(refusal(&object));
        }
        let key = |name: &str| format!("{object}.{name}");
        let mut lacking = NEUTRAL.iter().filter(|(name, _)| !supported.parameters.contains(name));
        if let Some((name, _)) = lacking.find(|(name, neutral)| !is_among(&key(name), neutral)) {
            return Err(refusal(&key(name)));
        }

        // Each kind that the object states or implies, with the key that does so.
        let mut kinds = Vec::new();
        for key in ["rope_type", "type"].map(key) {
            kinds.extend(config.optional::<&str>(&key)?.map(|kind| (key.clone(), kind)));
        }
        let has_factor = !is_among(&key("factor"), &[0.0, 1.0]);
        if kinds.is_empty() && has_factor {
            // ds4 copies only the config's numbers and drops the type, but only YaRN has `beta_fast`. To llama.cpp, a
            // factor without a type means linear scaling.
            let implied = match config.raw(&key("beta_fast")) {
                Some(_) => "yarn",
                None if is_gguf => "linear",
                None => return Err(refusal(&key("factor"))),
            };
            kinds.push((key("factor"), implied));
        }
        for (key, kind) in kinds {
            match kind {
                "default" | "none" => {}
                "linear" if !has_factor => {}
                _ if supported.kinds.contains(&kind) && !object.ends_with(UNSCALED) => {
                    found.get_or_insert_with(|| Scaling { kind, config, prefix: format!("{object}.") });
                }
                _ => return Err(refusal(&key)),
            }
        }
    }
    Ok(found.or(old_linear))
}
