//! The adapter to `deepseek-recipe`'s encoder.
//!
//! That lifts system messages to the front, sorts calls by id and takes the tools out for `tool_choice: none`. Each would
//! change the start of a prompt as a conversation goes on, so it is given nothing to lift, sort or take out.

use deepseek_recipe_core::conversation::{self as recipe, ReasoningEffort, ResponseFormat};
use deepseek_recipe_core::messages::{InputMessage, ToolCall};
use deepseek_recipe_core::prompt::Prompt as Content;
use deepseek_recipe_core::tools::{ToolChoice, ToolDefinition};
use deepseek_recipe_encoding::PromptEncoding;
use deepseek_recipe_encoding::dsv4::DeepseekV4Encoding;

use crate::{Call, Conversation, Ending, Format, Message, Prompt, Reasoning, Tool, Turn};

const ASSISTANT: &str = "<｜Assistant｜>";
const END: &str = "<｜end▁of▁sentence｜>";

/// The crate speaks for 0731, whose words for high effort were April's for the most.
pub(crate) fn in_april(reasoning: Reasoning) -> Reasoning {
    match reasoning {
        Reasoning::High => Reasoning::Low,
        Reasoning::Max => Reasoning::High,
        other => other,
    }
}

pub(crate) fn render(conversation: &Conversation, reasoning: Reasoning) -> Prompt {
    let mut messages = messages(&conversation.messages, reasoning != Reasoning::Off);
    let mut is_prefix = false;
    if let Some(InputMessage::Assistant { prefix, content, tool_calls, .. }) = messages.last_mut() {
        // A prefix keeps its reasoning, as a last answer should. Without any text, it would leave that open.
        is_prefix = match conversation.ending {
            Ending::Open => false,
            Ending::Continued => tool_calls.is_none(),
            Ending::Closed => !content.is_empty(),
        };
        *prefix = is_prefix;
    }
    let rendered = DeepseekV4Encoding::new().render_conversation(&recipe::Conversation {
        messages,
        thinking_mode: reasoning != Reasoning::Off,
        tools: conversation.tools.iter().map(definition).collect(),
        tool_choice: ToolChoice::Auto,
        reasoning_effort: Some(match reasoning {
            Reasoning::Off | Reasoning::Low => ReasoningEffort::Low,
            Reasoning::High => ReasoningEffort::High,
            Reasoning::Max => ReasoningEffort::Max,
        }),
        response_format: match &conversation.format {
            Format::Text | Format::Regex(_) => ResponseFormat::Text,
            Format::Object => ResponseFormat::JsonObject,
            Format::Schema(schema) => ResponseFormat::JsonSchema(schema.clone()),
        },
    });

    let mut prompt = Prompt { text: rendered.prompt, controls: rendered.special_ranges, turns: Vec::new() };
    match (conversation.ending, is_prefix) {
        (Ending::Closed, true) => prompt.push_control(END),
        // The last two control tokens open an answer.
        (Ending::Closed, false) => {
            let opening = prompt.controls.split_off(prompt.controls.len() - 2);
            prompt.text.truncate(opening[0].start);
        }
        _ => {}
    }
    let is = |at: usize, spelling: &str| prompt.text[prompt.controls[at].clone()] == *spelling;
    let turn = |start: usize| {
        let end = (start..prompt.controls.len()).find(|&at| is(at, END))?;
        Some(prompt.controls[start + 1].end..prompt.controls[end].start)
    };
    let turns = (0..prompt.controls.len()).filter(|&at| is(at, ASSISTANT)).map(turn).collect();
    Prompt { turns, ..prompt }
}

fn definition(tool: &Tool) -> ToolDefinition {
    ToolDefinition {
        name: tool.name.clone(),
        description: Some(tool.description.clone()),
        parameters: tool.parameters.clone(),
        strict: None,
        defer_loading: tool.deferred,
    }
}

fn messages(messages: &[Message], thinking: bool) -> Vec<InputMessage> {
    let user = |text: String| InputMessage::User { content: Content::plain(text), image_sources: vec![] };
    let result = |text: &str| InputMessage::Tool {
        content: Content::plain(text),
        image_sources: vec![],
        tool_call_id: None,
    };
    let mut converted = Vec::new();
    for round in messages.chunk_by(|_, next| !matches!(next, Message::Assistant(_))) {
        let (calls, replies) = match round {
            [Message::Assistant(turn), replies @ ..] => {
                converted.push(answer(turn, thinking));
                (&turn.calls[..], replies)
            }
            _ => (&[][..], round),
        };
        if !replies.is_empty() {
            converted.extend(results(calls, replies).into_iter().map(result));
        }
        for message in replies {
            let opens = converted.last().is_none_or(|last| matches!(last, InputMessage::System { .. }));
            converted.push(match message {
                Message::System(text) if opens => {
                    InputMessage::System { content: Content::plain(text), image_sources: vec![], tools: None }
                }
                // V4 has no token for a later system message. DeepSeek's own service writes it so.
                Message::System(text) => user(format!("<system-reminder>\n{text}\n</system-reminder>")),
                Message::User(text) => user(text.clone()),
                Message::Reminder(text) => InputMessage::LatestReminder { content: text.clone() },
                Message::Assistant(_) | Message::Result { .. } => continue,
            });
        }
    }
    converted
}

fn answer(turn: &Turn, thinking: bool) -> InputMessage {
    let call = |Call { name, arguments, .. }: &Call| ToolCall {
        id: String::new(),
        name: name.clone(),
        arguments: if arguments.trim().is_empty() { "{}" } else { arguments }.to_owned(),
    };
    InputMessage::Assistant {
        content: turn.text.clone(),
        reasoning_content: thinking.then(|| turn.reasoning.clone()),
        tool_calls: (!turn.calls.is_empty()).then(|| turn.calls.iter().map(call).collect()),
        prefix: false,
    }
}

/// The model pairs results with calls by their order, so one that is missing is left empty.
fn results<'a>(calls: &[Call], replies: &'a [Message]) -> Vec<&'a str> {
    let (mut places, mut unnamed) = (vec![None; calls.len()], Vec::new());
    for reply in replies {
        let Message::Result { call, content } = reply else { continue };
        match (0..calls.len()).find(|&at| call.is_some() && calls[at].id == *call && places[at].is_none()) {
            Some(at) => places[at] = Some(content.as_str()),
            None => unnamed.push(content.as_str()),
        }
    }
    let mut unnamed = unnamed.into_iter();
    let paired: Vec<_> =
        places.into_iter().map(|place| place.or_else(|| unnamed.next()).unwrap_or("")).collect();
    paired.into_iter().chain(unnamed).collect()
}
