//! Keeps users' text apart from control tokens, while a template joins both into one string.
//!
//! Three of Unicode's noncharacters serve as sentinels. A control token that a user's text spells is broken up by `BREAK`. That is not
//! enough, since a template can complete one: `'<' ~ key ~ '>'` does with the key `tool_call`. So each control token that a
//! template's source spells gets a `TRUSTED` before it, and one that has no such sentinel counts only if the template builds it as often
//! without any user's text, as with `'<|' + role + '|>'`.

use std::collections::HashMap;
use std::ops::Range;

use minke_tokenizer::Tokenizer;

use crate::{Error, Prompt, Result};

const BREAK: char = '\u{fdd0}';
const TRUSTED: char = '\u{fdd1}';
/// Follows a sentinel that a user's text has, and which is therefore text.
pub(super) const LITERAL: char = '\u{fdd2}';

pub(super) fn is_sentinel(c: char) -> bool {
    (BREAK..=LITERAL).contains(&c)
}

/// A user's text, in which nothing is a control token. A sentinel before each of a token's characters also breaks any that overlaps it.
pub(super) fn as_text(text: &str, tokenizer: &Tokenizer) -> String {
    let mut result = String::with_capacity(text.len());
    let mut controls = tokenizer.find_controls(text).into_iter().peekable();
    for (at, c) in text.char_indices() {
        controls.next_if(|control| control.end <= at);
        result.extend(controls.peek().filter(|control| control.start <= at).map(|_| BREAK));
        result.push(c);
        result.extend(is_sentinel(c).then_some(LITERAL));
    }
    result
}

/// A template's own text, in which every control token counts.
pub(super) fn as_trusted(text: &str, tokenizer: &Tokenizer) -> String {
    let mut result = String::with_capacity(text.len());
    let mut done = 0;
    for control in tokenizer.find_controls(text) {
        result += &text[done..control.start];
        result.push(TRUSTED);
        done = control.start;
    }
    result + &text[done..]
}

/// What a template has rendered, without the sentinels.
pub(super) struct Rendered {
    pub text: String,
    /// Each control token that no user's text spells, and whether the template's source does.
    pub controls: Vec<(Range<usize>, bool)>,
}

impl Rendered {
    pub fn read(output: &str, tokenizer: &Tokenizer) -> Self {
        let mut rendered = Self { text: String::with_capacity(output.len()), controls: Vec::new() };
        // The offsets in the text of the last `BREAK`, and of each `TRUSTED` since.
        let mut unbroken = 0;
        let mut trusted = Vec::new();
        let mut chars = output.chars().peekable();
        while let Some(c) = chars.next() {
            if !is_sentinel(c) || chars.next_if_eq(&LITERAL).is_some() {
                rendered.text.push(c);
            } else if c == TRUSTED {
                trusted.push(rendered.text.len());
            } else {
                rendered.find_controls(unbroken, &std::mem::take(&mut trusted), tokenizer);
                unbroken = rendered.text.len();
            }
        }
        rendered.find_controls(unbroken, &trusted, tokenizer);
        rendered
    }

    fn find_controls(&mut self, start: usize, trusted: &[usize], tokenizer: &Tokenizer) {
        for control in tokenizer.find_controls(&self.text[start..]) {
            let control = start + control.start..start + control.end;
            let next_trusted = trusted.get(trusted.partition_point(|&at| at < control.start));
            let is_trusted = next_trusted.is_some_and(|at| control.contains(at));
            self.controls.push((control, is_trusted));
        }
    }

    /// The spellings of the control tokens that the template has put together.
    pub fn built_controls(&self) -> impl Iterator<Item = &str> {
        let built = self.controls.iter().filter(|(_, is_trusted)| !is_trusted);
        built.map(|(control, _)| &self.text[control.clone()])
    }

    /// The prompt, with the control tokens that the template's source spells or that it also builds in the skeleton. It fails if
    /// a built token may be the template's as well as a user's.
    pub fn into_prompt(self, skeleton: Option<&Self>) -> Result<Prompt> {
        let mut allowances = HashMap::<&str, usize>::new();
        for spelling in skeleton.into_iter().flat_map(Self::built_controls) {
            *allowances.entry(spelling).or_default() += 1;
        }
        let mut controls = Vec::new();
        for (control, is_trusted) in self.controls {
            let spelling = &self.text[control.clone()];
            match allowances.get_mut(spelling) {
                _ if is_trusted => controls.push(control),
                Some(left @ 1..) => {
                    *left -= 1;
                    controls.push(control);
                }
                None if skeleton.is_some() => {}
                _ => return Err(Error::BuiltControl(spelling.to_owned())),
            }
        }
        Ok(Prompt { text: self.text, controls, ..Prompt::default() })
    }
}
