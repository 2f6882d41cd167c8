//! DeepSeek's own prompt formats, through the encoders of the `deepseek-recipe` crate.
//!
//! The V4 encoder lifts system messages to the front, sorts calls by id and takes the tools out for `tool_choice: none`.
//! Each would change the start of a prompt as a conversation goes on, and so defeat the prefix cache. It is therefore given
//! nothing to lift, sort or take out.

use deepseek_recipe_core::conversation::{self as recipe, ReasoningEffort, ResponseFormat};
use deepseek_recipe_core::messages::{InputMessage, ToolCall};
use deepseek_recipe_core::prompt::Prompt as Marked;
use deepseek_recipe_core::tools::{ToolChoice, ToolDefinition};
use deepseek_recipe_encoding::PromptEncoding;
use deepseek_recipe_encoding::dsv4::DeepseekV4Encoding;
use deepseek_recipe_encoding::dsv41::DeepseekV41Encoding;
use minke_image::Image;

use crate::conversation::results;
use crate::numbers::Placeholders;
use crate::prompt::IMAGE;
use crate::tokens::INLINE;
use crate::{
    Call, CallFormat, Content, Conversation, Ending, Format, Message, Part, Prompt, Reasoning, Spelling,
    Tool, Turn,
};

const ACTION: &str = "<｜action｜>";
const ASSISTANT: &str = "<｜Assistant｜>";
const SYSTEM: &str = "<｜System｜>";
const END: &str = "<｜end▁of▁sentence｜>";

/// Maps an effort for V4's April release. `deepseek-recipe` encodes the 0731 release, whose instruction for high effort is
/// the one that April has for maximum effort.
pub(crate) fn april_effort(reasoning: Reasoning) -> Reasoning {
    match reasoning.effort() {
        None => Reasoning::Off,
        Some(..100) => Reasoning::Low,
        Some(_) => Reasoning::High,
    }
}

/// Renders a V4 prompt. V4 describes its tools at the start, whichever message brings them.
pub(crate) fn v4(conversation: &Conversation, reasoning: Reasoning) -> Prompt {
    let offered = conversation.offered_tools();
    let tools = conversation
        .tools
        .iter()
        .map(|tool| definition(tool, tool.deferred && !offered.contains(tool.name.as_str())));
    let (messages, _) = messages(conversation, false);
    let (prompt, is_prefix) =
        encode(&DeepseekV4Encoding::new(), conversation, messages, tools.collect(), reasoning);
    end(prompt, conversation, is_prefix)
}

/// Renders a V4.1 prompt. V4.1 explains DSML where the first tools appear. `deepseek-recipe` does so only at the start, so
/// that section is moved afterwards.
pub(crate) fn v41(conversation: &Conversation) -> Prompt {
    let (mut messages, images) = messages(conversation, true);
    let effort = conversation.reasoning.effort();
    let mut tools = Vec::from_iter(conversation.tools.iter().map(|tool| definition(tool, tool.deferred)));
    let systems = messages.iter_mut().filter_map(|message| match message {
        InputMessage::System { tools, .. } => Some(tools),
        _ => None,
    });
    // If no tool is described at the start, the encoder gets those of the first system message that brings some.
    let mut first_offer = None;
    if tools.iter().all(|tool| tool.defer_loading) {
        for (index, system_tools) in systems.enumerate() {
            if let Some(offered) = system_tools.take() {
                tools = offered;
                first_offer = Some(index);
                break;
            }
        }
    }
    let opens_with_system = matches!(messages.first(), Some(InputMessage::System { .. }));
    let reasoning = effort.map_or(Reasoning::Off, |_| Reasoning::Max);
    let (mut prompt, is_prefix) =
        encode(&DeepseekV41Encoding::new(), conversation, messages, tools, reasoning);

    if let Some(place) =
        first_offer.map(|place| place + usize::from(!opens_with_system)).filter(|&place| place > 0)
    {
        move_tools(&mut prompt, place);
        // Removes the empty system message that the encoder added to hold the tools.
        if !opens_with_system && prompt.controls[1].end == prompt.controls[2].start {
            prompt.splice(prompt.controls[1].clone(), Prompt::default());
        }
    }
    if let Some(effort) = effort {
        let at = prompt.text.find("100").expect("the prompt starts with the effort");
        prompt.splice(at..at + 3, Prompt { text: effort.to_string(), ..Prompt::default() });
    }
    Prompt { call_format: CallFormat::Dsml(Spelling::V41), images, ..end(prompt, conversation, is_prefix) }
}

