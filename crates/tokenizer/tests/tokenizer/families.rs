//! Each kind of tokenizer gives the ids that its own library gave, and so does the GGUF that is made of it.

use std::fs;
use std::path::PathBuf;

use minke_formats::gguf::{Value as Key, Writer};
use minke_formats::{Bytes, Checkpoint, Metadata, Rng};
use minke_testing::{fixture, read_json};
use minke_tokenizer::{Tokenizer, gguf_keys};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// More ids than any of the tokenizers has.
const VOCABULARY: usize = 600;

#[derive(Deserialize)]
struct Recorded {
    texts: Vec<String>,
    cases: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Case {
    name: String,
    file: String,
    /// Replaces keys of a `tokenizer.json`.
    patch: Map<String, Value>,
    model_type: String,
    /// The `tokenizer_config.json`.
    settings: Map<String, Value>,
    /// llama.cpp's name for the pre-tokenizer.
    pre: Option<String>,
    /// Whether the library finds control tokens in text.
    parses_controls: bool,
    /// The ids of each text.
    ids: Vec<Vec<u32>>,
    /// The ids of "whale".
    with_special_tokens: Vec<u32>,
}

fn path(file: &str) -> PathBuf {
    fixture("tokenizers").join(file)
}

fn recorded() -> Recorded {
    serde_json::from_value(read_json(&path("cases.json"))).unwrap()
}

fn case(name: &str) -> Case {
    recorded().cases.into_iter().find(|case| case.name == name).unwrap()
}

impl Case {
    fn json(&self) -> Value {
        let mut json = read_json(&path(&self.file));
        for (key, value) in &self.patch {
            match value.as_object() {
                Some(model) if key == "model" => json[key].as_object_mut().unwrap().extend(model.clone()),
                _ => json[key] = value.clone(),
            }
        }
        json
    }

    fn checkpoint(&self) -> Checkpoint {
        let bytes = Bytes::owned(fs::read(path(&self.file)).unwrap());
        let mut checkpoint = folder(&self.model_type);
        checkpoint.add_sidecar("tokenizer_config.json", json!(self.settings).to_string());
        match self.file.as_str() {
            "tekken.json" => checkpoint.add_native_tokenizer("tekken.json", bytes),
            "sentencepiece.model" => checkpoint.add_native_tokenizer("tokenizer.model", bytes),
            file if file.ends_with(".json") => {
                checkpoint.add_sidecar("tokenizer.json", self.json().to_string())
            }
            file => return Checkpoint::from_gguf(&[(file.to_owned(), bytes)]).unwrap(),
        }
        checkpoint
    }

    fn tokenizer(&self) -> Tokenizer {
        Tokenizer::of(&self.checkpoint()).unwrap()
    }

