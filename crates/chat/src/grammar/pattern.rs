//! JSON Schema's `pattern`, which matches anywhere in a string unless it has anchors. A terminal matches the whole string.

use std::cell::RefCell;
use std::rc::Rc;

use llguidance::derivre::Regex;
use llguidance::regex_to_lark;
use regex_syntax::hir::{Hir, HirKind, Look, Repetition};

/// Alternatives into which the anchors of one pattern may divide it.
const MAX_ALTERNATIVES: usize = 1024;
const ANY_TEXT: &str = "(?s:.*)";

/// A regex without anchors, for the whole of each string in which a schema's pattern finds a match.
#[derive(Clone)]
pub(super) struct Pattern {
    regex: String,
    /// The compiled regex, which is built on first use.
    matcher: Rc<RefCell<Option<Regex>>>,
}

impl Pattern {
    /// `None` for an invalid pattern, and for one with look-around, back-references or word boundaries.
    pub fn parse(pattern: &str) -> Option<Self> {
        // In ECMAScript, `\d` and `\w` are ASCII.
        let parsed = regex_syntax::parse(&regex_to_lark(pattern, "dw")).ok()?;
        let margin = |is_anchored| if is_anchored { "" } else { ANY_TEXT };
        let whole =
            |Anchored { at_start, body, at_end }| format!("{}(?:{body}){}", margin(at_start), margin(at_end));
        let alternatives = Vec::from_iter(alternatives(&parsed)?.into_iter().map(whole));
        (!alternatives.is_empty()).then(|| Self { regex: alternatives.join("|"), matcher: Rc::default() })
    }

    pub fn matches(&self, text: &str) -> bool {
        let mut matcher = self.matcher.borrow_mut();
        *matcher = matcher.take().or_else(|| Regex::new(&self.regex).ok());
        matcher.as_mut().is_some_and(|regex| regex.is_match(text))
    }

    /// The pattern as an expression in a Lark terminal.
    pub fn lark(&self) -> String {
        lark(&self.regex)
    }

    /// A Lark expression for the text between a JSON string's quotes, in which any character may be escaped.
    pub fn lark_in_json(&self) -> Option<String> {
        Some(lark(&super::escapes::in_json(&regex_syntax::parse(&self.regex).ok()?)))
    }

    /// The pattern with anchors around it, for the `pattern` keyword of a schema.
    pub fn anchored(&self) -> String {
        format!("^(?:{})$", self.regex)
    }
}

/// A regex in the syntax of the `regex` crate, as an expression in a terminal.
pub(super) fn lark(regex: &str) -> String {
    let escape = |c: char| if c.is_control() { format!("\\x{:02x}", u32::from(c)) } else { c.to_string() };
    format!("/(?:{})/", String::from_iter(regex_to_lark(regex, "").chars().map(escape)))
}

/// A regex without anchors, and the ends of the string that its match must touch.
#[derive(Clone)]
struct Anchored {
    at_start: bool,
    body: Hir,
    at_end: bool,
}

impl Anchored {
    fn floating(body: Hir) -> Self {
        Self { at_start: false, body, at_end: false }
    }

    /// The concatenation with `next`. `None` if text would have to come before the start, or after the end.
    fn then(&self, next: &Self) -> Option<Self> {
        let within = |body: &Hir, must_be_empty: bool| match must_be_empty {
            true => (body.properties().minimum_len() == Some(0)).then(Hir::empty),
            false => Some(body.clone()),
        };
        Some(Self {
            at_start: self.at_start || next.at_start,
            body: Hir::concat(vec![within(&self.body, next.at_start)?, within(&next.body, self.at_end)?]),
            at_end: self.at_end || next.at_end,
        })
    }
}

/// Moves the anchors to the outside, so that `(^|,)a` becomes `^a` and `,a`.
fn alternatives(regex: &Hir) -> Option<Vec<Anchored>> {
    if regex.properties().look_set().is_empty() {
        return Some(vec![Anchored::floating(regex.clone())]);
    }
    let empty = Anchored::floating(Hir::empty());
    match regex.kind() {
        HirKind::Look(Look::Start) => Some(vec![Anchored { at_start: true, ..empty }]),
        HirKind::Look(Look::End) => Some(vec![Anchored { at_end: true, ..empty }]),
        HirKind::Capture(group) => alternatives(&group.sub),
        HirKind::Repetition(Repetition { min: 0, max: Some(1), sub, .. }) => {
            Some([vec![empty], alternatives(sub)?].concat())
        }
        HirKind::Alternation(options) => {
            Some(options.iter().map(alternatives).collect::<Option<Vec<_>>>()?.concat())
        }
        HirKind::Concat(parts) => parts.iter().try_fold(vec![empty], |starts, part| {
            let ends = alternatives(part).filter(|ends| starts.len() * ends.len() <= MAX_ALTERNATIVES)?;
            Some(starts.iter().flat_map(|start| ends.iter().filter_map(|end| start.then(end))).collect())
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn anchors_bind_only_their_own_alternative() {
        for (pattern, matching, other) in [
            ("^a$|^b$", &["a", "b"][..], &["ab", "xa", "bx"][..]),
            ("^a|b$", &["ax", "xb"], &["xa", "bx"]),
            ("(^|,)a(,|$)", &["a", "x,a", "a,x", "x,a,x"], &["xa", "ax"]),
            (r"^$|^\d{2}$", &["", "42"], &["4", "٤٢"]),
            (r"a\$", &["a$b"], &["a"]),
        ] {
            let parsed = Pattern::parse(pattern).unwrap();
            assert!(matching.iter().all(|text| parsed.matches(text)), "{pattern}");
            assert!(!other.iter().any(|text| parsed.matches(text)), "{pattern}");
        }
        assert!(["^(?!a)", r"\bx", r"(a)\1"].into_iter().all(|pattern| Pattern::parse(pattern).is_none()));
    }
}
