//! Finds the earlier answers in a rendered prompt, for the answer cache.

use std::ops::Range;

use minke_tokenizer::Tokenizer;

use crate::parser::Tags;
use crate::{Prompt, Turn};

/// The byte range of each turn, where it is known and holds all of the turn. `generation_prompt` is the text after which the
/// model answers, and `end_of_turn` the token with which it ends.
pub(super) fn locate(
    turns: &[&Turn],
    prompt: &Prompt,
    generation_prompt: &str,
    end_of_turn: Option<u32>,
    tokenizer: &Tokenizer,
) -> Vec<Option<Range<usize>>> {
    let framed =
        end_of_turn.map(|end| between_frames(prompt, generation_prompt, end, tokenizer)).unwrap_or_default();
    if framed.len() != turns.len() {
        return by_text(turns, prompt);
    }
    // Templates drop old reasoning, which the cached tokens would bring back. Cached calls have ids that no result refers to.
    let holds = |range: &Range<usize>, turn: &Turn| {
        [&turn.reasoning, &turn.text].iter().all(|part| prompt.text[range.clone()].contains(part.trim()))
            && (turn.calls.is_empty() || !prompt.call_format.has_short_ids())
    };
    framed.into_iter().zip(turns).map(|(range, turn)| range.filter(|range| holds(range, turn))).collect()
}

/// One item for each assistant's header that an `end_of_turn` follows. It is `None` if the header is not the whole generation
/// prompt, as when a template removes old reasoning with its tags.
fn between_frames(
    prompt: &Prompt,
    generation_prompt: &str,
    end_of_turn: u32,
    tokenizer: &Tokenizer,
) -> Vec<Option<Range<usize>>> {
    let tags = Tags::KNOWN.iter().flat_map(|tags| [tags.open, tags.close]);
    let header_len =
        tags.filter_map(|tag| generation_prompt.find(tag)).min().unwrap_or(generation_prompt.len());
    let header = &generation_prompt[..header_len];
    // Without a control token in it, a message could spell the header.
    let Some(anchor) = tokenizer.find_controls(header).first().map(|control| control.start) else {
        return Vec::new();
    };
    let mut ranges = Vec::new();
    let mut open_header = None;
    for control in &prompt.controls {
        let from_header = control.start.checked_sub(anchor).and_then(|at| Some((at, prompt.text.get(at..)?)));
        if let Some((at, _)) = from_header.filter(|(_, rest)| rest.starts_with(header)) {
            open_header = Some(at);
        } else if tokenizer.control(&prompt.text[control.clone()]) == Some(end_of_turn)
            && let Some(at) = open_header.take()
        {
            let is_whole = prompt.text[at..control.start].starts_with(generation_prompt);
            ranges.push(is_whole.then(|| at + generation_prompt.len()..control.start));
        }
    }
    ranges
}

/// Locates each turn that has nothing but text by that text, and the control token right after it.
fn by_text(turns: &[&Turn], prompt: &Prompt) -> Vec<Option<Range<usize>>> {
    let mut ends = prompt.controls.iter().map(|control| control.start);
    let find = |turn: &&Turn| {
        let text = turn.text.trim();
        if text.is_empty() || !turn.reasoning.is_empty() || !turn.calls.is_empty() {
            return None;
        }
        let mut later = ends.clone();
        let found = later.find_map(|end| {
            let before = &prompt.text[..end];
            let start = before.strip_suffix(&turn.text).or_else(|| before.strip_suffix(text))?.len();
            Some(start..end)
        });
        found.inspect(|_| ends = later)
    };
    turns.iter().map(find).collect()
}
