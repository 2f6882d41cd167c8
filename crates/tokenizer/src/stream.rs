/// Incremental detokenization: turns tokens' bytes into text, holding back a UTF-8 character until it is whole.
#[derive(Clone, Debug, Default)]
pub struct TextStream {
    held: Vec<u8>,
}

impl TextStream {
    /// Appends bytes, and returns the text that is now complete. Bytes that can never be a character become U+FFFD.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.held.extend(bytes);
        let last = self.held.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = std::str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let held = self.held.split_off(self.held.len() - if unfinished { last.len() } else { 0 });
        String::from_utf8_lossy(&std::mem::replace(&mut self.held, held)).into_owned()
    }

    /// Whether part of a character is held back.
    pub fn is_within_character(&self) -> bool {
        !self.held.is_empty()
    }

    /// What is left at the end: U+FFFD if a character was cut off.
    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.held)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::TextStream;

    #[test]
    fn pieces_of_any_size_give_the_same_text() {
        let bytes = ["aé請⛴🐋".as_bytes(), b"\xff\xe8\xabx\xf0\x9f"].concat();
        for size in 1..bytes.len() {
            let mut stream = TextStream::default();
            let text: String = bytes.chunks(size).map(|piece| stream.push(piece)).collect();
            assert_eq!(text + &stream.finish(), "aé請⛴🐋\u{fffd}\u{fffd}x\u{fffd}");
        }
    }
}
