//! From a request's JSON to what it asks for, a file for each API.
//!
//! These readers take the place of `deepseek-recipe`'s, which apply the hosted service's policies: they drop sampling
//! fields, force the temperature, and reject histories that local clients send.

pub mod chat;
pub mod completions;
mod content;
mod fields;
mod images;
pub mod messages;
mod offered;
mod reasoning;
pub mod responses;
mod sampling;
mod toolbox;
mod tools;

use minke_chat::{Conversation, Message, Reasoning};
use serde_json::Value;

pub(crate) use self::fields::Fields;
pub(crate) use self::images::Seen;
use self::reasoning::Effort;
pub(crate) use self::sampling::Sampled;
pub use self::sampling::{SETTINGS, setting};
use crate::Shared;
use crate::error::{Error, Result};
use crate::reply::Form;

/// A request, in no API's spelling.
pub(crate) struct Ask {
    pub input: Input,
    pub sampled: Sampled,
    pub reasoning_budget: Option<usize>,
    pub stream: bool,
    pub form: Form,
}

pub(crate) enum Input {
    Chat(Conversation),
    Raw {
        prompts: Vec<Raw>,
        /// Without messages: only its format counts.
        rules: Conversation,
        echo: bool,
    },
}

pub(crate) enum Raw {
    Text(String),
    Ids(Vec<u32>),
}

/// Reads one API's request.
pub(crate) type Reader = fn(&mut Fields, &Shared) -> Result<Ask>;

/// Fields that would change the answer and are not supported, each with the JSON of a value that changes nothing.
const REFUSED: [(&str, &str); 35] = [
    ("audio", ""),
    ("background", "false"),
    ("bad_words", "[]"),
    ("best_of", "1"),
    ("chat_template", ""),
    ("chat_template_kwargs.drop_thinking", "true"),
    ("container", ""),
    ("conversation", ""),
    ("documents", "[]"),
    ("dry_sequence_breakers", r#"["\n", ":", "\"", "*"]"#),
    ("dynatemp_range", "0"),
    ("function_call", r#""none""#),
    ("functions", "[]"),
    ("grammar", r#""""#),
    ("guided_choice", ""),
    ("guided_grammar", ""),
    ("include_stop_str_in_output", "false"),
    ("length_penalty", "1"),
    ("lora", "[]"),
    ("mcp_servers", "[]"),
    ("min_tokens", "0"),
    ("mirostat", "0"),
    ("modalities", r#"["text"]"#),
    ("previous_response_id", r#""""#),
    ("prompt", ""),
    ("samplers", ""),
    ("stop_token_ids", "[]"),
    ("suffix", r#""""#),
    ("tfs_z", "1"),
    ("top_a", "0"),
    ("top_n_sigma", "-1"),
    ("truncate_prompt_tokens", ""),
    ("typical_p", "1"),
    ("use_beam_search", "false"),
    ("web_search_options", ""),
];

/// Fields that are known to leave the answer as it is.
const HARMLESS: &str = "cache_control cache_prompt client_metadata context_management include max_tool_calls metadata model \
    prediction prompt_cache_key prompt_cache_retention safety_identifier service_tier store stream_options truncation user \
    verbosity";

/// Clients add fields all the time, so one that is unknown is only named in the log.
pub(crate) fn request(body: &[u8], reader: Reader, shared: &Shared) -> Result<Ask> {
    let mut fields = Fields::parse(body)?;
    let ask = reader(&mut fields, shared)?;
    for key in fields.left().filter(|key| !HARMLESS.split(' ').any(|harmless| harmless == *key)) {
        let Some((_, neutral)) = REFUSED.iter().find(|(refused, _)| *refused == key) else {
            if shared.status().is_new_field(key) {
                shared.log(format!(
                    "warning: the field {:.60} is unknown, and has no effect",
                    key.escape_debug().to_string()
                ));
            }
            continue;
        };
        let (found, neutral) = (fields.peek(key), serde_json::from_str(neutral).unwrap_or(Value::Null));
        if *found != neutral && found.as_f64().is_none_or(|number| Some(number) != neutral.as_f64()) {
            let stateless = matches!(key, "previous_response_id" | "conversation");
            let advice = if stateless { "send the whole conversation in `input`" } else { "leave it out" };
            return Err(fields.bad(key, format!("is not supported; {advice}")));
        }
    }
    Ok(ask)
}

/// Completes a conversation with the fields that the three APIs share.
fn conversing(
    mut conversation: Conversation,
    effort: Option<Effort>,
    form: Form,
    fields: &mut Fields,
    shared: &Shared,
) -> Result<Ask> {
    let defaults = &shared.config.defaults;
    let thinking = reasoning::read(fields, effort, defaults)?;
    conversation.reasoning = if thinking.on { thinking.effort } else { Reasoning::Off };
    if let Some(system) = defaults
        .system
        .clone()
        .filter(|_| !matches!(conversation.messages.first(), Some(Message::System(_) | Message::Offer(..))))
    {
        conversation.messages.insert(0, Message::System(system));
    }
    if thinking.on && !conversation.actions.is_empty() {
        return Err(Error::bad("a message's `task` is answered without reasoning; turn that off"));
    }
    tools::format_elsewhere(fields, &mut conversation)?;
    tools::check(&conversation)?;
    Ok(Ask {
        sampled: sampling::read(fields, defaults)?,
        input: Input::Chat(conversation),
        reasoning_budget: thinking.budget,
        stream: fields.take("stream")?.unwrap_or(false),
        form,
    })
}
