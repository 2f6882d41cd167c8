//! Pre-tokenizers: the regexes that split text into words before BPE merging. A GGUF stores only a name for them, in
//! `tokenizer.ggml.pre`.

use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{
    ModelWrapper, NormalizerWrapper, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer,
    SplitDelimiterBehavior,
};

use crate::encode::normalizer;

// The patterns are those of each family's own tokenizer.json.
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
pub(crate) const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const DEEPSEEK_CODER: [&str; 5] = [
    r"[\r\n]",
    r"\s?\p{L}+",
    r"\s?\p{P}+",
    r"[\x{4e00}-\x{9fa5}\x{800}-\x{4e00}\x{ac00}-\x{d7ff}]+",
    r"\p{N}",
];
const DEEPSEEK: [&str; 3] = [
    r"\p{N}{1,3}",
    r"[\x{4e00}-\x{9fa5}\x{3040}-\x{309f}\x{30a0}-\x{30ff}]+",
    concat!(
        r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"##,
        r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
];
const DEEPSEEK_V2: [&str; 6] = [
    r"[\r\n]",
    concat!(
        r"\s?[A-Za-z\x{b5}\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{1ba}\x{1bc}-\x{1bf}\x{1c4}-\x{293}\x{295}-\x{2af}",
        r"\x{370}-\x{373}\x{376}\x{377}\x{37b}-\x{37d}\x{37f}\x{386}\x{388}-\x{38a}\x{38c}\x{38e}-\x{3a1}",
        r"\x{3a3}-\x{3f5}\x{3f7}-\x{481}\x{48a}-\x{52f}\x{531}-\x{556}\x{10a0}-\x{10c5}\x{13a0}-\x{13f5}",
        r"\x{13f8}-\x{13fd}\x{1c90}-\x{1cba}\x{1cbd}-\x{1cbf}\x{1d00}-\x{1d2b}\x{1d6b}-\x{1d77}\x{1d79}-\x{1d9a}",
        r"\x{1e00}-\x{1f15}\x{1f18}-\x{1f1d}\x{1f20}-\x{1f45}\x{1f48}-\x{1f4d}\x{1f50}-\x{1f57}\x{1f59}\x{1f5b}",
        r"\x{1f5d}\x{1f5f}-\x{1f7d}\x{1f80}-\x{1fb4}\x{1fb6}-\x{1fbc}\x{1fbe}\x{1fc2}-\x{1fc4}\x{1fc6}-\x{1fcc}",
        r"\x{1fd0}-\x{1fd3}\x{1fd6}-\x{1fdb}\x{1fe0}-\x{1fec}\x{1ff2}-\x{1ff4}\x{1ff6}-\x{1ffc}\x{2102}\x{2107}",
        r"\x{210a}-\x{2113}\x{2115}\x{2119}-\x{211d}\x{2124}\x{2126}\x{2128}\x{212a}-\x{212d}\x{212f}-\x{2134}\x{2139}",
        r"\x{213c}-\x{213f}\x{2145}-\x{2149}\x{214e}\x{2183}\x{2184}\x{2c00}-\x{2c7b}\x{2c7e}-\x{2ce4}",
        r"\x{2ceb}-\x{2cee}\x{2cf2}\x{2cf3}\x{a640}-\x{a66d}\x{a680}-\x{a69b}\x{a722}-\x{a76f}\x{a771}-\x{a787}",
        r"\x{a78b}-\x{a78e}\x{ab70}-\x{abbf}\x{fb00}-\x{fb06}\x{fb13}-\x{fb17}\x{ff21}-\x{ff3a}\x{ff41}-\x{ff5a}",
        r"\x{10400}-\x{1044f}\x{104b0}-\x{104d3}\x{104d8}-\x{104fb}\x{10c80}-\x{10cb2}\x{10cc0}-\x{10cf2}",
        r"\x{118a0}-\x{118df}\x{1e900}-\x{1e943}]+",
    ),
    r"\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+",
    r"\s+$",
    r"[\x{4e00}-\x{9fa5}\x{800}-\x{4e00}\x{ac00}-\x{d7ff}]+",
    r"\p{N}",
];

/// A text that each known pre-tokenizer splits differently.
const PROBE: &str = "It'S 12345,67 o'clock:\r\n\n  (a_b).c\t#d 请用カタ1 e\u{301} 🐋!!  \n  aB;\n/ +=  1 x  ";

pub(crate) struct PreTokenizerSpec {
    /// llama.cpp's names for this pre-tokenizer, the usual one first.
    pub names: &'static [&'static str],
    patterns: &'static [&'static str],
    /// Whether a word that is in the vocabulary becomes that token, without merging.
    ignore_merges: bool,
    /// Whether text is first normalised to Unicode's NFC. llama.cpp leaves that out.
    nfc: bool,
    /// Whether a prompt starts with BOS, if the GGUF does not say.
    pub adds_bos: bool,
}

