//! The grammars of tool calls: the markup of a model's format, in which each call fits its tool's schema.

mod dsml;
mod json;
mod xml;

use std::rc::Rc;

use super::branch::{Branch, Types};
use super::compiler::{Compiler, Syntax};
use super::members::Members;
use super::rules::{Rule, Rules};
use super::schema::Properties;
use crate::calls::ParameterTypes;
use crate::{CallFormat, Tool};

/// Matches any bytes, as the complement of the empty language. The lexer sees at once that nothing is outside it. With
/// `(?s:.*)`, which matches only valid UTF-8, it would search all the states of a length bound for a string that is outside.
const ANY_BYTES: &str = r"(~/[^\s\S]/)";
/// Up to two line breaks, which models write after their reasoning and around their calls.
pub(super) const LINE_BREAKS: &str = r"/\n\n?/?";

/// One alternative for a tool's arguments.
struct Object<'a> {
    branch: Branch<'a>,
    properties: Properties<'a>,
}

/// The rule for one or more of the `calls`.
pub(super) fn block(calls: &[Rule], is_single: bool, format: CallFormat, rules: &mut Rules) -> Rule {
    match format {
        CallFormat::Dsml(spelling) => dsml::block(calls, is_single, spelling, rules),
        CallFormat::Qwen3Coder => xml::block(calls, is_single, rules),
        _ => json::block(calls, is_single, format, rules),
    }
}

/// The rule for a call of the tool whose schema `compiler` has. What the parser must know of that schema is added to `types`.
pub(super) fn call<'a>(
    tool: &'a Tool,
    format: CallFormat,
    types: &mut ParameterTypes,
    compiler: &mut Compiler<'a, '_>,
) -> Rule {
    let objects = objects(tool, compiler);
    match format {
        CallFormat::Dsml(spelling) => dsml::call(&tool.name, objects, spelling, compiler),
        CallFormat::Qwen3Coder => xml::call(&tool.name, objects, types, compiler),
        _ => json::call(&tool.name, &objects, format, compiler),
    }
}

fn objects<'a>(tool: &'a Tool, compiler: &mut Compiler<'a, '_>) -> Vec<Object<'a>> {
    let schema = &mut compiler.schema;
    let branches = schema.branches([&tool.parameters]);
    let mut object = |branch| Some(Object { properties: schema.properties(&branch)?, branch });
    let branches = branches.iter().filter_map(|branch| branch.clone().restricted_to(Types::OBJECT));
    let mut objects = Vec::from_iter(branches.filter_map(&mut object));
    if objects.is_empty() {
        objects.extend(object(Branch::ANY));
        schema.unenforced.insert("a part that no value satisfies");
    }
    for Object { branch, properties } in &mut objects {
        if branch.values.is_some() {
            schema.unenforced.insert("enum or const at its top");
        }
        // Unlisted parameters are allowed only if the schema has `additionalProperties`, or has no `properties`.
        let states = |keyword| branch.keyword(keyword).next().is_some();
        if states("properties") && !states("additionalProperties") {
            properties.additional = Rc::new([]);
        }
    }
    objects
}

fn members<'a>(object: &Object<'a>, syntax: &impl Syntax, compiler: &mut Compiler<'a, '_>) -> Members {
    compiler.members(&object.branch, &object.properties, syntax)
}

/// Removes the parameters whose names have a character that the markup cannot spell.
fn forbid_names(object: &mut Object, characters: &[char], compiler: &mut Compiler) {
    for listed in [&mut object.properties.required, &mut object.properties.optional] {
        if listed.extract_if(.., |(name, _)| name.contains(characters)).count() > 0 {
            compiler.schema.unenforced.insert("a parameter whose name has a quote or a line break");
        }
    }
}
