//! Converts a regex over a string's characters into one over its JSON text, with every way to escape each character.
//!
//! llguidance allows only the escapes that JSON requires. A model that has begun `\u00e9` is then forced into another character.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

const SHORT_ESCAPES: [(char, &str); 8] = [
    ('"', "\""),
    ('\\', r"\\"),
    ('/', "/"),
    ('\u{8}', "b"),
    ('\u{c}', "f"),
    ('\n', "n"),
    ('\r', "r"),
    ('\t', "t"),
];
/// A class of more ranges, such as `\p{L}`, has no `\u` escapes. They would make its regex ten times as large.
const MAX_ESCAPED_RANGES: usize = 32;
const SURROGATE_PAIR: &str = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}";

/// Converts a regex that has no anchors.
pub(super) fn in_json(regex: &Hir) -> String {
    match regex.kind() {
        HirKind::Literal(literal) => {
            String::from_utf8_lossy(&literal.0).chars().map(|c| spellings(&class_of(&[(c, c)]))).collect()
        }
        HirKind::Class(Class::Unicode(class)) => spellings(class),
        HirKind::Repetition(repetition) => {
            let max = repetition.max.map_or(String::new(), |max| max.to_string());
            format!("(?:{}){{{},{max}}}", in_json(&repetition.sub), repetition.min)
        }
        HirKind::Capture(group) => in_json(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(in_json).collect(),
        HirKind::Alternation(options) => {
            format!("(?:{})", Vec::from_iter(options.iter().map(in_json)).join("|"))
        }
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => regex.to_string(),
    }
}

fn class_of(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|&(start, end)| ClassUnicodeRange::new(start, end)))
}

/// All the ways to write one character of a class.
fn spellings(class: &ClassUnicode) -> String {
    let covers =
        |start: char, end: char| class.iter().any(|range| range.start() <= start && end <= range.end());
    let mut plain = class.clone();
    plain.difference(&class_of(&[('\0', '\u{1f}'), ('"', '"'), ('\\', '\\')]));
    let mut options =
        Vec::from_iter((!plain.ranges().is_empty()).then(|| Hir::class(Class::Unicode(plain)).to_string()));
    options.extend(
        SHORT_ESCAPES.iter().filter(|&&(c, _)| covers(c, c)).map(|(_, letter)| format!(r"\\{letter}")),
    );
    if class.ranges().len() <= MAX_ESCAPED_RANGES {
        for (start, end) in class.iter().map(|range| (u32::from(range.start()), u32::from(range.end()))) {
            // The code points between these two blocks are surrogates.
            for (first, last) in [(0, 0xd7ff), (0xe000, 0xffff)]
                .into_iter()
                .filter(|&(first, last)| start <= last && first <= end)
            {
                options.push(format!(r"\\u{}", hex_range(start.max(first), end.min(last), 4)));
            }
        }
    }
    options.extend(covers('\u{10000}', char::MAX).then(|| SURROGATE_PAIR.to_owned()));
    format!("(?:{})", options.join("|"))
}

/// A regex for the numbers from `low` to `high`, in so many hexadecimal digits of either case.
fn hex_range(low: u32, high: u32, digits: u32) -> String {
    let unit = 16u32.pow(digits) / 16;
    if digits == 0 || (low == 0 && high == 16 * unit - 1) {
        return format!("[0-9a-fA-F]{{{digits}}}");
    }
    let starting_with = |digit: u32| {
        let rest =
            [low.max(digit * unit), high.min((digit + 1) * unit - 1)].map(|bound| bound - digit * unit);
        format!("[{digit:x}{digit:X}]{}", hex_range(rest[0], rest[1], digits - 1))
    };
    format!("(?:{})", Vec::from_iter((low / unit..=high / unit).map(starting_with)).join("|"))
}
