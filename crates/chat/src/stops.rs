//! Stop strings in streamed text.

/// Cuts a text off before the first stop string, however the text is divided into pieces.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stops {
    strings: Vec<String>,
    /// The end of the text so far, held back because it may be the start of a stop string.
    held: String,
    pub reached: Option<String>,
}

impl Stops {
    pub fn add(&mut self, string: String) {
        self.strings.extend(Some(string).filter(|string| !string.is_empty()));
    }

    /// Adds a piece of text, and returns the text that is now certain to come before any stop string.
    pub fn push(&mut self, text: &str) -> String {
        if self.reached.is_some() {
            return String::new();
        }
        self.held += text;
        // The stop string that ends first wins, as if characters had come one at a time.
        let found = self
            .strings
            .iter()
            .filter_map(|string| self.held.find(string).map(|start| (start + string.len(), start)))
            .min();
        if let Some((end, start)) = found {
            self.reached = Some(self.held[start..end].to_owned());
            return std::mem::take(&mut self.held)[..start].to_owned();
        }
        release(&mut self.held, &self.strings)
    }

    /// Returns the held-back text, which has turned out to start no stop string.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

/// Removes and returns all of `held` but its longest suffix that is a prefix of one of `strings`.
pub(crate) fn release(held: &mut String, strings: &[impl AsRef<str>]) -> String {
    let mut starts = held.char_indices().map(|(at, _)| at);
    let open = starts.find(|&at| strings.iter().any(|string| string.as_ref().starts_with(&held[at..])));
    held.drain(..open.unwrap_or(held.len())).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn pieces_of_any_size_stop_at_the_same_place() {
        for (text, expected, reached) in
            [("a鲸E ENEND b", "a鲸E EN", true), ("x<long END> y", "x<long ", true), ("a EN", "a EN", false)]
        {
            let characters: Vec<_> = text.chars().collect();
            for size in 1..=characters.len() {
                let mut stops = super::Stops::default();
                for string in ["<long END>", "END", ""] {
                    stops.add(string.to_owned());
                }
                let said: String =
                    characters.chunks(size).map(|piece| stops.push(&String::from_iter(piece))).collect();
                assert_eq!((said + &stops.finish(), stops.reached.is_some()), (expected.to_owned(), reached));
            }
        }
    }
}
