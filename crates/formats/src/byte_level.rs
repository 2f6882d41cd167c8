/// The character that stands for each byte in a byte-level vocabulary, as GPT-2 introduced it: printable Latin-1
/// bytes are themselves, and the others take U+0100 onwards.
pub fn byte_level_alphabet() -> [char; 256] {
    let mut substitutes = '\u{100}'..;
    std::array::from_fn(|byte| match byte as u8 {
        byte @ (b'!'..=b'~' | 0xa1..=0xac | 0xae..) => char::from(byte),
        _ => substitutes.next().expect("the range is endless"),
    })
}
