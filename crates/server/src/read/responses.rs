//! OpenAI's Responses, without stored state.

use minke_chat::{Conversation, Message, Spelling, Tool};
use serde_json::{Map, Value, json};

use super::images::Images;
use super::{Ask, Fields, content, conversing, tools};
use crate::error::Result;
use crate::reply::{Form, Offer, apply_patch};
use crate::{Shared, limits};

/// The fields that a response repeats.
const REPEATED: &str = "instructions max_output_tokens metadata parallel_tool_calls reasoning text tool_choice tools top_logprobs";

pub(crate) fn read(fields: &mut Fields, shared: &Shared) -> Result<Ask> {
    let repeated = REPEATED.split(' ').map(|key| (key.to_owned(), fields.peek(key).clone()));
    let mut offer = Offer {
        repeated: Map::from_iter(repeated.filter(|(_, value)| !value.is_null())),
        ..Offer::default()
    };

    let mut messages = Vec::from_iter(content::system(content::text(fields, "instructions")?));
    if fields.peek("input").is_string() {
        messages.push(Message::User(fields.need::<String>("input")?.into()));
    }
    let (mut images, spelling) = (Images::new(shared), shared.model.spelling());
    let mut offered = fields.objects("tools")?;
    let listed = offered.len();
    for mut item in fields.objects("input")? {
        match item.peek("type") == "additional_tools" {
            true => offered.extend(item.objects("tools")?),
            false => add(&mut messages, &mut item, &mut images, spelling)?,
        }
    }
    images.finish()?;
    if messages.is_empty() {
        return Err(fields.bad("input", "is missing or empty; send a string, or at least one item"));
    }
    let format = tools::format(&mut fields.object("text")?, "format")?;
    let mut conversation = Conversation {
        messages,
        format,
        calling: tools::calling(fields, spelling)?,
        ..Conversation::default()
    };
    for (index, tool) in offered.iter_mut().enumerate() {
        let mut tools = declared(tool, &mut offer, spelling)?;
        // An item may offer again what the request has.
        tools.retain(|new| index < listed || conversation.tools.iter().all(|known| known.name != new.name));
        conversation.tools.extend(tools);
        if conversation.tools.len() > limits::TOOLS && index >= listed {
            break;
        }
    }

    let included = fields
        .peek("include")
        .as_array()
        .is_some_and(|all| all.contains(&json!("message.output_text.logprobs")));
    let top = fields.take("top_logprobs")?.filter(|&top| top > 0);
    let mut ask = conversing(conversation, None, Form::Responses(offer), fields, shared)?;
    ask.sampled.generation.logprobs = top.or(included.then_some(0));
    Ok(ask)
}

fn add(
    messages: &mut Vec<Message>,
    item: &mut Fields,
    images: &mut Images,
    spelling: Spelling,
) -> Result<()> {
    match item.take::<String>("type")?.as_deref().unwrap_or("message") {
        "message" => match item.need::<String>("role")?.as_str() {
            "system" | "developer" => messages.extend(content::system(content::text(item, "content")?)),
            "user" => messages.push(content::question(item, images)?),
            "assistant" => {
                content::append(&mut content::last_turn(messages).text, content::text(item, "content")?)
            }
            other => return Err(item.unknown("role", other, "system, developer, user or assistant")),
        },
        "reasoning" => {
            let (whole, summary) = (content::text(item, "content")?, content::text(item, "summary")?);
            content::append(
                &mut content::last_turn(messages).reasoning,
                if whole.is_empty() { summary } else { whole },
            );
        }
        kind @ ("function_call" | "custom_tool_call") => {
            let name = spelling
                .qualified(item.take::<String>("namespace")?.as_deref(), &item.need::<String>("name")?);
            let arguments = match kind {
                "function_call" => item.take("arguments")?,
                _ => Some(json!({ "input": item.need::<String>("input")? })),
            };
            let call = content::call(item.take("call_id")?, name, arguments);
            content::last_turn(messages).calls.push(call);
        }
        "function_call_output" | "custom_tool_call_output" => {
            messages.push(content::result(item, ["call_id", "output"], images, &mut content::part_text)?)
        }
        "web_search_call" => {}
        other => {
            return Err(item.unknown(
                "type",
                other,
                "whole messages, reasoning, calls and outputs, since nothing is stored",
            ));
        }
    }
    Ok(())
}

fn declared(tool: &mut Fields, offer: &mut Offer, spelling: Spelling) -> Result<Vec<Tool>> {
    if tool.peek("type") != "namespace" {
        let Some((own, is_custom)) = single(tool)? else { return Ok(Vec::new()) };
        offer.custom.extend(is_custom.then(|| own.name.clone()));
        return Ok(vec![own]);
    }
    let (namespace, about) = (tool.need::<String>("name")?, tool.take::<String>("description")?);
    let mut members = Vec::new();
    for mut member in tool.objects("tools")? {
        let Some((own, is_custom)) = single(&mut member)? else { continue };
        let (name, mut description) =
            (spelling.qualified(Some(&namespace), &own.name), about.clone().unwrap_or_default());
        content::append(&mut description, own.description);
        offer.custom.extend(is_custom.then(|| name.clone()));
        offer.namespaced.insert(name.clone(), (namespace.clone(), own.name));
        members.push(Tool { name, description, ..own });
    }
    Ok(members)
}

/// A tool that is not hosted, and whether it is a custom one.
fn single(tool: &mut Fields) -> Result<Option<(Tool, bool)>> {
    match tool.take::<String>("type")?.as_deref() {
        Some("custom") => {
            let grammar = tool.peek("format")["definition"].as_str().map(str::to_owned);
            Ok(tools::function(None, tool, "parameters")?.map(|named| (as_function(named, grammar), true)))
        }
        kind => Ok(tools::function(kind, tool, "parameters")?.map(|own| (own, false))),
    }
}

/// A custom tool takes free text. To the model it is a function of one string.
fn as_function(mut tool: Tool, grammar: Option<String>) -> Tool {
    if let Some(known) = apply_patch().filter(|known| known.name == tool.name) {
        return known;
    }
    let grammar = grammar.map(|grammar| format!("The input must follow this grammar:\n{grammar}"));
    content::append(&mut tool.description, grammar.unwrap_or_default());
    let input: Value = json!({ "input": { "type": "string" } });
    Tool { parameters: json!({ "type": "object", "properties": input, "required": ["input"] }), ..tool }
}
