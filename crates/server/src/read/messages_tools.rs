//! The tools of a Messages request, which its conversation can find, add and remove as it goes on.
//!
//! Claude Code loads most of its tools only when the model asks for them. Each is described in the message that loads it, so
//! that the prompt's cached prefix stays valid.

use std::collections::{HashMap, HashSet};

use minke_chat::{Conversation, Tool};

use super::{Fields, content, tools};
use crate::error::Result;

#[derive(Default)]
pub(super) struct MessagesTools {
    tools: Vec<Tool>,
    /// Each tool's index in `tools`, by its name.
    indices: HashMap<String, usize>,
    described: HashSet<String>,
    removed: HashSet<String>,
}

impl MessagesTools {
    pub fn read(fields: &mut Fields) -> Result<Self> {
        let mut tool_set = Self::default();
        let entries = fields.objects("tools")?;
        // minke runs no hosted tool search, so tools that only it could find must be described from the start.
        let is_hosted = entries
            .iter()
            .any(|entry| entry.peek("type").as_str().is_some_and(|kind| kind.starts_with("tool_search")));
        for mut entry in entries {
            let deferred = entry.take("defer_loading")? == Some(true) && !is_hosted;
            tool_set.tools.extend(tool(&mut entry)?.map(|tool| Tool { deferred, ..tool }));
        }
        tool_set.indices = tool_set.tools.iter().map(|tool| tool.name.clone()).zip(0..).collect();
        Ok(tool_set)
    }

    /// The text of a content block. A block that refers to, adds or removes a tool also updates the set of tools.
    pub fn text(&mut self, kind: &str, block: &mut Fields) -> Result<String> {
        match kind {
            "tool_reference" => Ok(self.describe(&block.require::<String>("tool_name")?)),
            "tool_addition" => {
                let mut added = block.object("tool")?;
                let name = if added.peek("definition").is_null() {
                    Some(added.require("name")?)
                } else {
                    self.define(&mut added)?
                };
                Ok(name.map_or(String::new(), |name| self.describe(&name)))
            }
            "tool_removal" => {
                let name: String = block.object("tool")?.require("name")?;
                self.removed.insert(name.clone());
                Ok(format!("The tool {name} is no longer available."))
            }
            "mid_conv_system" => {
                content::text_by(block, "content", &mut |kind, block| self.text(kind, block))
            }
            _ => content::part_text(kind, block),
        }
    }

    /// Call this when a compaction drops the messages so far, and the descriptions in them.
    pub fn forget_descriptions(&mut self) {
        self.described.clear();
    }

    pub fn put_into(self, conversation: &mut Conversation) {
        if !self.removed.is_empty() {
            let all = || self.tools.iter().map(|tool| tool.name.clone()).collect();
            conversation.calling.only.get_or_insert_with(all).retain(|name| !self.removed.contains(name));
        }
        conversation.tools = self.tools;
    }

    /// Adds a tool that a message defines, and returns its name. A tool described at the prompt's start keeps its
    /// definition.
    fn define(&mut self, added: &mut Fields) -> Result<Option<String>> {
        let Some(tool) = tool(&mut added.object("definition")?)? else { return Ok(None) };
        let name = tool.name.clone();
        let tool = Tool { deferred: true, ..tool };
        let index = *self.indices.entry(name.clone()).or_insert(self.tools.len());
        match self.tools.get_mut(index) {
            Some(earlier) if earlier.deferred => *earlier = tool,
            Some(_) => {}
            None => self.tools.push(tool),
        }
        self.described.remove(&name);
        Ok(Some(name))
    }

    fn describe(&mut self, name: &str) -> String {
        self.removed.remove(name);
        match self.indices.get(name).map(|&index| &self.tools[index]) {
            Some(tool) if tool.deferred && self.described.insert(name.to_owned()) => tools::describe(tool),
            Some(_) => format!("The tool {name} is available."),
            None => format!("The tool {name} is not available."),
        }
    }
}

fn tool(entry: &mut Fields) -> Result<Option<Tool>> {
    let kind: Option<String> = entry.take("type")?;
    tools::function(kind.as_deref(), entry, "input_schema")
}
