//! Logit penalties against repetition: the repetition, presence and frequency penalties, and DRY.

use std::collections::{HashMap, HashSet};

use crate::{Dry, Penalties};

/// DRY counts a longer repeat as this many tokens, which bounds the search. The default penalty is then over 10^14.
const MAX_REPEAT: usize = 64;
/// Caps DRY's penalty, to keep logits finite.
const MAX_PENALTY: f32 = 1e30;

fn last(tokens: &[u32], count: usize) -> &[u32] {
    &tokens[tokens.len().saturating_sub(count)..]
}

/// Applies the repetition, presence and frequency penalties. `tokens` are the prompt and the answer so far, and
/// `counts` says how often each token occurs in the answer.
pub(crate) fn penalise(
    logits: &mut [f32],
    penalties: &Penalties,
    tokens: &[u32],
    counts: &HashMap<u32, u32>,
) {
    if penalties.repeat != 1.0 {
        for &token in last(tokens, penalties.repeat_window).iter().collect::<HashSet<_>>() {
            let logit = &mut logits[token as usize];
            *logit = if *logit > 0.0 { *logit / penalties.repeat } else { *logit * penalties.repeat };
        }
    }
    if penalties.presence != 0.0 || penalties.frequency != 0.0 {
        for (&token, &count) in counts {
            logits[token as usize] -= penalties.presence + penalties.frequency * count as f32;
        }
    }
}

/// Applies DRY ("don't repeat yourself"): a token that would extend a repeated sequence is penalised, exponentially in
/// the repeat's length. No repeat runs across one of the `breakers`.
pub(crate) fn dry(logits: &mut [f32], dry: &Dry, tokens: &[u32], breakers: &HashSet<u32>) {
    if dry.multiplier == 0.0 {
        return;
    }
    let tokens = last(tokens, dry.window);
    let suffix: Vec<_> =
        tokens.iter().rev().take_while(|token| !breakers.contains(token)).take(MAX_REPEAT).collect();
    // For each token, the length of the longest suffix of the sequence that it has followed before.
    let mut longest = HashMap::new();
    for (at, next) in tokens.iter().enumerate() {
        let len =
            tokens[..at].iter().rev().zip(&suffix).take_while(|(earlier, recent)| earlier == *recent).count();
        if len >= dry.allowed && !breakers.contains(next) {
            let known = longest.entry(*next).or_insert(len);
            *known = len.max(*known);
        }
    }
    for (token, len) in longest {
        logits[token as usize] -=
            (dry.multiplier * dry.base.powi((len - dry.allowed) as i32)).min(MAX_PENALTY);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_penalty_follows_its_definition() {
        let after = |penalties| {
            let mut logits = [4.0, -4.0, 4.0, 4.0];
            penalise(&mut logits, &penalties, &[3, 1, 0, 0], &[(0, 2)].into());
            logits
        };
        let none = Penalties { repeat: 1.0, repeat_window: 3, presence: 0.0, frequency: 0.0 };
        assert_eq!(after(none), [4.0, -4.0, 4.0, 4.0]);
        assert_eq!(after(Penalties { repeat: 2.0, ..none }), [2.0, -8.0, 4.0, 4.0]);
        assert_eq!(after(Penalties { presence: 0.5, ..none }), [3.5, -4.0, 4.0, 4.0]);
        assert_eq!(after(Penalties { frequency: 0.5, ..none }), [3.0, -4.0, 4.0, 4.0]);
    }

    #[test]
    fn dry_grows_with_the_repeat_and_stops_at_breakers() {
        let after = |window, breakers: &[u32]| {
            let mut logits = [0.0; 8];
            let settings = Dry { multiplier: 0.5, base: 3.0, allowed: 2, window };
            dry(
                &mut logits,
                &settings,
                &[0, 1, 2, 3, 4, 2, 3, 5, 3, 6, 0, 1, 2, 3],
                &breakers.iter().copied().collect(),
            );
            [logits[4], logits[5], logits[6]]
        };
        assert_eq!(after(usize::MAX, &[]), [-4.5, -0.5, 0.0]);
        assert_eq!(after(13, &[]), [-1.5, -0.5, 0.0]);
        assert_eq!(after(usize::MAX, &[1, 5]), [-0.5, 0.0, 0.0]);
    }
}
