//! Finds a checkpoint's RoPE scaling under all the keys that `transformers` and llama.cpp read, and refuses one that minke lacks.
//! Ignoring it would give plausible, wrong answers.

use minke_formats::{Checkpoint, Container, Result};
use serde_json::Value;

/// The objects of `config.json` that can hold a RoPE scaling, in order of precedence. V4 has one for each kind of
/// layer.
const JSON_OBJECTS: [&str; 4] = ["rope_scaling", "rope_parameters.compress", "rope_parameters", UNSCALED];
/// The object for V4's layers without compression, which must have no scaling.
const UNSCALED: &str = "rope_parameters.main";
/// Unsupported RoPE parameters, each with the values at which it has no effect.
const NEUTRAL: [(&str, &[f64]); 6] = [
    ("attention_factor", &[1.0]),
    ("attn_factor", &[1.0]),
    ("yarn_attn_factor", &[1.0]),
    ("yarn_ext_factor", &[1.0, -1.0]),
    ("alpha", &[0.0, 1.0]),
    ("truncate", &[1.0]),
];
const ADVICE: &str = "use the model's release without it";

/// The key prefix of the checkpoint's RoPE scaling, if it has one. Any type but the `supported` one is refused.
pub(crate) fn scaling(
    checkpoint: &Checkpoint,
    architecture: &str,
    supported: &str,
) -> Result<Option<String>> {
    let config = checkpoint.config();
    let refusal = |key: &str| {
        let value = config.raw(key).map(Value::to_string).unwrap_or_default();
        checkpoint.unsupported(format!("the RoPE scaling {key} = {value:.60}"), ADVICE)
    };
    let is_among = |key: &str, neutral: &[f64]| {
        let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
        config.raw(key).is_none_or(|value| number(value).is_some_and(|number| neutral.contains(&number)))
    };
    let mut objects = Vec::new();
    if checkpoint.container() == Container::Gguf {
        if let Some(tensor) = checkpoint.names().find(|name| name.starts_with("rope_factors_")) {
            return Err(checkpoint.unsupported(format!("the RoPE scaling LongRoPE, in {tensor}"), ADVICE));
        }
        let linear = format!("{architecture}.rope.scale_linear");
        if !is_among(&linear, &[0.0, 1.0]) {
            return Err(refusal(&linear));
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
        if let Some((name, _)) = NEUTRAL.iter().find(|(name, neutral)| !is_among(&key(name), neutral)) {
            return Err(refusal(&key(name)));
        }
        let types = Vec::from_iter(
            ["rope_type", "type"].map(key).into_iter().filter(|key| config.raw(key).is_some()),
        );
        if types.is_empty() && !is_among(&key("factor"), &[0.0, 1.0]) {
            // ds4 copies only the config's numbers and drops the type, but only YaRN has `beta_fast`. To llama.cpp, a
            // factor without a type means linear scaling.
            let is_yarn = config.raw(&key("beta_fast")).is_some();
            if !is_yarn || supported != "yarn" || object.ends_with(UNSCALED) {
                return Err(refusal(&key("factor")));
            }
            found.get_or_insert_with(|| object.clone());
        }
        for key in types {
            match config.get(&key)? {
                "default" | "none" => {}
                "linear" if is_among(&format!("{object}.factor"), &[0.0, 1.0]) => {}
                kind if kind == supported && !object.ends_with(UNSCALED) => {
                    found.get_or_insert_with(|| object.clone());
                }
                _ => return Err(refusal(&key)),
            }
        }
    }
    Ok(found)
}
