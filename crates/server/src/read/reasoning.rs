//! Whether, how hard and how long the model reasons, in the spellings of OpenAI, Anthropic, DeepSeek, OpenRouter, vLLM,
//! llama.cpp and Ollama.

use minke_chat::Reasoning;
use serde_json::Value;

use super::fields::{Fields, Limit};
use crate::Defaults;
use crate::error::{Error, Result};

const BUDGETS: [&str; 5] = [
    "reasoning_budget",
    "reasoning_budget_tokens",
    "thinking_budget",
    "thinking_budget_tokens",
    "thinking_token_budget",
];

pub(super) struct Thinking {
    pub on: bool,
    pub effort: Reasoning,
    pub budget: Option<usize>,
}

/// What a request says.
#[derive(Default)]
struct PlacementPreferences {
    on: Option<bool>,
    effort: Option<Reasoning>,
    budget: Option<Limit>,
}

/// An effort that an API keeps in a place of its own. It wins over those at the top of the request.
pub(super) struct Effort {
    value: Value,
    field: String,
}

impl Effort {
    pub fn within(holder: &mut Fields) -> Result<Option<Self>> {
        Ok(holder.take("effort")?.map(|value| Self { value, field: holder.path_of("effort") }))
    }
}

/// `is_opt_in` is for an API in which a request without a switch does not reason, whatever its own `effort` is.
pub(super) fn read(
    fields: &mut Fields,
    effort: Option<Effort>,
    is_opt_in: bool,
    defaults: &Defaults,
) -> Result<Thinking> {
    let mut wishes = PlacementPreferences::default();
    let mut template = fields.object("chat_template_kwargs")?;
    wishes.among(&mut template)?;
    fields.put_back(template);
    wishes.among(fields)?;
    let is_chosen =
        defaults.is_thinking_set || defaults.forced.iter().any(|name| name.starts_with("reasoning"));
    if is_opt_in && !is_chosen && wishes.effort.is_none() && wishes.budget.is_none() {
        wishes.on.get_or_insert(false);
    }
    effort.map_or(Ok(()), |Effort { value, field }| wishes.word(&value, &field))?;

    let free = |name| !defaults.forced.contains(&name);
    let effort = wishes.effort.filter(|_| free("reasoning_effort"));
    let on = match (wishes.on, effort) {
        (Some(false), _) | (_, Some(Reasoning::Off)) => Some(false),
        (on, effort) => on.or(effort.map(|_| true)),
    };
    Ok(Thinking {
        on: on.filter(|_| free("reasoning")).unwrap_or(defaults.thinking),
        effort: effort.filter(|&effort| effort != Reasoning::Off).unwrap_or(defaults.effort),
        budget: wishes
            .budget
            .filter(|_| free("reasoning_budget"))
            .map_or(defaults.reasoning_budget, |Limit(count)| count),
    })
}

impl PlacementPreferences {
    fn among(&mut self, fields: &mut Fields) -> Result<()> {
        for key in ["think", "enable_thinking", "thinking_mode", "thinking", "reasoning", "reasoning_effort"]
        {
            if fields.peek(key).is_object() {
                let mut inner = fields.object(key)?;
                for name in ["type", "enabled", "effort"] {
                    inner.take(name)?.map_or(Ok(()), |value| self.word(&value, &inner.path_of(name)))?;
                }
                self.budget = inner.any(&["budget_tokens", "max_tokens"])?.or(self.budget.take());
            } else if let Some(value) = fields.take(key)? {
                self.word(&value, &fields.path_of(key))?;
            }
        }
        self.budget = fields.any(&BUDGETS)?.or(self.budget.take());
        Ok(())
    }

    /// A switch or an effort. Clients put either into any of the fields.
    fn word(&mut self, value: &Value, field: &str) -> Result<()> {
        let word = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
        let neither = |efforts| {
            Error::field(field, format!("is neither a switch nor an effort; send true, false, {efforts}"))
        };
        match word.as_str() {
            "true" | "on" | "enabled" | "adaptive" | "thinking" => self.on = Some(true),
            "false" | "off" | "disabled" | "between_tools" | "chat" => self.on = Some(false),
            "auto" | "default" | "" => {}
            effort => self.effort = Some(effort.parse().map_err(neither)?),
        }
        Ok(())
    }
}
