//! Tools, the choice among them, and response formats.

use minke_chat::{Calling, Conversation, Ending, Format, Spelling, Tool};
use serde_json::{Value, json};

use super::{Fields, content, unsupported};
use crate::error::{Error, Result};
use crate::limits;

/// Tools that a hosted service runs itself, and that agents offer without being asked to.
const HOSTED: [&str; 4] = ["web_search", "web_fetch", "tool_search", "image_generation"];

fn is_hosted(kind: &str) -> bool {
    HOSTED.iter().any(|hosted| kind.starts_with(hosted))
}

/// Whether a request has `tools`, and all of them are hosted.
pub(super) fn are_all_hosted(tools: &Value) -> bool {
    let is_hosted =
        |tool: &Value| tool["type"].as_str().is_some_and(is_hosted) && tool["execution"] != "client";
    tools.as_array().is_some_and(|tools| !tools.is_empty() && tools.iter().all(is_hosted))
}

/// The prompt text that describes a tool loaded in the middle of a conversation.
pub(super) fn describe(Tool { name, description, parameters, .. }: &Tool) -> String {
    format!(
        "<function>{}</function>",
        json!({ "name": name, "description": description, "parameters": parameters })
    )
}

/// Refuses a tool with a schema under another API's key, which would be ignored, unless it is a copy of `parameters`.
/// `expected` is the right key in this API.
pub(super) fn refuse_stray_schema(tool: &Fields, expected: &str, parameters: Option<&Value>) -> Result<()> {
    let stray = unsupported::content_fields(tool).into_iter().find(|key| Some(tool.peek(key)) != parameters);
    stray.map_or(Ok(()), |key| {
        Err(tool.bad(&key, format!("is no field of a tool in this API; put the schema in `{expected}`")))
    })
}

/// A function, or nothing for a hosted tool. `schema` is the key of its parameters.
pub(super) fn function(kind: Option<&str>, tool: &mut Fields, schema: &str) -> Result<Option<Tool>> {
    match kind {
        Some(kind) if is_hosted(kind) => {
            tool.discard();
            return Ok(None);
        }
        Some(kind) if kind != "function" && tool.peek(schema).is_null() => {
            return Err(tool.unknown("type", kind, "a function with a schema of its own"));
        }
        _ => {}
    }
    let name: String = tool.require("name")?;
    if name.is_empty()
        || name.len() > limits::TOOL_NAME_BYTES
        || name.contains(|c: char| c == '"' || c.is_control())
    {
        let most = limits::TOOL_NAME_BYTES;
        return Err(tool.bad(
            "name",
            format!("cannot be spelled in a call; use 1 to {most} bytes, without quotes or line breaks"),
        ));
    }
    let parameters = match tool.take(schema)? {
        None => json!({ "type": "object", "properties": {} }),
        Some(object @ Value::Object(_)) => object,
        Some(_) => return Err(tool.bad(schema, "has the wrong type; send a JSON schema")),
    };
    let mut description = tool.take("description")?.unwrap_or_default();
    for example in tool.take::<Vec<Value>>("input_examples")?.unwrap_or_default() {
        content::append(&mut description, format!("Example input: {example}"));
    }
    let strict = tool.take("strict")?.unwrap_or(false);
    refuse_stray_schema(tool, schema, Some(&parameters))?;
    Ok(Some(Tool { name, description, parameters, strict, deferred: false }))
}

/// `tool_choice` and `parallel_tool_calls`, as any of the APIs spells them.
pub(super) fn calling(fields: &mut Fields, spelling: Spelling) -> Result<Calling> {
    let mut calling =
        Calling { single: fields.take("parallel_tool_calls")? == Some(false), ..Calling::default() };
    let mut mode = "auto".to_owned();
    if fields.peek("tool_choice").is_object() {
        let mut choice = fields.object("tool_choice")?;
        calling.single |= choice.take("disable_parallel_tool_use")? == Some(true);
        mode = choice.take("type")?.unwrap_or_else(|| "function".to_owned());
        if mode == "allowed_tools" {
            let mut allowed = if choice.peek(&mode).is_object() { choice.object(&mode)? } else { choice };
            calling.only = Some(
                allowed
                    .objects("tools")?
                    .iter_mut()
                    .filter(|tool| !tool.peek("type").as_str().is_some_and(is_hosted))
                    .map(|tool| named(tool, spelling))
                    .collect::<Result<_>>()?,
            );
            mode = allowed.require("mode")?;
        } else if matches!(mode.as_str(), "function" | "tool" | "custom") {
            // To OpenAI a name means one call, and to Anthropic at least one.
            calling.single |= mode != "tool";
            calling.only = Some(vec![named(&mut choice, spelling)?]);
            mode = "required".to_owned();
        }
    } else if let Some(word) = fields.take("tool_choice")? {
        mode = word;
    }
    match mode.as_str() {
        "auto" => {}
        "none" => calling.only = Some(Vec::new()),
        "required" | "any" => calling.required = true,
        other => {
            return Err(fields.unknown("tool_choice", other, "auto, none, required, or a tool by its name"));
        }
    }
    Ok(calling)
}