/// Moves the tools section of the first system message to the end of system message number `place`, counted from 0.
fn move_tools(prompt: &mut Prompt, place: usize) {
    let is =
        |prompt: &Prompt, at: usize, any: &[&str]| any.contains(&&prompt.text[prompt.controls[at].clone()]);
    let next = (2..).find(|&at| !is(prompt, at, &INLINE)).expect("a message follows");
    // Only JSON follows these headings, and that has no line breaks.
    let first = &prompt.text[..prompt.controls[next].start];
    let start = first.rfind("\n\n## Tools").expect("the tools are explained");
    let end = first[start..].find("\n\n## Response Format").map_or(first.len(), |at| start + at);
    let explained = prompt.splice(start..end, Prompt::default());

    let offer = (1..).filter(|&at| is(prompt, at, &[SYSTEM])).nth(place).expect("a message offers them");
    let end = prompt.controls.get(offer + 1).map_or(prompt.text.len(), |next| next.start);
    prompt.splice(end..end, explained);
}

/// Runs an encoder. Returns the prompt, and whether it ends within its last answer.
fn encode(
    encoding: &impl PromptEncoding,
    conversation: &Conversation,
    mut messages: Vec<InputMessage>,
    tools: Vec<ToolDefinition>,
    reasoning: Reasoning,
) -> (Prompt, bool) {
    let mut is_prefix = false;
    if let Some(InputMessage::Assistant { prefix, content, tool_calls, .. }) = messages.last_mut() {
        // The encoder keeps the reasoning of a message marked as `prefix`, as a last answer needs. If that message had no
        // text, it would leave the reasoning block open.
        is_prefix = match conversation.ending {
            Ending::Open => false,
            Ending::Continued => tool_calls.is_none(),
            Ending::Closed => !content.is_empty(),
        };
        *prefix = is_prefix;
    }
    // The encoder parses arguments and prints them again, which would round long numbers.
    let mut placeholders = Placeholders::new();
    for message in &mut messages {
        if let InputMessage::Assistant { tool_calls: Some(calls), .. } = message {
            for call in calls {
                call.arguments = placeholders.hide(&call.arguments);
            }
        }
    }
    let rendered = encoding.render_conversation(&recipe::Conversation {
        messages,
        thinking_mode: reasoning != Reasoning::Off,
        tools,
        tool_choice: ToolChoice::Auto,
        reasoning_effort: Some(match reasoning.effort() {
            None | Some(..=50) => ReasoningEffort::Low,
            Some(51..100) => ReasoningEffort::High,
            Some(_) => ReasoningEffort::Max,
        }),
        response_format: match &conversation.format {
            Format::Text | Format::Regex(_) => ResponseFormat::Text,
            Format::Object => ResponseFormat::JsonObject,
            Format::Schema { schema, .. } => ResponseFormat::JsonSchema(schema.clone()),
        },
    });
    let mut prompt = Prompt::default();
    let mut done = 0;
    for control in rendered.special_ranges {
        placeholders.restore(&rendered.prompt[done..control.start], &mut prompt.text);
        done = control.end;
        prompt.push_control(&rendered.prompt[control]);
    }
    placeholders.restore(&rendered.prompt[done..], &mut prompt.text);
    (prompt, is_prefix)
}

