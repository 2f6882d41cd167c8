//! What a conversation's tools must satisfy, whichever front end it comes from.

use std::collections::HashSet;

use minke_chat::Conversation;

use crate::{Cause, Result};

pub(super) fn check(conversation: &Conversation) -> Result<()> {
    let invalid = |field, complaint: String| Err(Cause::InvalidField { field, complaint }.into());
    let mut names = HashSet::new();
    for tool in &conversation.tools {
        let name = &tool.name;
        // The name is written between quotes in the prompt, and on one line.
        if name.is_empty() || name.contains(|c: char| c == '"' || c.is_control()) {
            return invalid(
                "tools",
                format!("has a tool named {name:?}; use a name without quotes or line breaks"),
            );
        }
        if !tool.parameters.is_object() {
            return invalid(
                "tools",
                format!("has parameters for {name:?} that are no object; give a JSON schema"),
            );
        }
        if !names.insert(name) {
            return invalid("tools", format!("has two tools named {name:?}; rename one"));
        }
    }
    if conversation.calling.only.iter().flatten().any(|name| !names.contains(name)) {
        return invalid(
            "tool_choice",
            "names a tool that is not among the functions in `tools`; add it there".into(),
        );
    }
    if conversation.calling.required && conversation.callable().next().is_none() {
        return invalid(
            "tool_choice",
            "requires a call, but there is no function to call; add one to `tools`".into(),
        );
    }
    Ok(())
}
