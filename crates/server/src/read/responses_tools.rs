//! The tools of a Responses request: its `tools` list, as the items of its input add to it and change it.

use minke_chat::{Spelling, Tool};
use serde_json::{Value, json};

use super::{Fields, content, tools};
use crate::error::{Error, Result};
use crate::limits;
use crate::reply::{ResponsesOptions, apply_patch};

/// The name of the function that stands for a client-side tool search in the prompt.
pub(super) const TOOL_SEARCH: &str = "tool_search";

pub(super) struct ResponsesTools {
    spelling: Spelling,
    entries: Vec<Entry>,
    /// Bytes of namespace names and descriptions that have been copied into member tools. It is bounded, since each member
    /// gets a copy.
    copied_bytes: usize,
    /// Whether the client searches for tools when the model asks it to.
    has_search: bool,
}

struct Entry {
    /// The tool, under its name in the prompt.
    tool: Tool,
    is_custom: bool,
    /// The tool's namespace, and its name within that namespace.
    namespaced: Option<(String, String)>,
    /// False once the tool has been removed. It can then be restored by its name.
    is_active: bool,
}

/// What becomes of a definition whose name is taken.
#[derive(Clone, Copy)]
enum OnDuplicate {
    /// Both stay, for the check of the whole conversation to refuse.
    KeepBoth,
    KeepEarlier,
    Replace,
}

impl ResponsesTools {
    pub fn read(fields: &mut Fields, spelling: Spelling) -> Result<Self> {
        let mut tool_set = Self { spelling, entries: Vec::new(), copied_bytes: 0, has_search: false };
        for tool in &mut fields.objects("tools")? {
            tool_set.define(tool, OnDuplicate::KeepBoth)?;
        }
        Ok(tool_set)
    }

    /// Applies an `additional_tools` item, which may repeat tools that the request already has.
    pub fn add(&mut self, item: &mut Fields) -> Result<()> {
        for tool in &mut item.objects("tools")? {
            self.define(tool, OnDuplicate::KeepEarlier)?;
        }
        Ok(())
    }

    /// Applies a `tool_search_output` item, and returns the text of the search's result for the model.
    ///
    /// If there already are tools, the new ones are described only in that text, so that the prompt's cached prefix stays
    /// valid.
    pub fn add_found(&mut self, item: &mut Fields) -> Result<String> {
        let is_deferred =
            item.peek("execution") == "client" && self.entries.iter().any(|entry| entry.is_active);
        let mut found = Self { entries: Vec::new(), ..*self };
        for mut definition in item.objects("tools")? {
            // The client cannot take this item back, and the model can do without a tool of a kind that minke lacks.
            if found.define(&mut definition, OnDuplicate::KeepEarlier).is_err() {
                definition.discard();
            }
        }
        self.copied_bytes = found.copied_bytes;
        let mut text = String::new();
        for mut entry in found.entries {
            entry.tool.deferred = is_deferred;
            // A strict schema that cannot be enforced would get every later request refused.
            entry.tool.strict = false;
            content::append(&mut text, tools::describe(&entry.tool));
            self.insert(entry, OnDuplicate::KeepEarlier)?;
        }
        Ok(if text.is_empty() { "No tool was found.".to_owned() } else { text })
    }

    /// Applies the `tools` of a `configuration_update` item.
    pub fn update(&mut self, update: &mut Fields) -> Result<()> {
        if !update.peek("replace").is_null() {
            for entry in &mut self.entries {
                entry.is_active = false;
            }
        }
        for mut reference in update.objects("remove")? {
            self.set_active(&mut reference, false)?;
        }
        for mut entry in update.objects("replace")?.into_iter().chain(update.objects("add")?) {
            if entry.peek("reference").is_null() {
                self.define(&mut entry.object("definition")?, OnDuplicate::Replace)?;
            } else {
                self.set_active(&mut entry.object("reference")?, true)?;
            }
        }
        Ok(())
    }