/// Applies the conversation's [`Ending`] and `action` tasks, and finds the byte range of each earlier answer.
fn end(mut prompt: Prompt, conversation: &Conversation, is_prefix: bool) -> Prompt {
    match (conversation.ending, is_prefix) {
        (Ending::Closed, true) => prompt.push_control(END),
        // The last two control tokens open an answer.
        (Ending::Closed, false) => {
            let opening = prompt.controls.split_off(prompt.controls.len() - 2);
            prompt.text.truncate(opening[0].start);
        }
        _ => {}
    }
    for &answer in &conversation.actions {
        let openings = prompt.controls.windows(2).filter(|pair| prompt.text[pair[0].clone()] == *ASSISTANT);
        let Some(at) = openings.map(|pair| pair[1].end).nth(answer) else { continue };
        let mut action = Prompt::default();
        action.push_control(ACTION);
        prompt.splice(at..at, action);
    }
    let is = |at: usize, spelling: &str| prompt.text[prompt.controls[at].clone()] == *spelling;
    let turn = |start: usize| {
        let end = (start..prompt.controls.len()).find(|&at| is(at, END))?;
        Some(prompt.controls[start + 1].end..prompt.controls[end].start)
    };
    let turns = (0..prompt.controls.len()).filter(|&at| is(at, ASSISTANT)).map(turn).collect();
    Prompt { turns, ..prompt }
}

fn definition(tool: &Tool, defer_loading: bool) -> ToolDefinition {
    ToolDefinition {
        name: tool.name.clone(),
        description: Some(tool.description.clone()),
        parameters: tool.parameters.clone(),
        strict: None,
        defer_loading,
    }
}

fn system(text: &str, tools: Option<Vec<ToolDefinition>>) -> InputMessage {
    InputMessage::System { content: Marked::plain(text), image_sources: vec![], tools }
}

/// Content as the encoder takes it, with a control token for each image. The images are appended to `images`.
fn marked(content: &Content, images: &mut Vec<Image>) -> Marked {
    let mut marked = Marked::new();
    for (index, part) in content.parts().iter().enumerate() {
        marked.push_plain(if index > 0 { "\n\n" } else { "" });
        match part {
            Part::Text(text) => marked.push_plain(text),
            Part::Image(image) => {
                marked.push_special(IMAGE[0]);
                images.push(image.clone());
            }
        }
    }
    marked
}

fn messages(
    Conversation { messages, reasoning, .. }: &Conversation,
    is_v41: bool,
) -> (Vec<InputMessage>, Vec<Image>) {
    let thinking = *reasoning != Reasoning::Off;
    let mut images = Vec::new();
    let user = |content| InputMessage::User { content, image_sources: vec![] };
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
            converted.extend(results(calls, replies).into_iter().map(|result| InputMessage::Tool {
                content: result.map_or(Marked::new(), |content| marked(content, &mut images)),
                image_sources: vec![],
                tool_call_id: None,
            }));
        }
        for message in replies {
            let opens = converted.last().is_none_or(|last| matches!(last, InputMessage::System { .. }));
            converted.push(match message {
                Message::SystemWithTools(text, tools) if is_v41 && !tools.is_empty() => {
                    system(text, Some(tools.iter().map(|tool| definition(tool, false)).collect()))
                }
                Message::System(text) | Message::SystemWithTools(text, _) if opens || is_v41 => {
                    system(text, None)
                }
                // V4 has no token for a later system message. DeepSeek's own service writes it so.
                Message::System(text) | Message::SystemWithTools(text, _) => {
                    user(Marked::plain(format!("<system-reminder>\n{text}\n</system-reminder>")))
                }
                Message::User(content) => user(marked(content, &mut images)),
                Message::Reminder(text) => InputMessage::LatestReminder { content: text.clone() },
                Message::Assistant(_) | Message::Result { .. } => continue,
            });
        }
    }
    (converted, images)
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
