//! Anthropic's Messages.

use minke_chat::{Content, Conversation, Ending, Format, Message, Turn};

use super::images::Images;
use super::reasoning::Effort;
use super::toolbox::Toolbox;
use super::{Ask, Fields, content, conversing, tools};
use crate::Shared;
use crate::error::Result;
use crate::reply::Form;

pub(crate) fn read(fields: &mut Fields, shared: &Shared) -> Result<Ask> {
    let (mut toolbox, given) = (Toolbox::read(fields)?, fields.objects("messages")?);
    let mut messages = Vec::from_iter(content::system(content::text(fields, "system")?));
    if given.is_empty() {
        return Err(fields.bad("messages", "is missing or empty; send at least one message"));
    }
    let mut images = Images::new(shared);
    for mut message in given {
        match message.need::<String>("role")?.as_str() {
            "system" => {
                let text =
                    content::text_by(&mut message, "content", &mut |kind, block| toolbox.text(kind, block))?;
                messages.extend(content::system(text));
            }
            "user" => question(&mut messages, &mut message, &mut toolbox, &mut images)?,
            "assistant" => answer(content::last_turn(&mut messages), &mut message)?,
            other => return Err(message.unknown("role", other, "user, assistant or system")),
        }
    }
    images.finish()?;
    // A last message of the assistant's is the start of the answer.
    messages.pop_if(|last| *last == Message::Assistant(Turn::default()));
    let is_begun = matches!(messages.last(), Some(Message::Assistant(turn)) if turn.calls.is_empty());

    let mut output = fields.object("output_config")?;
    let mut conversation = Conversation {
        messages,
        calling: tools::calling(fields, shared.model.spelling())?,
        format: match tools::format(fields, "output_format")? {
            Format::Text => tools::format(&mut output, "format")?,
            format => format,
        },
        ending: if is_begun { Ending::Continued } else { Ending::Open },
        ..Conversation::default()
    };
    toolbox.put_into(&mut conversation);
    conversing(conversation, Effort::within(&mut output)?, Form::Messages, fields, shared)
}

fn question(
    messages: &mut Vec<Message>,
    message: &mut Fields,
    toolbox: &mut Toolbox,
    images: &mut Images,
) -> Result<()> {
    let (results, blocks): (Vec<_>, Vec<_>) =
        message.parts("content")?.into_iter().partition(|(kind, _)| kind == "tool_result");
    let (has_results, mut said) = (!results.is_empty(), Content::default());
    for (_, mut block) in results {
        let keys = ["tool_use_id", "content"];
        messages
            .push(content::result(&mut block, keys, images, &mut |kind, block| toolbox.text(kind, block))?);
    }
    images.forgive();
    for (kind, mut block) in blocks {
        said.push(content::part(&kind, &mut block, images, &mut content::part_text)?);
    }
    messages.extend((!said.parts().is_empty() || !has_results).then_some(Message::User(said)));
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
