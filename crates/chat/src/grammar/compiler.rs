//! Compiles one JSON schema into grammar rules for JSON text.
//!
//! llguidance's own compiler fixes the order of an object's keys, and shares no rule between schemas. So objects, arrays and
//! unions are compiled here, and it gets only single numbers and strings (see `scalars`).

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use super::branch::{Branch, Types};
use super::members::{MAX_COUNT, Members};
use super::rules::{Kind, Rule, Rules, any_of, literal};
use super::scalars::{JSON_CHARACTER, UNESCAPED};
use super::schema::{Branches, Properties, Schema, tuple_of};
use super::source::Checker;

/// White space is bounded, since a weak model would write it for ever.
pub(super) const SPACE: &str = r"/[ \t]|\n[ \t]{0,80}/?";

/// How the members of an object are written: as JSON, or as the parameters of a call in markup.
pub(super) trait Syntax {
    /// What a name that the schema does not list may be, as an expression in a terminal.
    fn any_name(&self) -> String;

    /// The text of a name that the schema lists, between its quotes.
    fn spell(&self, name: &str) -> String;

    /// A terminal's expression for everything in a member before its value, given the expression for its name.
    fn key(&self, name: &str) -> String;

    /// The rule for the rest of a member.
    fn value<'a>(&self, values: &Branches<'a>, compiler: &mut Compiler<'a, '_>) -> Rule;
}

pub(super) struct Compiler<'a, 'g> {
    pub schema: Schema<'a>,
    pub rules: &'g mut Rules,
    pub checker: &'g Checker<'g>,
    /// The rule for each value so far, by the address of its branches. The branches are kept alive, so that the address is
    /// not reused.
    values: HashMap<*const Branch<'a>, (Rule, Branches<'a>)>,
    /// The rule for each object (`true`) or array (`false`) so far, by the addresses of its schemas.
    containers: HashMap<(bool, Vec<*const Value>), Option<Rule>>,
    /// Values that have a rule, and no body yet. A queue keeps the stack flat, however long a chain of references is.
    pending: Vec<(Rule, Branches<'a>)>,
}

impl<'a, 'g> Compiler<'a, 'g> {
    pub fn new(schema: Schema<'a>, rules: &'g mut Rules, checker: &'g Checker<'g>) -> Self {
        Self {
            schema,
            rules,
            checker,
            values: HashMap::new(),
            containers: HashMap::new(),
            pending: Vec::new(),
        }
    }

    /// The rule for a JSON value. It is defined by [`finish`](Self::finish).
    pub fn value(&mut self, branches: &Branches<'a>) -> Rule {
        let (rule, _) = self.values.entry(Rc::as_ptr(branches).cast()).or_insert_with(|| {
            let entry = (self.rules.declare(Kind::Plain), branches.clone());
            self.pending.push(entry.clone());
            entry
        });
        *rule
    }

