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
    /// Whether the request or the command line has set `on`.
    pub is_chosen: bool,
    pub effort: Reasoning,
    pub budget: Option<usize>,
}

/// The reasoning settings that a request states, before the server's defaults apply.
#[derive(Default)]
struct RequestedReasoning {
    on: Option<bool>,
    effort: Option<Reasoning>,
    budget: Option<Limit>,
}

/// An effort in an API's own nested field, such as `output_config.effort`. It wins over the top-level fields.
pub(super) struct Effort {
    value: Value,
    field: String,
}

impl Effort {
    pub fn within(holder: &mut Fields) -> Result<Option<Self>> {
        Ok(holder.take("effort")?.map(|value| Self { value, field: holder.path_of("effort") }))
    }
}

/// `is_opt_in` is for Messages, where a request that does not turn reasoning on does not reason, whatever `effort` is.
pub(super) fn read(
    fields: &mut Fields,
    effort: Option<Effort>,
    is_opt_in: bool,
    defaults: &Defaults,
) -> Result<Thinking> {
    let mut requested = RequestedReasoning::default();
    let mut template = fields.object("chat_template_kwargs")?;
    requested.read_fields(&mut template)?;
    fields.put_back(template);
    requested.read_fields(fields)?;
    let is_chosen =
        defaults.is_thinking_set || defaults.forced.iter().any(|name| name.starts_with("reasoning"));
    if is_opt_in && !is_chosen && requested.effort.is_none() && requested.budget.is_none() {
        requested.on.get_or_insert(false);
    }
    if let Some(Effort { value, field }) = effort {
        requested.read_value(&value, &field)?;
    }

    let is_unforced = |name| !defaults.forced.contains(&name);
    let effort = requested.effort.filter(|_| is_unforced("reasoning_effort"));
    let on = match (requested.on, effort) {
        (Some(false), _) | (_, Some(Reasoning::Off)) => Some(false),
        (on, effort) => on.or(effort.map(|_| true)),
    };
    Ok(Thinking {
        is_chosen: is_chosen || on.is_some(),
        on: on.filter(|_| is_unforced("reasoning")).unwrap_or(defaults.thinking),
        effort: effort.filter(|&effort| effort != Reasoning::Off).unwrap_or(defaults.effort),
        budget: requested
            .budget
            .filter(|_| is_unforced("reasoning_budget"))
            .map_or(defaults.reasoning_budget, |Limit(count)| count),
    })
}

impl RequestedReasoning {
    fn read_fields(&mut self, fields: &mut Fields) -> Result<()> {
        for key in ["think", "enable_thinking", "thinking_mode", "thinking", "reasoning", "reasoning_effort"]
        {
            if fields.peek(key).is_object() {
                let mut inner = fields.object(key)?;
                for name in ["type", "enabled", "effort"] {
                    if let Some(value) = inner.take(name)? {
                        self.read_value(&value, &inner.path_of(name))?;
                    }
                }
                self.budget = inner.any(&["budget_tokens", "max_tokens"])?.or(self.budget.take());
            } else if let Some(value) = fields.take(key)? {
                self.read_value(&value, &fields.path_of(key))?;
            }
        }
        self.budget = fields.any(&BUDGETS)?.or(self.budget.take());
        Ok(())
    }

    /// Reads a value that is either on/off or an effort. Clients put either kind into any of the fields.
    fn read_value(&mut self, value: &Value, field: &str) -> Result<()> {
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
