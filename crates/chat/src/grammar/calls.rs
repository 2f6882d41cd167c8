//! The grammar of tool calls: a block of DSML in which each call fits its tool's schema.

use std::rc::Rc;

use super::branch::{Branch, Types};
use super::compiler::{Compiler, Syntax};
use super::rules::{Rule, Rules, any_of, literal};
use super::scalars::formats;
use super::schema::Branches;
use crate::Tool;
use crate::dsml::{CLOSER, OPENER, Spelling};

/// Matches any bytes, as the complement of the empty language. The lexer sees at once that nothing is outside it. With
/// `(?s:.*)`, which matches only valid UTF-8, it would search all the states of a length bound for a string that is outside.
const ANY_BYTES: &str = r"(~/[^\s\S]/)";

/// The rule for a block of one or more calls.
pub(super) fn block(calls: &[Rule], is_single: bool, spelling: Spelling, rules: &mut Rules) -> Rule {
    let start = literal(format!("{OPENER}{}>\n", spelling.calls));
    let end = literal(format!("{CLOSER}{}>", spelling.calls));
    let repeat = if is_single { "" } else { "+" };
    rules.plain(format!(r"/\n\n?/? {start} {}{repeat} {end}", any_of(calls)))
}

/// The rule for a call of the tool whose schema `compiler` has.
pub(super) fn call<'a>(tool: &'a Tool, spelling: Spelling, compiler: &mut Compiler<'a, '_>) -> Rule {
    let branches = compiler.schema.branches([&tool.parameters]);
    let objects = branches.iter().filter_map(|branch| branch.clone().restricted_to(Types::OBJECT));
    let mut objects =
        Vec::from_iter(objects.filter_map(|branch| Some((compiler.schema.properties(&branch)?, branch))));
    if objects.is_empty() {
        compiler.schema.unenforced.insert("a part that no value satisfies");
        objects.extend(compiler.schema.properties(&Branch::ANY).map(|properties| (properties, Branch::ANY)));
    }

    let mut options = Vec::new();
    for (mut properties, branch) in objects {
        for listed in [&mut properties.required, &mut properties.optional] {
            if listed.extract_if(.., |(name, _)| name.contains(['"', '\n'])).count() > 0 {
                compiler.schema.unenforced.insert("a parameter whose name has a quote or a line break");
            }
        }
        if branch.values.is_some() {
            compiler.schema.unenforced.insert("enum or const at its top");
        }
        // Unlisted parameters are allowed only if the schema has `additionalProperties`, or has no `properties`.
        let states = |keyword| branch.keyword(keyword).next().is_some();
        if states("properties") && !states("additionalProperties") {
            properties.additional = Rc::new([]);
        }
        let members = compiler.members(&branch, &properties, &spelling);
        // Some templates write a blank line in a call without arguments.
        options.extend((members.required.is_empty() && members.min_extra == 0).then(|| literal("\n")));
        options.push(members.in_any_order("", compiler.rules));
    }
    let start =
        compiler.rules.terminal(literal(format!("{OPENER}{} name=\"{}\">\n", spelling.invoke, tool.name)));
    let end = literal(format!("{CLOSER}{}>\n", spelling.invoke));
    compiler.rules.plain(format!("{start} {} {end}", any_of(options)))
}

impl Syntax for Spelling {
    fn any_name(&self) -> String {
        r#"/[^"\n]{1,256}/"#.to_owned()
    }

    fn spell(&self, name: &str) -> String {
        name.to_owned()
    }

    fn key(&self, name: &str) -> String {
        format!(r#"{} {name} "\"""#, literal(format!("{OPENER}{} name=\"", self.parameter)))
    }

    /// A string is written as it is, and any other value as JSON.
    fn value<'a>(&self, values: &Branches<'a>, compiler: &mut Compiler<'a, '_>) -> Rule {
        let end = literal(self.value_end);
        // A `format` can be enforced only on a JSON string, and not on a bare one.
        let is_strict = compiler.schema.is_strict;
        let may_be_bare =
            |branch: &&Branch| !is_strict || branch.values.is_some() || formats(branch).count() == 0;
        let bare = Vec::from_iter(values.iter().filter(may_be_bare).cloned());
        let mut forms = Vec::new();
        if let Some(text) = compiler.bare_strings(&bare) {
            let value = compiler.rules.terminal(format!("({text} & ~({ANY_BYTES} {end} {ANY_BYTES})) {end}"));
            forms.push(format!("{} {value}", literal(" string=\"true\">")));
        }
        if bare.len() < values.len() || values.iter().any(|branch| branch.types != Types::STRING) {
            forms.push(format!("{} {} {end}", literal(" string=\"false\">"), compiler.value(values)));
        }
        compiler.rules.plain(format!("{} \"\\n\"", any_of(forms)))
    }
}