    /// Defines all rules, unless the time runs out. Returns the keywords that they do not enforce.
    pub fn finish(mut self) -> Vec<&'static str> {
        while let Some((rule, branches)) = self.pending.pop().filter(|_| !self.checker.is_late()) {
            let mut options = Vec::from_iter(branches.iter().flat_map(|branch| self.options(branch)));
            if options.is_empty() {
                self.schema.unenforced.insert("a part that no value satisfies");
                let same_types = branches.iter().filter_map(|branch| Branch::ANY.restricted_to(branch.types));
                options = Vec::from_iter(same_types.flat_map(|branch| self.options(&branch)));
            }
            self.rules.define(rule, options.join(" | "));
        }
        Vec::from_iter(self.schema.unenforced)
    }

    /// An expression for each kind of value in a branch.
    fn options(&mut self, branch: &Branch<'a>) -> Vec<String> {
        if let Some(values) = &branch.values {
            return self.constants(values);
        }
        let has = |types| branch.types.overlaps(types);
        let rules = [
            has(Types::NULL).then(|| self.rules.terminal(literal("null"))),
            has(Types::BOOLEAN).then(|| self.rules.terminal(any_of(["true", "false"].map(literal)))),
            has(Types::INTEGER).then(|| self.number(branch)),
            has(Types::STRING).then(|| self.json_string(branch)),
            has(Types::ARRAY).then(|| self.container(branch, false)).flatten(),
            has(Types::OBJECT).then(|| self.container(branch, true)).flatten(),
        ];
        rules.into_iter().flatten().map(|rule| rule.to_string()).collect()
    }

    /// Expressions for the values that `enum` or `const` lists. The scalars share one terminal.
    fn constants(&mut self, values: &[&Value]) -> Vec<String> {
        let mut scalars = Vec::new();
        let mut options = Vec::new();
        for value in values {
            match value {
                Value::Array(items) => {
                    let items = Vec::from_iter(items.iter().map(|item| self.constants(&[item]).concat()));
                    let comma = format!(" {} ", self.punctuation(","));
                    options.push(self.enclosed("[", &items.join(&comma), "]").to_string());
                }
                Value::Object(map) => {
                    let mut members = Members::default();
                    for (name, value) in map {
                        let key = self.rules.terminal(Json.key(&literal(Json.spell(name))));
                        members.required.push(format!("{key} {}", self.constants(&[value]).concat()));
                    }
                    options.push(self.object_of(members).to_string());
                }
                scalar => scalars.push(literal(scalar.to_string())),
            }
        }
        options.extend((!scalars.is_empty()).then(|| self.rules.terminal(any_of(scalars)).to_string()));
        options
    }

    /// The rule for a branch's objects or for its arrays, if it has any.
    fn container(&mut self, branch: &Branch<'a>, is_object: bool) -> Option<Rule> {
        let key = (is_object, Vec::from_iter(branch.parts.iter().map(|&part| std::ptr::from_ref(part))));
        if let Some(known) = self.containers.get(&key) {
            return *known;
        }
        let rule = match is_object {
            true => self.schema.properties(branch).map(|properties| {
                let members = self.members(branch, &properties, &Json);
                self.object_of(members)
            }),
            false => self.array(branch),
        };
        self.containers.insert(key, rule);
        rule
    }

    pub fn object_of(&mut self, members: Members) -> Rule {
        let comma = self.punctuation(",").to_string();
        let members = members.in_any_order(&comma, self.rules);
        self.enclosed("{", &members, "}")
    }

    pub fn members(
        &mut self,
        branch: &Branch<'a>,
        properties: &Properties<'a>,
        syntax: &impl Syntax,
    ) -> Members {
        let member = |compiler: &mut Self, name: &str, values: &Branches<'a>| {
            (!values.is_empty()).then(|| {
                let key = compiler.rules.terminal(syntax.key(name));
                format!("{key} {}", syntax.value(values, compiler))
            })
        };
        let mut members = Members::default();
        let mut listed = Vec::new();
        for (list, properties) in
            [(&mut members.required, &properties.required), (&mut members.optional, &properties.optional)]
        {
            for (name, values) in properties {
                let name = listed.push_mut(literal(syntax.spell(name)));
                list.extend(member(self, name, values));
            }
        }
        if members.required.len() > MAX_COUNT {
            self.schema.unenforced.insert("required");
            members.optional.extend(members.required.split_off(MAX_COUNT));
        }

        let mut unlisted = vec![syntax.any_name()];
        unlisted.extend((!listed.is_empty()).then(|| format!("~{}", any_of(&listed))));
        let names = self.schema.branches(branch.keyword("propertyNames"));
        let is_narrowed = names.iter().all(|names| names.values.is_some() || !names.parts.is_empty());
        if is_narrowed {
            unlisted.extend(self.bare_strings(&names));
        }
        // A pattern is about the text of a name, and not about its escapes.
        unlisted.extend((is_narrowed || !properties.patterns.is_empty()).then(|| UNESCAPED.to_owned()));
        let patterns = Vec::from_iter(properties.patterns.iter().map(|(pattern, _)| pattern.lark()));
        let kinds = properties.patterns.iter().map(|(_, values)| values).chain([&properties.additional]);
        for (index, values) in kinds.enumerate().filter(|_| !names.is_empty()) {
            // A name that matched two patterns would need a value of both.
            let excludes =
                |other: usize| other != index && (self.schema.is_strict || index == patterns.len());
            let others = (0..patterns.len()).filter(|&other| excludes(other));
            let mut conditions = unlisted.clone();
            conditions.extend(patterns.get(index).cloned());
            conditions.extend(others.map(|other| format!("~{}", patterns[other])));
            let name = format!("({})", conditions.join(" & "));
            // No name may be left, as when `propertyNames` has just those that are listed.
            let is_plain = !is_narrowed && patterns.is_empty();
            if !values.is_empty() && (is_plain || self.checker.accepts_terminal(&syntax.key(&name))) {
                members.repeatable.extend(member(self, &name, values));
            }
        }

        let (min, max) = branch.counts("Properties");
        let required = members.required.len();
        let extra = |count: u64| (count as usize).saturating_sub(required);
        let most =
            if members.repeatable.is_empty() { members.optional.len().min(MAX_COUNT) } else { MAX_COUNT };
        if extra(min) > most || max.is_some_and(|max| (max as usize) < required) {
            self.schema.unenforced.insert("minProperties or maxProperties");
        } else {
            members.min_extra = extra(min);
            members.max_extra = max.map(extra).filter(|&max| max < most);
        }
        members
    }

    fn array(&mut self, branch: &Branch<'a>) -> Option<Rule> {
        let (min, max) = branch.counts("Items");
        let tuple_len = branch.parts.iter().map(|part| tuple_of(part).0.len()).max().unwrap_or(0);
        // A rule for each item of the tuple and one for all further items, up to the longest possible array.
        let mut items = Vec::new();
        for index in (0..=tuple_len).take(max.map_or(usize::MAX, |max| max as usize)) {
            let values = self.schema.item(branch, index);
            if values.is_empty() {
                break;
            }
            items.push(self.value(&values));
        }
        let has_rest = items.len() > tuple_len;
        if !has_rest && (items.len() as u64) < min {
            return None;
        }

        // Built from the end: `later` is all that follows the item at `index`.
        let comma = self.punctuation(",");
        let mut later = String::new();
        if let Some(rest) = items.last().filter(|_| has_rest) {
            let beyond = |count: u64| count.saturating_sub(items.len() as u64);
            let most = max.map_or(String::new(), |max| beyond(max).to_string());
            later = format!("({comma} {rest}){{{},{most}}}", beyond(min));
        }
        for (index, item) in items.iter().enumerate().rev() {
            let separator = if index == 0 { String::new() } else { comma.to_string() };
            let suffix = self.rules.plain(format!("{separator} {item} {later}"));
            later = format!("{suffix}{}", if (index as u64) < min { "" } else { "?" });
        }
        Some(self.enclosed("[", &later, "]"))
    }

    fn enclosed(&mut self, open: &str, inside: &str, close: &str) -> Rule {
        let open = self.rules.terminal(format!("{} {SPACE}", literal(open)));
        let close = self.rules.terminal(format!("{SPACE} {}", literal(close)));
        self.rules.plain(format!("{open} {inside} {close}"))
    }

    fn punctuation(&mut self, mark: &str) -> Rule {
        self.rules.terminal(format!("{SPACE} {} {SPACE}", literal(mark)))
    }
}

pub(super) struct Json;

impl Syntax for Json {
    fn any_name(&self) -> String {
        format!("{JSON_CHARACTER}*")
    }

    fn spell(&self, name: &str) -> String {
        let quoted = literal(name);
        quoted[1..quoted.len() - 1].to_owned()
    }

    fn key(&self, name: &str) -> String {
        format!(r#""\"" {name} "\"" {SPACE} ":" {SPACE}"#)
    }

    fn value<'a>(&self, values: &Branches<'a>, compiler: &mut Compiler<'a, '_>) -> Rule {
        compiler.value(values)
    }
}
