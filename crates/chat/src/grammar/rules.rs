//! A grammar under construction, and its text in llguidance's dialect of Lark.
//!
//! llguidance holds 65,535 symbols, and tools made from one OpenAPI file each repeat the same definitions. So equal rules are
//! merged before they are printed, recursive ones too.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::time::Instant;

use serde_json::Value;

/// Encloses a rule's number within a body. Literals and regexes escape every control character.
const REFERENCE: char = '\u{1}';

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Plain,
    /// Carries a 64-bit parameter, on which its alternatives can depend.
    Parametric,
    /// A regular language, which the lexer matches. Only these can use `&` and `~`.
    Terminal,
}

/// Formats as a reference to its rule, for use in the bodies of others.
#[derive(Clone, Copy)]
pub(super) struct Rule(usize);

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{REFERENCE}{}{REFERENCE}", self.0)
    }
}

#[derive(Default)]
pub(super) struct Rules {
    definitions: Vec<(Kind, String)>,
    added: HashMap<(Kind, String), Rule>,
}

impl Rules {
    /// A rule that can be referred to before it is [defined](Self::define).
    pub fn declare(&mut self, kind: Kind) -> Rule {
        self.definitions.push((kind, String::new()));
        Rule(self.definitions.len() - 1)
    }

    pub fn define(&mut self, rule: Rule, body: String) {
        self.definitions[rule.0].1 = body;
    }

    pub fn add(&mut self, kind: Kind, body: String) -> Rule {
        *self.added.entry((kind, body)).or_insert_with_key(|definition| {
            self.definitions.push(definition.clone());
            Rule(self.definitions.len() - 1)
        })
    }

    pub fn plain(&mut self, body: String) -> Rule {
        self.add(Kind::Plain, body)
    }

    pub fn terminal(&mut self, body: String) -> Rule {
        self.add(Kind::Terminal, body)
    }

    /// The text of the grammar, and its number of distinct rules. `None` once the deadline has passed.
    pub fn print(&self, start: Rule, deadline: Instant) -> Option<(String, usize)> {
        let classes = self.classes(deadline)?;
        let name = |rule: usize| match self.definitions[rule].0 {
            Kind::Terminal => format!("T{}", classes[rule]),
            _ => format!("r{}", classes[rule]),
        };
        let mut text = format!("start: {}\n", name(start.0));
        let mut count = 0;
        for (rule, (kind, body)) in self.definitions.iter().enumerate() {
            // Classes are numbered in the order of their first rules.
            if classes[rule] < count {
                continue;
            }
            count += 1;
            let parameter = if *kind == Kind::Parametric { "::_" } else { "" };
            write!(text, "{}{parameter}: ", name(rule)).ok()?;
            let mut referents = references(body);
            for piece in body.split(REFERENCE).step_by(2) {
                text += piece;
                text.extend(referents.next().map(name));
            }
            text.push('\n');
        }
        Some((text, count))
    }

    /// Numbers the rules so that those with equal text and equivalent references share a number, as in minimising a DFA.
    fn classes(&self, deadline: Instant) -> Option<Vec<usize>> {
        let bodies = || self.definitions.iter();
        let referents = Vec::from_iter(bodies().map(|(_, body)| Vec::from_iter(references(body))));
        let mut classes =
            number(bodies().map(|(kind, body)| (kind, Vec::from_iter(body.split(REFERENCE).step_by(2)))));
        while Instant::now() < deadline {
            let signature = |rule: usize| {
                (classes[rule], Vec::from_iter(referents[rule].iter().map(|&referent| classes[referent])))
            };
            let refined = number((0..classes.len()).map(signature));
            if refined == classes {
                return Some(classes);
            }
            classes = refined;
        }
        None
    }
}

fn references(body: &str) -> impl Iterator<Item = usize> {
    body.split(REFERENCE).skip(1).step_by(2).map(|number| number.parse().expect("a rule has written it"))
}

/// Gives equal keys equal numbers, counting up in the order in which they first appear.
fn number<K: Eq + std::hash::Hash>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    keys.map(|key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    })
    .collect()
}

/// Lark's string literals are JSON's.
pub(super) fn literal(text: impl Into<String>) -> String {
    Value::String(text.into()).to_string()
}

/// An expression that matches what any of the options does.
pub(super) fn any_of<T: ToString>(options: impl IntoIterator<Item = T>) -> String {
    format!("({})", Vec::from_iter(options.into_iter().map(|option| option.to_string())).join(" | "))
}