    /// Returns the active tools, and records in `options` how the reply must name their calls.
    pub fn finish(self, options: &mut ResponsesOptions) -> Vec<Tool> {
        options.has_tool_search = self.has_search;
        let note = |Entry { tool, is_custom, namespaced, .. }| {
            options.custom.extend(is_custom.then(|| tool.name.clone()));
            options.namespaced.extend(namespaced.map(|namespaced| (tool.name.clone(), namespaced)));
            tool
        };
        self.entries.into_iter().filter(|entry| entry.is_active).map(note).collect()
    }

    /// Removes or restores a tool, or all those of a namespace.
    fn set_active(&mut self, reference: &mut Fields, is_active: bool) -> Result<()> {
        let (name, is_namespace) = match reference.require::<String>("type")?.as_str() {
            "namespace" => (reference.require("name")?, true),
            "function" | "custom" => (tools::named(reference, self.spelling)?, false),
            // No hosted tool is in the prompt.
            _ => {
                reference.discard();
                return Ok(());
            }
        };
        let is_target = |entry: &Entry| match is_namespace {
            true => entry.namespaced.as_ref().is_some_and(|(namespace, _)| *namespace == name),
            false => entry.tool.name == name,
        };
        if is_active && !self.entries.iter().any(is_target) {
            return Err(reference.bad("name", "is that of no earlier tool; send its `definition`"));
        }
        for entry in self.entries.iter_mut().filter(|entry| is_target(entry)) {
            entry.is_active = is_active;
        }
        Ok(())
    }

    /// Adds a tool, or a namespace of tools.
    fn define(&mut self, definition: &mut Fields, on_duplicate: OnDuplicate) -> Result<()> {
        if definition.peek("type") == TOOL_SEARCH && definition.peek("execution") == "client" {
            self.has_search = true;
            let mut function = json!({ "name": TOOL_SEARCH });
            for key in ["description", "parameters"] {
                function[key] = definition.take(key)?.unwrap_or_default();
            }
            definition.replace(function);
        }
        if definition.peek("type") != "namespace" {
            let Some((tool, is_custom)) = read_tool(definition)? else { return Ok(()) };
            return self.insert(Entry { tool, is_custom, namespaced: None, is_active: true }, on_duplicate);
        }
        let namespace: String = definition.require("name")?;
        let about: String = definition.take("description")?.unwrap_or_default();
        for mut member in definition.objects("tools")? {
            let Some((member_tool, is_custom)) = read_tool(&mut member)? else { continue };
            self.copied_bytes += namespace.len() + about.len();
            if self.copied_bytes > limits::BODY_BYTES {
                return Err(definition.bad("description", "is too long to repeat for each tool; shorten it"));
            }
            let name = self.spelling.qualified(Some(&namespace), &member_tool.name);
            let mut description = about.clone();
            content::append(&mut description, member_tool.description);
            let namespaced = Some((namespace.clone(), member_tool.name));
            let tool = Tool { name, description, ..member_tool };
            self.insert(Entry { tool, is_custom, namespaced, is_active: true }, on_duplicate)?;
        }
        Ok(())
    }

    fn insert(&mut self, new: Entry, on_duplicate: OnDuplicate) -> Result<()> {
        match (self.entries.iter_mut().find(|known| known.tool.name == new.tool.name), on_duplicate) {
            (Some(known), OnDuplicate::KeepEarlier) => known.is_active = true,
            (Some(known), OnDuplicate::Replace) => *known = new,
            _ => self.entries.push(new),
        }
        if self.entries.len() > limits::TOOLS {
            return Err(Error::field("tools", format!("has over {} tools; send fewer", limits::TOOLS)));
        }
        Ok(())
    }
}

/// Reads one tool, and whether it is a custom tool. `None` for a hosted tool.
fn read_tool(tool: &mut Fields) -> Result<Option<(Tool, bool)>> {
    match tool.take::<String>("type")?.as_deref() {
        Some("custom") => {
            let grammar = tool
                .take::<Value>("format")?
                .and_then(|format| Some(format["definition"].as_str()?.to_owned()));
            Ok(tools::function(None, tool, "parameters")?.map(|named| (as_function(named, grammar), true)))
        }
        kind => Ok(tools::function(kind, tool, "parameters")?.map(|function| (function, false))),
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
