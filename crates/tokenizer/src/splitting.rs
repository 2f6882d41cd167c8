//! The rules that split text before merging. A GGUF stores only their name.

use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, SplitDelimiterBehavior};

// The patterns are those of each family's own tokenizer.json.
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const DEEPSEEK: [&str; 3] = [
    r"\p{N}{1,3}",
    r"[\x{4e00}-\x{9fa5}\x{3040}-\x{309f}\x{30a0}-\x{30ff}]+",
    concat!(
        r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"##,
        r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
];

/// Each of the rules splits this in its own way.
const PROBE: &str = "It'S 12345,67 o'clock:\r\n\n  (a_b).c\t#d 请用カタ1 e\u{301} 🐋!!  \n  x  ";

pub(crate) struct Rules {
    /// llama.cpp's, the usual one first.
    pub names: &'static [&'static str],
    patterns: &'static [&'static str],
    /// Llama 3 takes a word that is in the vocabulary as it is, and starts a prompt with BOS.
    pub llama3: bool,
}

static KNOWN: [Rules; 4] = [
    Rules { names: &["joyai-llm", "deepseek-v3"], patterns: &DEEPSEEK, llama3: false },
    Rules { names: &["smollm"], patterns: &[r"\p{N}", GPT2], llama3: false },
    Rules { names: &["llama-bpe", "llama3"], patterns: &[LLAMA3], llama3: true },
    Rules { names: &["gpt-2"], patterns: &[GPT2], llama3: false },
];

impl Rules {
    pub fn named(name: &str) -> Option<&'static Self> {
        KNOWN.iter().find(|rules| rules.names.contains(&name))
    }

    /// Those that split as `other` does. Files spell equal patterns differently, so they are told by what they do.
    pub fn like(other: &impl PreTokenizer) -> Option<&'static Self> {
        let expected = words(other)?;
        KNOWN.iter().find(|rules| words(&rules.build()).as_ref() == Some(&expected))
    }

    pub fn build(&self) -> Sequence {
        let split = |&pattern: &&str| {
            let split =
                Split::new(SplitPattern::Regex(pattern.to_owned()), SplitDelimiterBehavior::Isolated, false);
            split.expect("the patterns are valid").into()
        };
        Sequence::new(
            self.patterns.iter().map(split).chain([ByteLevel::new(false, false, false).into()]).collect(),
        )
    }
}

fn words(rules: &impl PreTokenizer) -> Option<Vec<String>> {
    let mut text = PreTokenizedString::from(PROBE);
    rules.pre_tokenize(&mut text).ok()?;
    let words = text.get_splits(OffsetReferential::Original, OffsetType::Byte);
    Some(words.into_iter().map(|(word, ..)| word.to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probe_tells_all_rules_apart() {
        for rules in &KNOWN {
            assert_eq!(Rules::like(&rules.build()).unwrap().names, rules.names);
        }
    }
}
