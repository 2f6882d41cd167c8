//! OpenAI's Chat Completions.

use minke_chat::{Conversation, Ending, Message, Tool, Turn};
use serde_json::Value;

use super::images::Images;
use super::{Ask, Fields, content, conversing, tools};
use crate::Shared;
use crate::error::Result;
use crate::reply::Form;

pub(crate) fn read(fields: &mut Fields, shared: &Shared) -> Result<Ask> {
    let mut conversation =
        Conversation { calling: tools::calling(fields, shared.model.spelling())?, ..Conversation::default() };
    let (mut is_begun, mut images) = (false, Images::new(shared));
    for mut message in fields.objects("messages")? {
        is_begun = message.take("prefix")? == Some(true);
        if message.peek("role") == "user" && message.peek("task") == "action" {
            message.take::<Value>("task")?;
            let answers =
                conversation.messages.iter().filter(|earlier| matches!(earlier, Message::Assistant(_)));
            conversation.actions.push(answers.count());
        }
        add(&mut conversation.messages, &mut message, &mut images)?;
    }
    images.finish()?;
    conversation.actions.dedup();
    if conversation.messages.is_empty() {
        return Err(fields.bad("messages", "is missing or empty; send at least one message"));
    }
    conversation.ending =
        match (fields.take("continue_final_message")?, fields.take("add_generation_prompt")?) {
            (continues, _) if is_begun || continues == Some(true) => Ending::Continued,
            (_, Some(false)) => Ending::Closed,
            _ => Ending::Open,
        };
    conversation.tools = functions(fields)?;
    for message in &conversation.messages {
        if let Message::Offer(_, offered) = message {
            conversation.tools.extend(offered.iter().map(|tool| Tool { deferred: true, ..tool.clone() }));
        }
    }

    let (wanted, top) = (fields.take("logprobs")?, fields.take("top_logprobs")?);
    let form = Form::Chat {
        usage: wants_usage(fields)?,
        progress: fields.take("return_progress")?.unwrap_or(false),
    };
    let mut ask = conversing(conversation, None, form, fields, shared)?;
    ask.sampled.generation.logprobs = top.filter(|&top| top > 0).or((wanted == Some(true)).then_some(0));
    Ok(ask)
}

pub(super) fn wants_usage(fields: &mut Fields) -> Result<bool> {
    Ok(fields.object("stream_options")?.take("include_usage")?.unwrap_or(false))
}

fn functions(fields: &mut Fields) -> Result<Vec<Tool>> {
    fields.objects("tools")?.iter_mut().filter_map(|tool| function(tool).transpose()).collect()
}

fn function(tool: &mut Fields) -> Result<Option<Tool>> {
    match tool.take::<String>("type")?.as_deref() {
        None | Some("function") if tool.peek("function").is_object() => {
            tools::function(None, &mut tool.object("function")?, "parameters")
        }
        kind => tools::function(kind, tool, "parameters"),
    }
}

fn add(messages: &mut Vec<Message>, message: &mut Fields, images: &mut Images) -> Result<()> {
    let offered = if message.peek("role") == "system" { functions(message)? } else { Vec::new() };
    if let Some(key) = message.left().find(|key| matches!(*key, "tools" | "task" | "function_call")) {
        return Err(
            message.bad(key, "is not supported on this message; use the request's `tools`, and `tool_calls`")
        );
    }
    match message.need::<String>("role")?.as_str() {
        "system" if !offered.is_empty() => {
            messages.push(Message::Offer(content::text(message, "content")?, offered))
        }
        "system" | "developer" => messages.extend(content::system(content::text(message, "content")?)),
        "user" => messages.push(content::question(message, images)?),
        "assistant" => answer(content::last_turn(messages), message)?,
        "tool" => messages.push(content::result(
            message,
            ["tool_call_id", "content"],
            images,
            &mut content::part_text,
        )?),
        "latest_reminder" => messages.push(Message::Reminder(content::text(message, "content")?)),
        other => return Err(message.unknown("role", other, "system, developer, user, assistant or tool")),
    }
    Ok(())
}

/// Clients keep reasoning under several names, as a part of the content, or in its text.
fn answer(turn: &mut Turn, message: &mut Fields) -> Result<()> {
    let names = ["reasoning_content", "reasoning", "reasoning_text", "thinking"];
    let details =
        message.peek("reasoning_details").as_array().into_iter().flatten().map(|detail| &detail["text"]);
    let named =
        names.into_iter().filter_map(|name| message.peek(name).as_str()).find(|text| !text.is_empty());
    let mut reasoning = named.map_or_else(|| details.filter_map(Value::as_str).collect(), str::to_owned);
    for (kind, mut part) in message.parts("content")? {
        if matches!(kind.as_str(), "thinking" | "reasoning") {
            reasoning = part.any(&["thinking", "text"])?.unwrap_or(reasoning);
            continue;
        }
        let mut text = content::part_text(&kind, &mut part)?;
        if let Some((thought, said)) =
            text.strip_prefix("<think>").and_then(|rest| rest.split_once("</think>"))
        {
            (reasoning, text) = (thought.trim().to_owned(), said.trim_start().to_owned());
        }
        content::append(&mut turn.text, text);
    }
    content::append(&mut turn.text, message.take("refusal")?.unwrap_or_default());
    content::append(&mut turn.reasoning, reasoning);
    for mut call in message.objects("tool_calls")? {
        let mut function = call.object("function")?;
        turn.calls.push(content::call(call.take("id")?, function.need("name")?, function.take("arguments")?));
    }
    Ok(())
}
