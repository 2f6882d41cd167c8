//! OpenAI's Responses, without stored state.

use minke_chat::{Conversation, Message, Spelling};
use serde_json::{Map, json};

use super::images::Images;
use super::offered::Offered;
use super::reasoning::Effort;
use super::{Ask, Fields, content, conversing, tools};
use crate::Shared;
use crate::error::Result;
use crate::reply::{Form, Offer};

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
    let (mut offered, mut effort) = (Offered::read(fields, spelling)?, None);
    let mut format = tools::format(&mut fields.object("text")?, "format")?;
    for mut item in fields.objects("input")? {
        match item.peek("type").as_str() {
            Some("additional_tools") => offered.add(&mut item)?,
            Some("configuration_update") => {
                effort = Effort::within(&mut item.object("reasoning")?)?.or(effort);
                if !item.peek("text")["format"].is_null() {
                    format = tools::format(&mut item.object("text")?, "format")?;
                }
                offered.update(&mut item.object("tools")?)?;
            }
            _ => add(&mut messages, &mut item, &mut images, spelling)?,
        }
    }
    images.finish()?;
    if messages.is_empty() {
        return Err(fields.bad("input", "is missing or empty; send a string, or at least one item"));
    }
    let conversation = Conversation {
        messages,
        format,
        tools: offered.finish(&mut offer),
        calling: tools::calling(fields, spelling)?,
        ..Conversation::default()
    };

    let included = fields
        .peek("include")
        .as_array()
        .is_some_and(|all| all.contains(&json!("message.output_text.logprobs")));
    let top = fields.take("top_logprobs")?.filter(|&top| top > 0);
    let mut ask = conversing(conversation, effort, Form::Responses(offer), fields, shared)?;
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
