//! Finds where a JSON string, array or object ends, as its characters arrive.

use serde::de::IgnoredAny;

/// Collects one JSON value, which must start with a quote, a bracket or a brace.
#[derive(Clone, Debug, Default)]
pub(super) struct Scanner {
    pub text: String,
    depth: usize,
    is_quoted: bool,
    is_escaped: bool,
}

impl Scanner {
    /// Adds a character, and returns whether the value is complete. `None` if it is no valid JSON.
    pub fn push(&mut self, next: char) -> Option<bool> {
        self.text.push(next);
        match next {
            _ if self.is_escaped => self.is_escaped = false,
            '\\' if self.is_quoted => self.is_escaped = true,
            '"' => self.is_quoted = !self.is_quoted,
            _ if self.is_quoted => {}
            '[' | '{' => self.depth += 1,
            ']' | '}' => self.depth = self.depth.checked_sub(1)?,
            // A marker, after brackets that do not balance.
            '<' => return None,
            _ => {}
        }
        if self.depth > 0 || self.is_quoted {
            return Some(false);
        }
        serde_json::from_str::<IgnoredAny>(&self.text).is_ok().then_some(true)
    }
}
