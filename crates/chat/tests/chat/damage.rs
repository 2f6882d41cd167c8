//! Seeded damage to a model's output, for the tests of the parsers.

use minke_formats::Rng;

/// Makes up to `max_edits` edits, each of which cuts the output short or inserts one of the `scraps`.
pub fn damage(output: &mut String, max_edits: usize, scraps: &[&str], rng: &mut Rng) {
    for _ in 0..rng.below(max_edits + 1) {
        let at = output.floor_char_boundary(rng.below(output.len() + 1));
        if rng.below(5) == 0 {
            output.truncate(at);
        } else {
            output.insert_str(at, scraps[rng.below(scraps.len())]);
        }
    }
}
