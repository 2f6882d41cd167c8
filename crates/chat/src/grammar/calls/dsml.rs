//! The grammar of DSML, DeepSeek's markup for tool calls.

use super::{ANY_BYTES, LINE_BREAKS, Object, forbid_names, members};
use crate::calls::dsml::{CLOSER, OPENER, Spelling};
use crate::grammar::branch::{Branch, Types};
use crate::grammar::compiler::{Compiler, Syntax};
use crate::grammar::rules::{Rule, Rules, any_of, literal};
use crate::grammar::scalars::formats;
use crate::grammar::schema::Branches;

/// The rule for a block of one or more calls.
pub(super) fn block(calls: &[Rule], is_single: bool, spelling: Spelling, rules: &mut Rules) -> Rule {
    let start = literal(format!("{OPENER}{}>\n", spelling.calls));
    let end = literal(format!("{CLOSER}{}>", spelling.calls));
    let repeat = if is_single { "" } else { "+" };
    rules.plain(format!("{LINE_BREAKS} {start} {}{repeat} {end}", any_of(calls)))
}

/// The rule for a call whose arguments are one of `objects`.
pub(super) fn call<'a>(
    name: &str,
    objects: Vec<Object<'a>>,
    spelling: Spelling,
    compiler: &mut Compiler<'a, '_>,
) -> Rule {
    let mut options = Vec::new();
    for mut object in objects {
        forbid_names(&mut object, &['"', '\n'], compiler);
        let members = members(&object, &spelling, compiler);
        // Some templates write a blank line in a call without arguments.
        options.extend((members.required.is_empty() && members.min_extra == 0).then(|| literal("\n")));
        options.push(members.in_any_order("", compiler.rules));
    }
    let start = compiler.rules.terminal(literal(format!("{OPENER}{} name=\"{name}\">\n", spelling.invoke)));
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
