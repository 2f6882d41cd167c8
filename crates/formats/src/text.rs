use crate::{Error, Result};

/// Decodes a text file: UTF-8, or UTF-16 if it starts with a byte order mark (BOM). `file` names it in errors.
///
/// Text with NULs is refused: that is what binary data, UTF-32 and UTF-16 without a BOM decode to.
pub fn decode_text(file: &str, bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        return Err(Error::Encoding { file: file.to_owned(), encoding: encoding.name() });
    }
    // A tool that converts a file may put its own BOM before the one that was there.
    Ok(text.trim_start_matches('\u{feff}').to_owned())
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
    }

    #[test]
    fn a_second_byte_order_mark_is_dropped() {
        assert_eq!(decode_text("f", b"\xff\xfe\xff\xfe{\0}\0").unwrap(), "{}");
    }

    #[test]
    fn malformed_text_and_nuls_are_refused() {
        for (what, bytes, encoding) in [
            ("Latin-1", &b"caf\xe9"[..], "UTF-8"),
            ("UTF-16LE without a BOM", b"{\0}\0", "UTF-8"),
            ("UTF-16BE without a BOM", b"\0{\0}", "UTF-8"),
            ("a late NUL", b"a long line of text, and then \0", "UTF-8"),
            ("UTF-32", b"\xff\xfe\0\0{\0\0\0", "UTF-16LE"),
            ("a lone surrogate", b"\xff\xfea\0\0\xdc", "UTF-16LE"),
            ("an odd length", b"\xfe\xff\0ab", "UTF-16BE"),
        ] {
            let error = decode_text("f", bytes).unwrap_err().to_string();
            assert_eq!(error, format!("f is not valid {encoding} text; save it as UTF-8"), "{what}");
        }
    }
}
