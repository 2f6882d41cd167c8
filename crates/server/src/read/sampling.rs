//! The sampler's fields, which every route understands in the same spellings.

use std::hash::{BuildHasher, RandomState};

use minke_engine::Generation;
use serde_json::Value;

use super::fields::{Field, Fields, Limit};
use crate::error::Result;
use crate::{Defaults, limits};

/// What a request can set, and the server can force: each by its name, then by its other spellings.
pub const SETTINGS: [&[&str]; 24] = [
    &["temperature", "temp"],
    &["top_k"],
    &["top_p"],
    &["min_p"],
    &["seed"],
    &["max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict"],
    &["stop", "stop_sequences"],
    &["ignore_eos"],
    &["loop_guard"],
    &["logit_bias"],
    &["repeat_penalty", "repetition_penalty"],
    &["repeat_last_n", "repetition_context_size"],
    &["presence_penalty"],
    &["frequency_penalty"],
    &["dry_multiplier"],
    &["dry_base"],
    &["dry_allowed_length"],
    &["dry_penalty_last_n"],
    &["xtc_probability"],
    &["xtc_threshold"],
    &["reasoning"],
    &["reasoning_effort"],
    &["reasoning_budget"],
    &["n"],
];

/// The name of a setting, from any of its spellings or that of its option.
pub fn setting(spelling: &str) -> Option<&'static str> {
    spellings(&spelling.replace('-', "_")).map(|spellings| spellings[0])
}

fn spellings(one: &str) -> Option<&'static [&'static str]> {
    SETTINGS.into_iter().find(|spellings| spellings.contains(&one))
}

/// How a request's answers are picked.
pub(crate) struct Sampled {
    /// Of the first; each further one has the next seed.
    pub generation: Generation,
    pub stops: Vec<String>,
    /// For each prompt.
    pub choices: usize,
}

struct Settings<'a> {
    fields: &'a mut Fields,
    forced: &'a [&'static str],
}

impl Settings<'_> {
    fn get<T: Field>(&mut self, name: &str) -> Result<Option<T>> {
        let given = self.fields.any(spellings(name).expect("it is a setting"))?;
        Ok(given.filter(|_| !self.forced.contains(&name)))
    }

    fn set<T: Field>(&mut self, name: &str, setting: &mut T) -> Result<()> {
        self.get(name)?.into_iter().for_each(|value| *setting = value);
        Ok(())
    }
}

pub(super) fn read(fields: &mut Fields, defaults: &Defaults) -> Result<Sampled> {
    let (mut given, mut generation) =
        (Settings { fields, forced: &defaults.forced }, defaults.generation.clone());
    let Generation { sampling, penalties, dry, xtc, .. } = &mut generation;
    for (name, setting) in [
        ("temperature", &mut sampling.temperature),
        ("top_p", &mut sampling.top_p),
        ("min_p", &mut sampling.min_p),
        ("repeat_penalty", &mut penalties.repeat),
        ("presence_penalty", &mut penalties.presence),
        ("frequency_penalty", &mut penalties.frequency),
        ("dry_multiplier", &mut dry.multiplier),
        ("dry_base", &mut dry.base),
        ("xtc_probability", &mut xtc.probability),
        ("xtc_threshold", &mut xtc.threshold),
    ] {
        given.set(name, setting)?;
    }
    for (name, setting, unlimited) in [
        ("top_k", &mut sampling.top_k, 0),
        ("repeat_last_n", &mut penalties.repeat_window, usize::MAX),
        ("dry_penalty_last_n", &mut dry.window, usize::MAX),
    ] {
        *setting = given.get(name)?.map_or(*setting, |Limit(count)| count.unwrap_or(unlimited));
    }
    given.set("dry_allowed_length", &mut dry.allowed)?;
    given.set("ignore_eos", &mut generation.ignore_eos)?;
    given.set("loop_guard", &mut generation.loop_guard)?;
    generation.max_tokens = given.get("max_tokens")?.map_or(generation.max_tokens, |Limit(count)| count);

    let seed = given.get::<Value>("seed")?.filter(|seed| *seed != -1).map(|seed| {
        let bits = seed.as_u64().or(seed.as_i64().map(i64::cast_unsigned));
        bits.ok_or_else(|| given.fields.bad("seed", "has the wrong type; send a whole number"))
    });
    generation.seed =
        seed.transpose()?.or(defaults.seed).unwrap_or_else(|| RandomState::new().hash_one(()) >> 32);
    if let Some(biases) = given.get("logit_bias")? {
        let wrong = || {
            given
                .fields
                .bad("logit_bias", "has the wrong form; map token ids to numbers, as in {\"15043\": 2.5}")
        };
        generation.logit_bias = logit_bias(biases).ok_or_else(wrong)?;
    }

    let stops = match given.get("stop")? {
        None => Some(defaults.stops.clone()),
        Some(Value::Array(strings)) => strings.into_iter().map(String::read).collect(),
        Some(string) => String::read(string).map(|string| vec![string]),
    };
    let fit = |stops: &Vec<String>| {
        stops.len() <= limits::STOPS && stops.iter().all(|stop| stop.len() <= limits::STOP_BYTES)
    };
    let stops = stops.filter(fit).ok_or_else(|| {
        let (count, bytes) = (limits::STOPS, limits::STOP_BYTES);
        given.fields.bad(
            "stop",
            format!("has the wrong type or size; send up to {count} strings of up to {bytes} bytes"),
        )
    })?;
    let choices = given.get("n")?.unwrap_or(1);
    if !(1..=limits::CHOICES).contains(&choices) {
        return Err(fields.bad("n", format!("is {choices}; set it from 1 to {}", limits::CHOICES)));
    }
    Ok(Sampled { generation, stops, choices })
}

/// OpenAI's map, or llama.cpp's pairs, in which `false` bans a token.
fn logit_bias(value: Value) -> Option<Vec<(u32, f32)>> {
    let bias = |value: &Value| {
        if *value == false { Some(f32::NEG_INFINITY) } else { value.as_f64().map(|bias| bias as f32) }
    };
    match value {
        Value::Object(map) => map.iter().map(|(id, value)| id.parse().ok().zip(bias(value))).collect(),
        Value::Array(pairs) => {
            pairs.iter().map(|pair| u32::try_from(pair[0].as_u64()?).ok().zip(bias(&pair[1]))).collect()
        }
        _ => None,
    }
}
