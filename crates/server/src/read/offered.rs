//! The tools of a Responses request: its own list, as the items of its input add to it and change it.

use minke_chat::{Spelling, Tool};
use serde_json::{Value, json};

use super::{Fields, content, tools};
use crate::error::{Error, Result};
use crate::limits;
use crate::reply::{Offer, apply_patch};

/// The function as which the model knows a search for tools that the client runs.
pub(super) const TOOL_SEARCH: &str = "tool_search";

pub(super) struct Offered {
    spelling: Spelling,
    entries: Vec<Entry>,
    /// Of namespaces' names and descriptions, of which each member has a copy.
    copied_bytes: usize,
    /// Whether the client searches for tools when the model asks it to.
    has_search: bool,
}

struct Entry {
    /// Under the name that the model knows.
    tool: Tool,
    is_custom: bool,
    /// Its namespace, and its name within that.
    place: Option<(String, String)>,
    /// One that has been removed can be restored by its name.
    is_active: bool,
}

/// What becomes of a definition whose name is taken.
#[derive(Clone, Copy)]
enum Twice {
    /// Both stay, for the check of the whole conversation to refuse.
    Both,
    Earlier,
    Later,
}

impl Offered {
    pub fn read(fields: &mut Fields, spelling: Spelling) -> Result<Self> {
        let mut offered = Self { spelling, entries: Vec::new(), copied_bytes: 0, has_search: false };
        fields.objects("tools")?.iter_mut().try_for_each(|tool| offered.define(tool, Twice::Both))?;
        Ok(offered)
    }

    /// An `additional_tools` item, which may offer again what the request has.
    pub fn add(&mut self, item: &mut Fields) -> Result<()> {
        item.objects("tools")?.iter_mut().try_for_each(|tool| self.define(tool, Twice::Earlier))
    }

    /// A `tool_search_output` item. Returns what the model reads of it.
    ///
    /// Beside other tools, new ones are described there, so that the start of the prompt stays as it is.
    pub fn add_found(&mut self, item: &mut Fields) -> Result<String> {
        let is_deferred =
            item.peek("execution") == "client" && self.entries.iter().any(|entry| entry.is_active);
        let mut found = Self { entries: Vec::new(), ..*self };
        for mut definition in item.objects("tools")? {
            // The client cannot take it back, and the model can do without a tool of a kind that minke lacks.
            if found.define(&mut definition, Twice::Earlier).is_err() {
                definition.discard();
            }
        }
        self.copied_bytes = found.copied_bytes;
        let mut text = String::new();
        for mut entry in found.entries {
            entry.tool.deferred = is_deferred;
            // Its schema must not get every later request refused.
            entry.tool.strict = false;
            content::append(&mut text, tools::describe(&entry.tool));
            self.insert(entry, Twice::Earlier)?;
        }
        Ok(if text.is_empty() { "No tool was found.".to_owned() } else { text })
    }

    /// The `tools` of a `configuration_update` item.
    pub fn update(&mut self, update: &mut Fields) -> Result<()> {
        if !update.peek("replace").is_null() {
            self.entries.iter_mut().for_each(|entry| entry.is_active = false);
        }
        for mut reference in update.objects("remove")? {
            self.switch(&mut reference, false)?;
        }
        for mut entry in update.objects("replace")?.into_iter().chain(update.objects("add")?) {
            if entry.peek("reference").is_null() {
                self.define(&mut entry.object("definition")?, Twice::Later)?;
            } else {
                self.switch(&mut entry.object("reference")?, true)?;
            }
        }
        Ok(())
    }

    /// The tools that are left. `offer` learns how a reply spells their calls.
    pub fn finish(self, offer: &mut Offer) -> Vec<Tool> {
        offer.has_tool_search = self.has_search;
        let note = |Entry { tool, is_custom, place, .. }| {
            offer.custom.extend(is_custom.then(|| tool.name.clone()));
            offer.namespaced.extend(place.map(|place| (tool.name.clone(), place)));
            tool
        };
        self.entries.into_iter().filter(|entry| entry.is_active).map(note).collect()
    }

    /// Removes or restores a tool, or all those of a namespace.
    fn switch(&mut self, reference: &mut Fields, is_active: bool) -> Result<()> {
        let (name, is_namespace) = match reference.need::<String>("type")?.as_str() {
            "namespace" => (reference.need("name")?, true),
            "function" | "custom" => (tools::named(reference, self.spelling)?, false),
            // No hosted tool is in the prompt.
            _ => {
                reference.discard();
                return Ok(());
            }
        };
        let is_meant = |entry: &Entry| match is_namespace {
            true => entry.place.as_ref().is_some_and(|(namespace, _)| *namespace == name),
            false => entry.tool.name == name,
        };
        if is_active && !self.entries.iter().any(is_meant) {
            return Err(reference.bad("name", "is that of no earlier tool; send its `definition`"));
        }
        self.entries.iter_mut().filter(|entry| is_meant(entry)).for_each(|entry| entry.is_active = is_active);
        Ok(())
    }

    /// A tool, or a namespace of them.
    fn define(&mut self, definition: &mut Fields, twice: Twice) -> Result<()> {
        if definition.peek("type") == TOOL_SEARCH && definition.peek("execution") == "client" {
            self.has_search = true;
            let mut function = json!({ "name": TOOL_SEARCH });
            for key in ["description", "parameters"] {
                function[key] = definition.take(key)?.unwrap_or_default();
            }
            definition.replace(function);
        }
        if definition.peek("type") != "namespace" {
            let Some((tool, is_custom)) = single(definition)? else { return Ok(()) };
            return self.insert(Entry { tool, is_custom, place: None, is_active: true }, twice);
        }
        let namespace: String = definition.need("name")?;
        let about: String = definition.take("description")?.unwrap_or_default();
        for mut member in definition.objects("tools")? {
            let Some((own, is_custom)) = single(&mut member)? else { continue };
            self.copied_bytes += namespace.len() + about.len();
            if self.copied_bytes > limits::BODY_BYTES {
                return Err(definition.bad("description", "is too long to repeat for each tool; shorten it"));
            }
            let (name, mut description) =
                (self.spelling.qualified(Some(&namespace), &own.name), about.clone());
            content::append(&mut description, own.description);
            let place = Some((namespace.clone(), own.name));
            let tool = Tool { name, description, ..own };
            self.insert(Entry { tool, is_custom, place, is_active: true }, twice)?;
        }
        Ok(())
    }

    fn insert(&mut self, new: Entry, twice: Twice) -> Result<()> {
        match (self.entries.iter_mut().find(|known| known.tool.name == new.tool.name), twice) {
            (Some(known), Twice::Earlier) => known.is_active = true,
            (Some(known), Twice::Later) => *known = new,
            _ => self.entries.push(new),
        }
        if self.entries.len() > limits::TOOLS {
            return Err(Error::field("tools", format!("has over {} tools; send fewer", limits::TOOLS)));
        }
        Ok(())
    }
}

/// A tool that is not hosted, and whether it is a custom one.
fn single(tool: &mut Fields) -> Result<Option<(Tool, bool)>> {
    match tool.take::<String>("type")?.as_deref() {
        Some("custom") => {
            let grammar = tool
                .take::<Value>("format")?
                .and_then(|format| Some(format["definition"].as_str()?.to_owned()));
            Ok(tools::function(None, tool, "parameters")?.map(|named| (as_function(named, grammar), true)))
        }
        kind => Ok(tools::function(kind, tool, "parameters")?.map(|own| (own, false))),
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
