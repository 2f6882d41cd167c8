//! Speculative decoding without a draft model, by prompt lookup.

use minke_graph::BoxFuture;

use super::{Draft, DraftToken, Drafter};
use crate::DraftRunner;

/// The lengths of a matching suffix, in tokens: a shorter match is ignored, and the search stops at the longest.
const MATCHES: std::ops::RangeInclusive<usize> = 2..=48;
/// The match length at which a draft token's confidence is 0.5.
const EVEN_ODDS: f32 = 3.0;

/// Prompt lookup (n-gram) drafting: proposes what followed the sequence's last tokens when they last occurred. It needs no weights.
pub struct Lookup;

impl Drafter for Lookup {
    fn draft<'a>(&'a mut self, drafts: &'a mut [Draft], _: DraftRunner<'a>) -> BoxFuture<'a, ()> {
        for draft in drafts {
            let Some((next, len)) = longest_match(draft.ids()) else { continue };
            // A continuation that reaches the end of the sequence wraps around, as a periodic text would.
            for (at, len) in (next..draft.ids().len()).cycle().zip(len..) {
                if !draft.wants_more() {
                    break;
                }
                let confidence = len as f32 / (len as f32 + EVEN_ODDS);
                draft.push(DraftToken { token: draft.ids()[at], confidence, logits: Vec::new() });
            }
        }
        Box::pin(async { Ok(()) })
    }
}

/// Finds the longest earlier occurrence of a suffix of `ids`, and the latest on a tie. Returns the position after it,
/// and its length.
///
/// A plain search keeps no state, and takes about a millisecond for a million tokens.
fn longest_match(ids: &[u32]) -> Option<(usize, usize)> {
    let suffix = ids.iter().rev().take(*MATCHES.end());
    let mut best = None;
    let last = ids.last()?;
    for next in (1..ids.len()).rev().filter(|&next| ids[next - 1] == *last) {
        let len = ids[..next]
            .iter()
            .rev()
            .zip(suffix.clone())
            .take_while(|(earlier, recent)| earlier == recent)
            .count();
        if MATCHES.contains(&len) && best.is_none_or(|(_, known)| len > known) {
            best = Some((next, len));
        }
        if len == *MATCHES.end() {
            break;
        }
    }
    best
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        let find = |text: &str| super::longest_match(&Vec::from_iter(text.bytes().map(u32::from)));
        assert_eq!(find("abc1 bc2 bc3 abc"), Some((3, 3)));
        assert_eq!(find("abc1 bc2 bc3 xbc"), Some((11, 2)));
        assert_eq!(find(&"ab".repeat(100)), Some((198, 48)));
        assert_eq!([find("ab cb"), find("a"), find("")], [None; 3]);
    }
}
