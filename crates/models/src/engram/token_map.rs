//! Engram's compressed vocabulary: tokens that differ only in case, accents or spacing are folded into one id before
//! hashing. GGUFs store the map; the official files do not.

use std::collections::{BTreeMap, HashMap};

use minke_formats::{Checkpoint, Error, Result, byte_level_alphabet};
use serde_json::Value;
// These are the Unicode tables of the `tokenizers` library, with which DeepSeek made the map. Newer tables give another
// map.
use unicode_normalization_alignments::UnicodeNormalization;
use unicode_normalization_alignments::char::is_combining_mark;

const SHIPPED: &str = "engram_token_map.json";
const TOKENIZER: &str = "tokenizer.json";

/// Reads the map file that MLX conversions may ship, or else derives the map from the tokenizer.
pub(super) fn read(checkpoint: &Checkpoint) -> Result<Vec<u32>> {
    let file = |name: &str| format!("{}/{name}", checkpoint.name());
    let json = |name, cause| Error::Json { file: file(name), cause };
    match (checkpoint.sidecar(SHIPPED), checkpoint.sidecar(TOKENIZER)) {
        (Some(text), _) => serde_json::from_str(text).map_err(|cause| json(SHIPPED, cause)),
        (_, Some(text)) => Ok(derived(&serde_json::from_str(text).map_err(|cause| json(TOKENIZER, cause))?)),
        _ => Err(Error::MissingFile { file: file(TOKENIZER) }),
    }
}

/// The number of folded ids.
pub(super) fn count(map: &[u32]) -> u64 {
    map.iter().max().map_or(0, |&last| u64::from(last) + 1)
}

/// Derives the map from a `tokenizer.json`. Folded ids are given out in the order of the token ids.
pub(crate) fn derived(tokenizer: &Value) -> Vec<u32> {
    let plain = tokenizer["model"]["vocab"].as_object().into_iter().flatten();
    let plain = plain.filter_map(|(token, id)| Some((id.as_u64()?, token.as_str())));
    let added = tokenizer["added_tokens"].as_array().into_iter().flatten();
    let added = added.filter_map(|token| Some((token["id"].as_u64()?, token["content"].as_str()?)));
    let bytes: HashMap<char, u8> = byte_level_alphabet().into_iter().zip(0..=u8::MAX).collect();

    let mut ids = HashMap::new();
    let fold = |token: &str| {
        let decoded: Option<Vec<u8>> = token.chars().map(|letter| bytes.get(&letter).copied()).collect();
        let text = String::from_utf8_lossy(decoded.as_deref().unwrap_or(token.as_bytes()));
        let key = if text.contains('\u{fffd}') { token.to_owned() } else { normalized(&text) };
        let next = ids.len() as u32;
        *ids.entry(key).or_insert(next)
    };
    plain.chain(added).collect::<BTreeMap<_, _>>().into_values().map(fold).collect()
}

/// A token's text in lower case, without accents, and with its white space collapsed and trimmed.
fn normalized(text: &str) -> String {
    let composed: String = text.nfkc().map(|(letter, _)| letter).collect();
    let bare = composed.nfd().map(|(letter, _)| letter).filter(|&letter| !is_combining_mark(letter));
    let spaced =
        bare.flat_map(char::to_lowercase).map(|letter| if "\t\r\n".contains(letter) { ' ' } else { letter });
    let mut letters = Vec::from_iter(spaced);
    letters.dedup_by(|a, b| [*a, *b] == [' '; 2]);
    let folded = String::from_iter(letters);
    match folded.trim() {
        "" if folded == " " => folded,
        "" => text.to_owned(),
        trimmed => trimmed.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn spellings_of_one_word_share_an_id() {
        // "ĠThÃ©" is " Thé", "Ċ" a line feed, and "Ã" and "Â" are parts of characters.
        let vocab = serde_json::json!({"the": 1, "ĠThÃ©": 2, "Ġ": 3, "ĊĊ": 4, "Ã": 5, "Â": 6, "then": 7});
        let tokenizer =
            serde_json::json!({"model": {"vocab": vocab}, "added_tokens": [{"id": 0, "content": "ＴＨＥ"}]});
        assert_eq!(super::derived(&tokenizer), [0, 0, 0, 1, 1, 2, 3, 4]);
    }
}