/// The name by which the model knows the tool that an object refers to.
pub(super) fn named(choice: &mut Fields, spelling: Spelling) -> Result<String> {
    if choice.peek("function").is_object() {
        return choice.object("function")?.require("name");
    }
    Ok(spelling.qualified(choice.take::<String>("namespace")?.as_deref(), &choice.require::<String>("name")?))
}

/// Reads a response format from an object shaped like `response_format`.
pub(super) fn format(fields: &mut Fields, key: &str) -> Result<Format> {
    let mut format = fields.object(key)?;
    let kind: Option<String> =
        if format.remaining().next().is_some() { Some(format.require("type")?) } else { None };
    match kind.as_deref().unwrap_or("text") {
        "text" => Ok(Format::Text),
        "json_object" => {
            format.take("schema")?.map_or(Ok(Format::Object), |schema| described(schema, &mut format))
        }
        "json_schema" if format.peek("json_schema").is_object() => {
            let mut inner = format.object("json_schema")?;
            match inner.take("schema")? {
                Some(schema) => described(schema, &mut inner),
                None if inner.peek("type").is_null() && unsupported::content_fields(&inner).is_empty() => {
                    Ok(Format::Object)
                }
                None => Err(inner.bad("schema", "is missing; put the schema there")),
            }
        }
        "json_schema" => described(format.require("schema")?, &mut format),
        "regex" if format.peek("regex").is_null() => format.require("pattern").map(Format::Regex),
        "regex" => format.require("regex").map(Format::Regex),
        other => Err(format.unknown("type", other, "text, json_object, json_schema or regex")),
    }
}

/// A schema format. A `description` next to the schema is meant for the model too, so it is moved into the schema.
fn described(mut schema: Value, format: &mut Fields) -> Result<Format> {
    if let Some((schema, description)) = schema.as_object_mut().zip(format.take::<String>("description")?) {
        schema.entry("description").or_insert(description.into());
    }
    // A name is only for a hosted service's records.
    format.take::<Value>("name")?;
    Ok(Format::Schema { schema, strict: format.take("strict")?.unwrap_or(false) })
}

/// Reads a response format from `response_format`, or from the fields of llama.cpp, vLLM and Ollama. Clients send those
/// empty when they are off.
pub(super) fn read_format_aliases(fields: &mut Fields, conversation: &mut Conversation) -> Result<()> {
    let mut structured = fields.object("structured_outputs")?;
    let mut formats = vec![format(fields, "response_format")?];
    for (holder, schema_keys, regex_keys) in [
        (
            fields,
            &["json_schema", "guided_json", "format"][..],
            &["regex", "guided_regex", "regex_pattern"][..],
        ),
        (&mut structured, &["json"], &["regex"]),
    ] {
        for key in schema_keys {
            let Some(given) = holder.take(key)?.filter(|given| !unsupported::is_empty(given)) else {
                continue;
            };
            formats.push(match given.as_str().map_or(Ok(given.clone()), serde_json::from_str) {
                _ if given == "json" => Format::Object,
                Ok(schema @ (Value::Object(_) | Value::Bool(_))) => Format::Schema { schema, strict: false },
                _ => return Err(holder.bad(key, "has the wrong type; send a JSON schema")),
            });
        }
        for key in regex_keys {
            formats.extend(holder.take::<String>(key)?.filter(|regex| !regex.is_empty()).map(Format::Regex));
        }
    }
    if let Some(key) = structured.remaining().next() {
        return Err(structured.bad(key, "is not supported; use `json` or `regex`"));
    }
    // Clients send one schema under the names of several servers.
    formats.dedup();
    for format in formats.into_iter().filter(|format| *format != Format::Text) {
        if std::mem::replace(&mut conversation.format, format) != Format::Text {
            return Err(Error::bad("the request has two response formats; send one"));
        }
    }
    Ok(())
}

/// Checks the limits and conflicts that span several fields.
pub(super) fn check(conversation: &Conversation) -> Result<()> {
    let Conversation { tools, format, ending, .. } = conversation;
    let format_bytes = match format {
        Format::Schema { schema, .. } => schema.to_string().len(),
        Format::Regex(regex) => regex.len(),
        Format::Text | Format::Object => 0,
    };
    let bytes = format_bytes + tools.iter().map(|tool| tool.parameters.to_string().len()).sum::<usize>();
    if tools.len() > limits::TOOLS {
        Err(Error::field("tools", format!("has {} tools; send at most {}", tools.len(), limits::TOOLS)))
    } else if bytes > limits::SCHEMA_BYTES {
        Err(Error::bad(format!(
            "the request's schemas have {bytes} bytes; send at most {}",
            limits::SCHEMA_BYTES
        )))
    } else if *ending == Ending::Continued && *format != Format::Text {
        Err(Error::bad(
            "a response format cannot be enforced on an answer that has been begun; drop the last message",
        ))
    } else {
        Ok(())
    }
}