const PLAIN: PreTokenizerSpec =
    PreTokenizerSpec { names: &[], patterns: &[], ignore_merges: false, nfc: false, adds_bos: false };

static KNOWN: [PreTokenizerSpec; 10] = [
    PreTokenizerSpec { names: &["joyai-llm", "deepseek-v3"], patterns: &DEEPSEEK, ..PLAIN },
    PreTokenizerSpec { names: &["deepseek-llm"], patterns: &DEEPSEEK_V2, ..PLAIN },
    PreTokenizerSpec { names: &["deepseek-coder"], patterns: &DEEPSEEK_CODER, ..PLAIN },
    PreTokenizerSpec { names: &["smollm", "refact", "starcoder"], patterns: &[r"\p{N}", GPT2], ..PLAIN },
    PreTokenizerSpec { names: &["gpt-2"], patterns: &[GPT2], ..PLAIN },
    PreTokenizerSpec {
        names: &["llama-bpe", "llama3", "llama-v3", "falcon3"],
        patterns: &[LLAMA3],
        ignore_merges: true,
        adds_bos: true,
        ..PLAIN
    },
    PreTokenizerSpec { names: &["dbrx", "smaug-bpe"], patterns: &[LLAMA3], ..PLAIN },
    PreTokenizerSpec { names: &["qwen2", "deepseek-r1-qwen"], patterns: &[QWEN2], nfc: true, ..PLAIN },
    PreTokenizerSpec { names: &["stablelm2"], patterns: &[QWEN2], ..PLAIN },
    PreTokenizerSpec {
        names: &["tekken"],
        patterns: &[TEKKEN],
        ignore_merges: true,
        adds_bos: true,
        ..PLAIN
    },
];

impl PreTokenizerSpec {
    pub fn named(name: &str) -> Option<&'static Self> {
        KNOWN.iter().find(|spec| spec.names.contains(&name))
    }

    /// The known pre-tokenizers that split as `plain` does. Files spell equal patterns differently, so they are compared by
    /// how they split [`PROBE`].
    pub fn splitting_like(plain: &tokenizers::Tokenizer) -> impl Iterator<Item = &'static Self> {
        let expected = plain.get_pre_tokenizer().and_then(words);
        KNOWN.iter().filter(move |spec| expected.is_some() && words(&spec.build()) == expected)
    }

    /// The known pre-tokenizer that normalises, splits and merges as `plain` does.
    pub fn describing(plain: &tokenizers::Tokenizer) -> Option<&'static Self> {
        let ModelWrapper::BPE(model) = plain.get_model() else { return None };
        let nfc = match normalizer(plain) {
            None => false,
            Some(NormalizerWrapper::NFC(_)) => true,
            Some(_) => return None,
        };
        Self::splitting_like(plain).find(|spec| spec.nfc == nfc && spec.ignore_merges == model.ignore_merges)
    }

    /// A byte-level BPE tokenizer with these rules.
    pub fn tokenizer(&self, vocabulary: Vocab, merges: Merges) -> tokenizers::Result<tokenizers::Tokenizer> {
        let model = BPE::builder().vocab_and_merges(vocabulary, merges).ignore_merges(self.ignore_merges);
        let mut plain = tokenizers::Tokenizer::new(model.build()?);
        plain.with_normalizer(self.nfc.then_some(NFC))?;
        plain.with_pre_tokenizer(Some(self.build())).with_decoder(Some(ByteLevel::default()));
        Ok(plain)
    }

    fn build(&self) -> Sequence {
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

fn words(spec: &impl PreTokenizer) -> Option<Vec<String>> {
    let mut text = PreTokenizedString::from(PROBE);
    spec.pre_tokenize(&mut text).ok()?;
    let words = text.get_splits(OffsetReferential::Original, OffsetType::Byte);
    Some(words.into_iter().map(|(word, ..)| word.to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deepseek_v2_parts_cased_letters_from_signs_and_other_scripts() {
        let found = words(&PreTokenizerSpec::named("deepseek-llm").unwrap().build()).unwrap();
        assert_eq!(found[..10], ["It", "'", "S", "Ġ", "1", "2", "3", "4", "5", ","]);
        assert_eq!(found[12..18], ["Ġo", "'", "clock", ":", "č", "Ċ"]);
    }

    #[test]
    fn the_probe_tells_all_rules_apart() {
        for spec in &KNOWN {
            let plain = spec.tokenizer(Vocab::default(), Vec::new()).unwrap();
            assert_eq!(PreTokenizerSpec::describing(&plain).unwrap().names, spec.names);
        }
    }
}
