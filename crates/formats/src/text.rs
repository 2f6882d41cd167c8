use crate::{Error, Result};

/// Decodes a text file as editors save it: UTF-8 or UTF-16, with or without a BOM. UTF-16 without one must start with
/// two ASCII characters, as JSON and templates do. `file` names it in errors.
pub fn decode_text(file: &str, bytes: &[u8]) -> Result<String> {
    let invalid = |encoding, at| Error::Encoding { file: file.to_owned(), encoding, at };
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (units, odd) = bytes.as_chunks();
        let mut text = String::new();
        for c in char::decode_utf16(units.iter().copied().map(unit)) {
            text.push(c.map_err(|_| invalid("UTF-16", 2 * text.encode_utf16().count()))?);
        }
        if odd.is_empty() { Ok(text) } else { Err(invalid("UTF-16", bytes.len() - 1)) }
    };
    let mut text = match bytes {
        // UTF-32, whose mark starts as UTF-16's does.
        [0xff, 0xfe, 0, 0, ..] => Err(invalid("UTF-8", 0)),
        [0xff, 0xfe, ..] | [1..0x80, 0, 1..0x80, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..0x80, 0, 1..0x80, ..] => utf16(u16::from_be_bytes),
        // Any other text in wide characters could pass for UTF-8.
        _ if let Some(at) = bytes.iter().take(16).position(|&byte| byte == 0) => {
            Err(invalid("UTF-8 text", at))
        }
        _ => std::str::from_utf8(bytes)
            .map(str::to_owned)
            .map_err(|error| invalid("UTF-8", error.valid_up_to())),
    }?;
    // A tool that converts a file may put its own mark before the one that was there.
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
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

    #[test]
    fn utf_16_may_have_no_mark_or_two() {
        for bytes in [&b"{\0}\0"[..], b"\0{\0}", b"\xff\xfe\xff\xfe{\0}\0"] {
            assert_eq!(decode_text("f", bytes).unwrap(), "{}");
        }
    }

    #[test]
    fn utf_32_and_broken_utf_16_are_refused() {
        for (bytes, cause) in [
            (&b"\xff\xfe\0\0{\0\0\0"[..], "UTF-8 at byte 0"),
            (b"\xff\xfea\0\0\xdc", "UTF-16 at byte 4"),
            (b"I\0\x19\x20m\0", "UTF-8 text at byte 1"),
            (b"\xff\xfea\0b", "UTF-16 at byte 4"),
        ] {
            assert!(decode_text("f", bytes).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
