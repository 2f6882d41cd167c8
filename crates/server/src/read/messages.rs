//! Anthropic's Messages.

use minke_chat::{Conversation, Ending, Format, Message, Turn};

use super::toolbox::Toolbox;
use super::{Ask, Fields, content, conversing, tools};
use crate::Defaults;
use crate::error::Result;
use crate::reply::Form;

pub(crate) fn read(fields: &mut Fields, defaults: &Defaults) -> Result<Ask> {
    let (mut toolbox, given) = (Toolbox::read(fields)?, fields.objects("messages")?);
    let mut messages = Vec::from_iter(content::system(content::text(fields, "system")?));
    if given.is_empty() {
        return Err(fields.bad("messages", "is missing or empty; send at least one message"));
    }
    for mut message in given {
        match message.need::<String>("role")?.as_str() {
            "system" => {
                let text =
                    content::text_by(&mut message, "content", &mut |kind, block| toolbox.text(kind, block))?;
                messages.extend(content::system(text));
            }
            "user" => question(&mut messages, &mut message, &mut toolbox)?,
            "assistant" => answer(content::last_turn(&mut messages), &mut message)?,
            other => return Err(message.unknown("role", other, "user, assistant or system")),
        }
    }
    // A last message of the assistant's is the start of the answer.
    messages.pop_if(|last| *last == Message::Assistant(Turn::default()));
    let is_begun = matches!(messages.last(), Some(Message::Assistant(turn)) if turn.calls.is_empty());

    let mut output = fields.object("output_config")?;
    let mut conversation = Conversation {
        messages,
        calling: tools::calling(fields)?,
        format: match tools::format(fields, "output_format")? {
            Format::Text => tools::format(&mut output, "format")?,
            format => format,
        },
        ending: if is_begun { Ending::Continued } else { Ending::Open },
        ..Conversation::default()
    };
    toolbox.put_into(&mut conversation);
    conversing(conversation, output.take("effort")?, Form::Messages, fields, defaults)
}

fn question(messages: &mut Vec<Message>, message: &mut Fields, toolbox: &mut Toolbox) -> Result<()> {
    let (before, mut text) = (messages.len(), String::new());
    for (kind, mut block) in message.parts("content")? {
        match kind.as_str() {
            "tool_result" => {
                messages.push(content::result(&mut block, "tool_use_id", "content", &mut |kind, block| {
                    toolbox.text(kind, block)
                })?)
            }
            "document" if block.peek("source")["type"] == "text" => {
                content::append(&mut text, block.object("source")?.need("data")?)
            }
            _ => content::append(&mut text, content::part_text(&kind, &mut block)?),
        }
    }
    messages.extend((!text.is_empty() || messages.len() == before).then_some(Message::User(text)));
    Ok(())
}

fn answer(turn: &mut Turn, message: &mut Fields) -> Result<()> {
    for (kind, mut block) in message.parts("content")? {
        match kind.as_str() {
            "thinking" => content::append(&mut turn.reasoning, block.take("thinking")?.unwrap_or_default()),
            "tool_use" => {
                turn.calls.push(content::call(block.take("id")?, block.need("name")?, block.take("input")?))
            }
            // What a hosted model left in the history, and only it can read.
            "redacted_thinking" | "server_tool_use" => {}
            hosted if hosted.ends_with("_tool_result") => {}
            _ => content::append(&mut turn.text, content::part_text(&kind, &mut block)?),
        }
    }
    Ok(())
}