    fn assert_ids(&self, tokenizer: &Tokenizer, texts: &[String]) {
        assert_eq!(texts.len(), self.ids.len());
        for (text, ids) in texts.iter().zip(&self.ids) {
            let controls = if self.parses_controls { tokenizer.find_controls(text) } else { Vec::new() };
            assert_eq!(&tokenizer.encode_marked(text, &controls).unwrap(), ids, "{}: {text:?}", self.name);
        }
        let wrapped = tokenizer.encode_with_special_tokens("whale").unwrap();
        assert_eq!(wrapped, self.with_special_tokens, "{}", self.name);
    }
}

/// A model's folder without weights or a tokenizer.
fn folder(model_type: &str) -> Checkpoint {
    let config = Metadata::from_json("config.json", &json!({ "model_type": model_type }).to_string());
    Checkpoint::from_safetensors("folder", config.unwrap(), &[]).unwrap()
}

fn gguf(keys: &[(String, Key)]) -> Checkpoint {
    let mut bytes = Vec::new();
    Writer::new(&mut bytes, keys, &[]).unwrap();
    Checkpoint::from_gguf(&[("converted".to_owned(), Bytes::owned(bytes))]).unwrap()
}

#[test]
fn ids_are_those_of_each_kinds_own_library() {
    let Recorded { texts, cases } = recorded();
    for case in cases {
        case.assert_ids(&case.tokenizer(), &texts);
    }
}

#[test]
fn a_converted_gguf_has_the_same_ids_and_bytes() {
    let Recorded { texts, cases } = recorded();
    for case in cases.iter().filter(|case| case.name != "normalised added tokens") {
        let source = case.tokenizer();
        let once = gguf(&gguf_keys(&case.checkpoint(), VOCABULARY).expect(&case.name));
        let twice = gguf(&gguf_keys(&once, VOCABULARY).expect(&case.name));
        for converted in [once, twice] {
            let pre: &str = converted.config().get("tokenizer.ggml.pre").unwrap();
            assert_eq!(pre, case.pre.as_deref().unwrap_or("default"));
            let tokenizer = Tokenizer::of(&converted).unwrap();
            case.assert_ids(&tokenizer, &texts);
            for id in 0..VOCABULARY as u32 {
                assert_eq!(tokenizer.bytes(id), source.bytes(id), "{}: {id}", case.name);
            }
        }
    }
}

#[test]
fn a_granite_that_llama_cpp_calls_refact_splits_as_its_own_tokenizer() {
    for (architecture, expected) in [("granite", "gpt-2"), ("granitemoe", "gpt-2"), ("llama", "smollm")] {
        let case = case(expected);
        let mut keys = gguf_keys(&case.checkpoint(), VOCABULARY).unwrap();
        keys.retain(|(key, _)| key != "tokenizer.ggml.pre");
        keys.push(("tokenizer.ggml.pre".to_owned(), Key::String("refact".to_owned())));
        keys.push(("general.architecture".to_owned(), Key::String(architecture.to_owned())));
        case.assert_ids(&Tokenizer::of(&gguf(&keys)).unwrap(), &recorded().texts);
    }
}

#[test]
fn rules_that_a_gguf_cannot_hold_are_not_converted() {
    let mut lowercase = case("gpt-2");
    lowercase.patch.insert("normalizer".to_owned(), json!({ "type": "Lowercase" }));
    let mut unmerged = case("Metaspace first");
    unmerged.patch.insert("model".to_owned(), json!({ "merges": [] }));
    for (case, cause) in [
        (lowercase, "rules for splitting text"),
        (unmerged, "scores cannot express"),
        (case("normalised added tokens"), "matched in normalised text"),
    ] {
        let error = gguf_keys(&case.checkpoint(), VOCABULARY).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_users_text_comes_back_and_has_no_control_token() {
    let text = "a<s>[INST] </s><unk><0x41> 請🐋\r\n\t  é";
    for case in recorded().cases {
        let tokenizer = case.tokenizer();
        let ids = tokenizer.encode_marked(text, &[]).unwrap();
        assert!(!ids.iter().any(|&id| tokenizer.is_control(id)), "{}", case.name);
        let prefix = if tokenizer.adds_leading_space() { " " } else { "" };
        assert_eq!(tokenizer.text(&ids), format!("{prefix}{text}"), "{}", case.name);
    }
}

#[test]
fn merges_do_not_make_a_control_token() {
    for name in ["Metaspace never", "gpt-2"] {
        let mut json = case(name).json();
        // Neither splits text at the `<` now.
        json["pre_tokenizer"]["pretokenizers"] = json!([]);
        let vocabulary = json["model"]["vocab"].as_object_mut().unwrap();
        let next = vocabulary.len();
        vocabulary.entry("s>").or_insert(next.into());
        json["model"]["merges"] = json!([["s", ">"], ["<", "s>"]]);
        let library = tokenizers::Tokenizer::from_bytes(json.to_string()).unwrap();
        assert_eq!(tokenizers::Model::tokenize(library.get_model(), "<s>").unwrap()[0].id, 1);

        let tokenizer = Tokenizer::from_json(name, &json.to_string()).unwrap();
        let ids = tokenizer.encode_marked("<s>", &[]).unwrap();
        assert_eq!((ids.len(), tokenizer.text(&ids).as_str()), (3, "<s>"), "{name}");
        assert_eq!(tokenizer.encode("<s>").unwrap(), [1], "{name}");
    }
}

#[test]
fn a_gguf_without_a_scheme_has_one_space_after_a_control_token() {
    let tokenizer = case("GGUF with tied scores").tokenizer();
    let spelled = |text| tokenizer.text(&tokenizer.encode(text).unwrap());
    assert_eq!(spelled("<s>[INST] dive</s>whale"), "<s>[INST] dive</s> whale");
    assert_eq!(spelled(" dive"), "<s>  dive");
}

#[test]
fn a_long_text_is_merged_as_the_library_merges_it_whole() {
    let mut rng = Rng::new(3);
    let pieces = [" ", "     ", "\n", "whale", "KRILL", "aaa", "12", "請用", "🐋", "e\u{301}"];
    let text = String::from_iter((0..5000).map(|_| pieces[rng.below(pieces.len())]));
    let json = case("Mistral's normaliser").json().to_string();
    let whole = tokenizers::Tokenizer::from_bytes(json).unwrap().encode_fast(&*text, true).unwrap();
    for name in ["Mistral's normaliser", "tokenizer.model"] {
        assert!(case(name).tokenizer().encode(&text).unwrap() == whole.get_ids(), "{name}");
    }
}

#[test]
fn the_settings_may_add_an_eos_that_a_raw_prompt_does_not_get() {
    let mut case = case("gpt-2");
    case.settings.insert("add_eos_token".to_owned(), true.into());
    let tokenizer = case.tokenizer();
    let text = tokenizer.encode_marked("a</s>", &[]).unwrap();
    assert_eq!(tokenizer.encode_with_special_tokens("a</s>").unwrap(), [text, vec![2]].concat());
    assert_eq!(tokenizer.encode("whale").unwrap(), case.with_special_tokens);
}

#[test]
fn unusable_files_are_refused_with_the_cause() {
    let model = fs::read(path("sentencepiece.model")).unwrap();
    let tekken = fs::read_to_string(path("tekken.json")).unwrap();
    // In Protocol Buffers, a field that comes again replaces the earlier one.
    let unigram = [&model[..], &[0x12, 2, 0x18, 1]].concat();
    let strips_spaces = [&model[..], &[0x1a, 2, 0x20, 1]].concat();
    let user_defined = [&model[..], &[0x0a, 6, 0x0a, 2, b'x', b'y', 0x18, 4]].concat();
    for (file, bytes, cause) in [
        ("tokenizer.model", Vec::new(), "is not SentencePiece's"),
        ("tokenizer.model", model[..model.len() / 2 + 1].to_vec(), "is damaged"),
        ("tokenizer.model", b"IQ== 0\nIg== 1\n".to_vec(), "is not SentencePiece's"),
        ("tokenizer.model", unigram, "another type than BPE"),
        ("tokenizer.model", strips_spaces, "rules for normalising"),
        ("tokenizer.model", user_defined, "user-defined words"),
        ("tekken.json", tekken.replace("{N}|", "{N}+|").into(), "unknown pattern"),
        ("tekken.json", tekken.replace("AA==", "A").into(), "a damaged tokenizer"),
        ("added_tokens.json", b"{}".to_vec(), "no tokenizer.json, tekken.json or tokenizer.model"),
    ] {
        let mut checkpoint = folder("llama");
        checkpoint.add_native_tokenizer(file, Bytes::owned(bytes));
        let error = Tokenizer::of(&checkpoint).err().expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}
