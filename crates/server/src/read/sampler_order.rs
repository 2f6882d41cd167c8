//! The order of the samplers, as llama.cpp, text-generation-webui and KoboldCpp take it.
//!
//! minke has one order, with the temperature before or after the filters. A request's order is accepted if it is equivalent
//! for the samplers that are on.

use minke_engine::Generation;
use serde_json::Value;

use super::{Fields, unsupported};
use crate::error::Result;

/// The samplers, in the order in which minke applies them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sampler {
    Penalties,
    Dry,
    Temperature,
    TopK,
    TopP,
    MinP,
    Xtc,
}

/// Each sampler, the setting that turns it on, and its names: in words, as llama.cpp's letter, and as KoboldCpp's number.
const SAMPLERS: [(Sampler, &str, &str); 7] = [
    (Sampler::Penalties, "repeat_penalty", "penalties repetition_penalty e 6"),
    (Sampler::Dry, "dry_multiplier", "dry d"),
    (Sampler::Temperature, "temperature", "temperature temp t 5"),
    (Sampler::TopK, "top_k", "top_k top-k k 0"),
    (Sampler::TopP, "top_p", "top_p top-p nucleus p 2"),
    (Sampler::MinP, "min_p", "min_p min-p m"),
    (Sampler::Xtc, "xtc_probability", "xtc x"),
];

impl Sampler {
    fn is_on(self, Generation { sampling, penalties, dry, xtc, .. }: &Generation) -> bool {
        let samples = sampling.temperature > 0.0;
        match self {
            Self::Penalties => {
                penalties.repeat != 1.0 || penalties.presence != 0.0 || penalties.frequency != 0.0
            }
            Self::Dry => dry.multiplier > 0.0,
            Self::Temperature => samples && sampling.temperature != 1.0,
            Self::TopK => samples && sampling.top_k > 0,
            Self::TopP => samples && sampling.top_p < 1.0,
            Self::MinP => samples && sampling.min_p > 0.0,
            Self::Xtc => samples && xtc.probability > 0.0,
        }
    }

    fn turn_off(self, Generation { sampling, penalties, dry, xtc, .. }: &mut Generation) {
        match self {
            Self::Penalties => {
                penalties.repeat = 1.0;
                penalties.presence = 0.0;
                penalties.frequency = 0.0;
            }
            Self::Dry => dry.multiplier = 0.0,
            Self::Temperature => sampling.temperature = 1.0,
            Self::TopK => sampling.top_k = 0,
            Self::TopP => sampling.top_p = 1.0,
            Self::MinP => sampling.min_p = 0.0,
            Self::Xtc => xtc.probability = 0.0,
        }
    }
}

/// Follows the request's order, or refuses it. All other sampling fields must be in `generation`.
pub(super) fn read(fields: &mut Fields, generation: &mut Generation, forced: &[&str]) -> Result<()> {
    generation.temperature_last = fields.take("temperature_last")? == Some(true);
    for key in ["samplers", "sampler_priority", "samplers_priorities", "sampler_order"] {
        let Some(given) = fields.take(key)?.filter(|given| !unsupported::is_empty(given)) else { continue };
        let mut order = parse(&given);
        // llama.cpp runs only the samplers that `samplers` lists.
        for (sampler, setting, _) in SAMPLERS {
            if key == "samplers"
                && sampler.is_on(generation)
                && !order.contains(&sampler)
                && !forced.contains(&setting)
            {
                sampler.turn_off(generation);
            }
        }
        order.retain(|sampler| sampler.is_on(generation));
        let follows_a_filter = order.len() > 1 && order[order.len() - 2] > Sampler::Temperature;
        generation.temperature_last |= follows_a_filter && order.ends_with(&[Sampler::Temperature]);
        // Top-k keeps the same tokens at any temperature, and whether or not min-p comes first.
        let commutes = |a, b| {
            b == Sampler::TopK && a == Sampler::MinP || (a, b) == (Sampler::TopK, Sampler::Temperature)
        };
        order.retain(|&sampler| !(generation.temperature_last && sampler == Sampler::Temperature));
        let is_ours = order
            .iter()
            .enumerate()
            .all(|(at, &a)| order[at + 1..].iter().all(|&b| a <= b || commutes(a, b)));
        if !is_ours {
            let advice = "use penalties, dry, top_k, top_p, min_p, xtc, with the temperature before or after the last four";
            return Err(fields.bad(
                key,
                format!("has the samplers that are on in an order that is not supported; {advice}"),
            ));
        }
    }
    Ok(())
}

/// The listed samplers that minke has, without repeats. Any other sampler is refused through its own field, unless it is
/// off.
fn parse(given: &Value) -> Vec<Sampler> {
    let names: Vec<String> = match given {
        Value::Array(items) => {
            items.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned)).collect()
        }
        Value::String(text) if text.contains([';', ',', '\n', '_']) || text == "temperature" => {
            text.split([';', ',', '\n']).map(|name| name.trim().to_owned()).collect()
        }
        other => other.as_str().unwrap_or_default().chars().map(String::from).collect(),
    };
    let mut order = Vec::new();
    for name in names {
        let named = SAMPLERS.iter().find(|(_, _, names)| names.split(' ').any(|known| known == name));
        order.extend(named.map(|&(sampler, ..)| sampler).filter(|sampler| !order.contains(sampler)));
    }
    order
}
