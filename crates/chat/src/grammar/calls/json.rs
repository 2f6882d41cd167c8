//! The grammars of the formats in which a call's arguments are JSON.

use super::{LINE_BREAKS, Object, members};
use crate::CallFormat;
use crate::calls::{ARGS, CALL_ID, END_TOOL_CALL};
use crate::grammar::compiler::{Compiler, Json, SPACE};
use crate::grammar::rules::{Rule, Rules, any_of, literal};

/// The id that Mistral's models give a call. The parser drops it, and the API gives the call its own.
const ID: &str = "/[a-zA-Z0-9]{1,32}/";

/// The rule for one or more of the `calls`, with their markers.
pub(super) fn block(calls: &[Rule], is_single: bool, format: CallFormat, rules: &mut Rules) -> Rule {
    let marker = any_of(format.openers().iter().copied().map(literal));
    let call = rules.plain(any_of(calls));
    let repeat = if is_single { "" } else { "+" };
    let open = rules.terminal(format!(r#""{{" {SPACE}"#));
    let close = rules.terminal(format!(r#"{SPACE} "}}""#));
    let body = match format {
        CallFormat::Hermes => {
            let start = rules.terminal(format!("{marker} {SPACE}"));
            let end = rules.terminal(format!("{SPACE} {} {LINE_BREAKS}", literal(END_TOOL_CALL)));
            format!("({start} {open} {call} {close} {end}){repeat}")
        }
        CallFormat::Llama3 => {
            let kind = format!("{} {} {}", key("type", rules), literal("\"function\""), comma(rules));
            format!("{marker}? {open} ({kind})? {call} {close}")
        }
        CallFormat::Mistral => format!("({marker} {call}){repeat}"),
        _ => {
            let start = rules.terminal(format!(r#"{marker} {SPACE} "[" {SPACE}"#));
            let end = rules.terminal(format!(r#"{SPACE} "]" {LINE_BREAKS}"#));
            let mut item = format!("{open} {call}");
            if format.has_short_ids() {
                let id = rules.terminal(format!(r#""\"" {ID} "\"""#));
                item += &format!(" ({} {} {id})?", comma(rules), key("id", rules));
            }
            let item = rules.plain(format!("{item} {close}"));
            let more = if is_single { String::new() } else { format!("({} {item})*", comma(rules)) };
            format!("{start} {item} {more} {end}")
        }
    };
    rules.plain(format!("{LINE_BREAKS} {body}"))
}

/// The rule for a call's name and arguments, which are one of `objects`.
pub(super) fn call<'a>(
    name: &str,
    objects: &[Object<'a>],
    format: CallFormat,
    compiler: &mut Compiler<'a, '_>,
) -> Rule {
    let mut options = Vec::new();
    for object in objects {
        let members = members(object, &Json, compiler);
        options.push(compiler.object_of(members));
    }
    let rules = &mut *compiler.rules;
    let arguments = any_of(options);
    if format == CallFormat::Mistral {
        let header = format!("{} ({} {ID})? {}", literal(name), literal(CALL_ID), literal(ARGS));
        let header = rules.terminal(header);
        return rules.plain(format!("{header} {arguments}"));
    }
    let name = format!("{} {}", key("name", rules), literal(literal(name)));
    let mut keys = vec![key("arguments", rules)];
    keys.extend((format == CallFormat::Llama3).then(|| key("parameters", rules)));
    let arguments = format!("{} {arguments}", any_of(keys));
    let comma = comma(rules);
    let mut orders = vec![format!("{name} {comma} {arguments}")];
    // Granite 3.1 and Hermes 2 were trained with the arguments first.
    if matches!(format, CallFormat::Granite | CallFormat::Hermes) {
        orders.push(format!("{arguments} {comma} {name}"));
    }
    rules.plain(any_of(orders))
}

fn key(name: &str, rules: &mut Rules) -> Rule {
    rules.terminal(format!(r#"{} {SPACE} ":" {SPACE}"#, literal(literal(name))))
}

fn comma(rules: &mut Rules) -> Rule {
    rules.terminal(format!(r#"{SPACE} "," {SPACE}"#))
}
