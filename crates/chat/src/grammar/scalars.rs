//! Numbers and strings. Bounds on numbers, and strings with a `format`, are left to llguidance's `%json`.

use serde_json::{Value, json};

use super::branch::{Branch, Types};
use super::compiler::Compiler;
use super::exponents;
use super::pattern::Pattern;
use super::rules::{Rule, any_of, literal};

/// One character of a JSON string. A surrogate pair counts as one.
pub(super) const JSON_CHARACTER: &str = concat!(
    r#"/[^"\\\x00-\x1F]|\\["\\\/bfnrt]|\\u(?:[0-9a-cefA-CEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}"#,
    r"|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})/",
);
/// Text that JSON writes as it is.
pub(super) const UNESCAPED: &str = r#"/[^"\\\x00-\x1F]*/"#;
const INTEGER: &str = r"/-?(?:0|[1-9][0-9]*)/";
const NUMBER: &str = r"/-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?/";
const NUMBER_KEYWORDS: [&str; 5] =
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
/// llguidance cannot compile bounds much beyond this, such as those of 64-bit types.
const MAX_BOUND: f64 = 1e15;
/// The formats that llguidance knows. Any other is an annotation.
const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// The greatest `maxLength` that is enforced in a schema that is not strict. Counting takes the lexer several kB for each
/// character.
const MAX_LENIENT_LENGTH: u64 = 1 << 14;

impl<'a> Compiler<'a, '_> {
    pub fn number(&mut self, branch: &Branch<'a>) -> Rule {
        let is_integer = !branch.types.overlaps(Types::FRACTION);
        let kind = if is_integer { "integer" } else { "number" };
        let with = |keeps: &dyn Fn(&str, &Value) -> bool| {
            let mut parts = Vec::new();
            for part in &branch.parts {
                let stated =
                    NUMBER_KEYWORDS.into_iter().filter_map(|keyword| Some((keyword, part.get(keyword)?)));
                let kept = stated.filter(|(keyword, value)| keeps(keyword, value));
                let kept = Value::from_iter(kept.map(|(keyword, value)| (keyword, value.clone())));
                parts.extend((kept != json!({})).then_some(kept));
            }
            (!parts.is_empty()).then(|| json_rule(kind, parts))
        };
        let is_moderate = |keyword: &str, bound: &Value| {
            keyword != "multipleOf" && bound.as_f64().is_none_or(|bound| bound.abs() < MAX_BOUND)
        };
        let Some(bounded) =
            self.first_accepted([with(&|_, _| true), with(&is_moderate)], "a number's bounds")
        else {
            return self.rules.terminal(if is_integer { INTEGER } else { NUMBER }.to_owned());
        };
        let mut options = vec![self.rules.plain(bounded)];
        let is_continuous = !is_integer && branch.keyword("multipleOf").next().is_none();
        let scientific = is_continuous.then(|| exponents::within(&branch.range())).flatten();
        options.extend(scientific.map(|regex| self.rules.terminal(regex)));
        self.rules.plain(any_of(options))
    }

    pub fn json_string(&mut self, branch: &Branch<'a>) -> Rule {
        let (min, max) = self.lengths(branch);
        let patterns = self.patterns(branch);
        let mut formatted = Vec::from_iter(formats(branch).map(|format| json!({ "format": format })));
        if !formatted.is_empty() {
            formatted.push(json!({ "minLength": min }));
            formatted.extend(max.map(|max| json!({ "maxLength": max })));
            let anchored =
                Vec::from_iter(patterns.iter().map(|pattern| json!({ "pattern": pattern.anchored() })));
            let candidates = [[anchored, formatted.clone()].concat(), formatted];
            if let Some(body) = self
                .first_accepted(candidates.map(|parts| Some(json_rule("string", parts))), "pattern or format")
            {
                return self.rules.plain(body);
            }
        }
        let counted = format!("{JSON_CHARACTER}{}", repetition(min, max));
        let text = self.matching(patterns.iter().map(Pattern::lark_in_json).collect(), counted);
        self.rules.terminal(format!(r#""\"" {text} "\"""#))
    }

    /// The strings of `counted` that match some patterns, or all of them if that cannot be enforced.
    fn matching(&mut self, patterns: Option<Vec<String>>, counted: String) -> String {
        if patterns.as_ref().is_some_and(Vec::is_empty) {
            return counted;
        }
        let matched = patterns.map(|patterns| format!("({} & {counted})", patterns.join(" & ")));
        matched.filter(|matched| self.checker.accepts_terminal(matched)).unwrap_or_else(|| {
            self.schema.unenforced.insert("pattern");
            counted
        })
    }

    /// The strings of some branches without quotes or escapes, as an expression in a terminal. `None` if there are none.
    /// A `format` is not enforced on them.
    pub fn bare_strings(&mut self, branches: &[Branch<'a>]) -> Option<String> {
        let mut options = Vec::new();
        for branch in branches.iter().filter(|branch| branch.types.overlaps(Types::STRING)) {
            if let Some(values) = &branch.values {
                options.extend(values.iter().filter_map(|value| value.as_str()).map(literal));
                continue;
            }
            self.schema.unenforced.extend(formats(branch).map(|_| "format"));
            let (min, max) = self.lengths(branch);
            let counted = format!("/(?s:.){}/", repetition(min, max));
            let patterns = self.patterns(branch).iter().map(Pattern::lark).collect();
            options.push(self.matching(Some(patterns), counted));
        }
        (!options.is_empty()).then(|| any_of(options))
    }

    fn lengths(&mut self, branch: &Branch<'a>) -> (u64, Option<u64>) {
        match branch.counts("Length") {
            (min, Some(max)) if max > MAX_LENIENT_LENGTH && !self.schema.is_strict => {
                self.schema.unenforced.insert("maxLength");
                (min, None)
            }
            lengths => lengths,
        }
    }

    fn patterns(&mut self, branch: &Branch<'a>) -> Vec<Pattern> {
        let parsed =
            Vec::from_iter(branch.keyword("pattern").map(|pattern| Pattern::parse(pattern.as_str()?)));
        if parsed.iter().any(Option::is_none) {
            self.schema.unenforced.insert("pattern");
        }
        parsed.into_iter().flatten().collect()
    }

    /// The first of two rule bodies that compiles. The second enforces less than the first, and `None` nothing. If a body
    /// fails, `what` is recorded as not enforced.
    fn first_accepted(&mut self, bodies: [Option<String>; 2], what: &'static str) -> Option<String> {
        for body in bodies {
            let body = body?;
            if self.checker.accepts(&format!("start: {body}")) {
                return Some(body);
            }
            self.schema.unenforced.insert(what);
        }
        None
    }
}

/// The formats of a branch's strings that can be enforced.
pub(super) fn formats<'a>(branch: &Branch<'a>) -> impl Iterator<Item = &'a str> {
    branch.keyword("format").filter_map(Value::as_str).filter(|format| FORMATS.contains(format))
}

fn json_rule(kind: &str, parts: Vec<Value>) -> String {
    format!(
        "%json {}",
        json!({ "type": kind, "allOf": parts, "x-guidance": { "whitespace_flexible": false } })
    )
}

fn repetition(min: u64, max: Option<u64>) -> String {
    format!("{{{min},{}}}", max.map_or(String::new(), |max| max.to_string()))
}
