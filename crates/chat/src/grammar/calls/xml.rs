//! The grammar of Qwen3-Coder's calls, in which a string is written as it is, and any other value as JSON.

use serde_json::Value;

use super::{ANY_BYTES, LINE_BREAKS, Object, forbid_names, members};
use crate::calls::{
    END_FUNCTION, END_PARAMETER, END_TOOL_CALL, FUNCTION, PARAMETER, ParameterTypes, TOOL_CALL,
};
use crate::grammar::branch::{Branch, Types};
use crate::grammar::compiler::{Compiler, Syntax};
use crate::grammar::rules::{Rule, Rules, any_of, literal};
use crate::grammar::schema::Branches;

/// The values that are one word, as JSON and as Python spell them.
const WORDS: [(Value, [&str; 2]); 3] = [
    (Value::Null, ["null", "None"]),
    (Value::Bool(true), ["true", "True"]),
    (Value::Bool(false), ["false", "False"]),
];

/// The rule for one or more of the `calls`, with their markers.
pub(super) fn block(calls: &[Rule], is_single: bool, rules: &mut Rules) -> Rule {
    let start = rules.terminal(format!(r#"({} "\n"?)? {}"#, literal(TOOL_CALL), literal(FUNCTION)));
    let end = format!(r#"{} "\n"? {} {LINE_BREAKS}"#, literal(END_FUNCTION), literal(END_TOOL_CALL));
    let end = rules.terminal(end);
    let repeat = if is_single { "" } else { "+" };
    rules.plain(format!("{LINE_BREAKS} ({start} {} {end}){repeat}", any_of(calls)))
}

/// The rule for a call's name and parameters, which are one of `objects`.
pub(super) fn call<'a>(
    name: &str,
    objects: Vec<Object<'a>>,
    types: &mut ParameterTypes,
    compiler: &mut Compiler<'a, '_>,
) -> Rule {
    let mut options = Vec::new();
    for mut object in objects {
        forbid_names(&mut object, &['\n'], compiler);
        let properties = &object.properties;
        let listed = properties.required.iter().chain(&properties.optional);
        let unlisted = properties.patterns.iter().map(|(_, values)| values).chain([&properties.additional]);
        let listed = listed.map(|(name, values)| (Some(*name), values));
        for (parameter, values) in listed.chain(unlisted.map(|values| (None, values))) {
            for branch in values.iter() {
                types.allow(name, parameter, branch.types);
            }
        }
        options.push(members(&object, &Xml, compiler).in_any_order("", compiler.rules));
    }
    let start = compiler.rules.terminal(literal(format!("{name}>\n")));
    compiler.rules.plain(format!("{start} {}", any_of(options)))
}

struct Xml;

impl Syntax for Xml {
    fn any_name(&self) -> String {
        r"/[^>\n]{1,256}/".to_owned()
    }

    fn spell(&self, name: &str) -> String {
        name.to_owned()
    }

    fn key(&self, name: &str) -> String {
        format!(r#"{} {name} ">\n""#, literal(PARAMETER))
    }

    fn value<'a>(&self, values: &Branches<'a>, compiler: &mut Compiler<'a, '_>) -> Rule {
        let end = literal(format!("\n{END_PARAMETER}\n"));
        let mut forms = Vec::new();
        for (word, spellings) in &WORDS {
            let admits = |branch: &Branch| {
                branch.types.overlaps(Types::of(word))
                    && branch.values.as_ref().is_none_or(|values| values.contains(&word))
            };
            if values.iter().any(admits) {
                let word = compiler.rules.terminal(format!("{} {end}", any_of(spellings.map(literal))));
                forms.push(word.to_string());
            }
        }
        let json_types = Types::INTEGER.or(Types::FRACTION).or(Types::ARRAY).or(Types::OBJECT);
        let json: Branches =
            values.iter().filter_map(|branch| branch.clone().restricted_to(json_types)).collect();
        if !json.is_empty() {
            forms.push(format!("{} {end}", compiler.value(&json)));
        }
        if let Some(text) = compiler.bare_strings(values) {
            let lookalikes = lookalikes(values, &json, compiler);
            let tag = literal(END_PARAMETER);
            let text = format!("{text} & ~({ANY_BYTES} {tag} {ANY_BYTES}){lookalikes}");
            // The model may leave out the line break before the end tag.
            let joined = format!(r#"({text} & ~({ANY_BYTES} "\n")) {tag} "\n""#);
            forms.push(compiler.rules.terminal(format!("({text}) {end} | {joined}")).to_string());
        }
        compiler.rules.plain(any_of(forms))
    }
}

/// For a value that may be a string or have another type: the conditions that keep its strings from being read as the other
/// type, each after `&`. The lexer reads whatever may be a string as one, so without them the schema of a number, an array or an
/// object would not be enforced. Only a strict schema pays the price, which is that its strings cannot start as those do.
fn lookalikes(values: &Branches, json: &Branches, compiler: &mut Compiler) -> String {
    let has = |types| values.iter().any(|branch| branch.types.overlaps(types));
    let words = WORDS.iter().filter(|(word, _)| has(Types::of(word))).flat_map(|(_, spellings)| spellings);
    let mut excluded = Vec::from_iter(words.copied().map(literal));
    if json.iter().any(|branch| branch.values.is_some() || !branch.parts.is_empty()) {
        if compiler.schema.is_strict {
            let starts = [
                (Types::INTEGER.or(Types::FRACTION), "/[-0-9]/"),
                (Types::ARRAY, r#""[""#),
                (Types::OBJECT, r#""{""#),
            ];
            let starts = starts.iter().filter(|(types, _)| has(*types));
            excluded.extend(starts.map(|(_, start)| format!("{start} {ANY_BYTES}")));
        } else {
            compiler.schema.unenforced.insert("the other types of a parameter that may be a string");
        }
    }
    if excluded.is_empty() { String::new() } else { format!(" & ~{}", any_of(excluded)) }
}
