//! The adapter to `deepseek-recipe`.

use deepseek_recipe_core::conversation::{Conversation, ReasoningEffort};
use deepseek_recipe_core::messages::InputMessage;
use deepseek_recipe_core::prompt::Prompt as Content;
use deepseek_recipe_encoding::PromptEncoding;
use deepseek_recipe_encoding::dsv4::DeepseekV4Encoding;

use crate::{Message, Prompt, Reasoning, Role};

/// The crate speaks for 0731, whose words for high effort were April's for the most.
pub(crate) fn in_april(reasoning: Reasoning) -> Reasoning {
    match reasoning {
        Reasoning::High => Reasoning::Low,
        Reasoning::Max => Reasoning::High,
        other => other,
    }
}

pub(crate) fn render(messages: &[Message], reasoning: Reasoning) -> Prompt {
    let convert = |Message { role, content }: &Message| match role {
        Role::System => {
            InputMessage::System { content: Content::plain(content), image_sources: vec![], tools: None }
        }
        Role::User => InputMessage::User { content: Content::plain(content), image_sources: vec![] },
        Role::Assistant => InputMessage::Assistant {
            content: content.clone(),
            reasoning_content: None,
            tool_calls: None,
            prefix: false,
        },
    };
    let conversation = Conversation {
        messages: messages.iter().map(convert).collect(),
        thinking_mode: reasoning != Reasoning::Off,
        reasoning_effort: Some(match reasoning {
            Reasoning::Off | Reasoning::Low => ReasoningEffort::Low,
            Reasoning::High => ReasoningEffort::High,
            Reasoning::Max => ReasoningEffort::Max,
        }),
        ..Conversation::default()
    };
    let rendered = DeepseekV4Encoding::new().render_conversation(&conversation);
    Prompt { text: rendered.prompt, controls: rendered.special_ranges }
}
