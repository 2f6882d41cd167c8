use crate::{Error, Result};

/// Decodes a text file as editors save it: UTF-8, with or without a BOM, or UTF-16 with one.
/// `file` names it in errors.
pub fn decode_text(file: &str, bytes: &[u8]) -> Result<String> {
    let invalid = |encoding, at| Error::Encoding { file: file.to_owned(), encoding, at };
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (units, odd) = rest.as_chunks();
        let mut text = String::new();
        for c in char::decode_utf16(units.iter().copied().map(unit)) {
            text.push(c.map_err(|_| invalid("UTF-16", 2 + 2 * text.encode_utf16().count()))?);
        }
        if odd.is_empty() { Ok(text) } else { Err(invalid("UTF-16", bytes.len() - 1)) }
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => match std::str::from_utf8(bytes) {
            Ok(text) => Ok(text.strip_prefix('\u{feff}').unwrap_or(text).to_owned()),
            Err(error) => Err(invalid("UTF-8", error.valid_up_to())),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_choose_the_encoding() {
        for bytes in [&b"\xc3\xa9a"[..], b"\xef\xbb\xbf\xc3\xa9a", b"\xff\xfe\xe9\0a\0", b"\xfe\xff\0\xe9\0a"]
        {
            assert_eq!(decode_text("f", bytes).unwrap(), "éa");
        }
        let latin1 = decode_text("f", b"caf\xe9").unwrap_err();
        assert_eq!(latin1.to_string(), "f is not valid UTF-8 at byte 3; save it as UTF-8");
    }
}
