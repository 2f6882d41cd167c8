//! RoPE scaling keys in a GGUF.

use std::fs;

use minke_formats::gguf::{Value as GgufValue, Writer};
use minke_formats::{Bytes, Checkpoint};
use minke_testing::fixture;

/// A GGUF fixture with further keys, and without some.
fn rewritten(name: &str, added: &[(&str, GgufValue)], removed: &str) -> Checkpoint {
    let mut bytes = fs::read(fixture(name)).unwrap();
    if let Some(at) = bytes.windows(removed.len()).position(|window| window == removed.as_bytes()) {
        bytes[at] = b'x';
    }
    let keys = Vec::from_iter(added.iter().map(|(key, value)| (key.to_string(), value.clone())));
    let header = |keys: &[_]| Writer::new(Vec::new(), keys, &[]).unwrap().finish().unwrap();
    // A last key pads the new ones to a multiple of the alignment, so that the tensors stay where they are.
    let padded = |len| [keys.clone(), vec![("pad".to_owned(), GgufValue::String("!".repeat(len)))]].concat();
    let new = (1..=32).map(|len| header(&padded(len))).find_map(|header| {
        let end = header.iter().rposition(|&byte| byte == b'!').unwrap() + 1;
        (end - 24).is_multiple_of(32).then(|| header[24..end].to_vec())
    });
    let count = u64::from_le_bytes(bytes[16..24].try_into().unwrap()) + keys.len() as u64 + 1;
    bytes.splice(16..24, count.to_le_bytes().into_iter().chain(new.unwrap()));
    Checkpoint::from_gguf(&[(name.to_owned(), Bytes::from(bytes))]).unwrap()
}

#[test]
fn a_rope_scaling_is_never_ignored_in_a_gguf() {
    let load =
        |name, added: &[_], removed| minke_models::Model::load(&rewritten(name, added, removed)).map(drop);
    load("llama.gguf", &[("llama.rope.scaling.factor", GgufValue::F32(1.0))], "nothing").unwrap();
    for (name, key, value, removed) in [
        ("llama.gguf", "llama.rope.scaling.type", GgufValue::String("longrope".to_owned()), "nothing"),
        ("llama.gguf", "llama.rope.scaling.alpha", GgufValue::F32(4.0), "nothing"),
        ("v2.gguf", "deepseek2.rope.scale_linear", GgufValue::F32(4.0), "nothing"),
        ("v2.gguf", "deepseek2.rope.scaling.attn_factor", GgufValue::F32(1.2), "nothing"),
        ("decoders/granite.gguf", "granite.rope.scaling.finetuned", GgufValue::Bool(false), "nothing"),
        (
            "v2.gguf",
            "deepseek2.rope.scaling.type",
            GgufValue::String("linear".to_owned()),
            "deepseek2.rope.scaling.type",
        ),
    ] {
        let error = load(name, &[(key, value)], removed).unwrap_err().to_string();
        assert!(error.contains(key) && !error.contains("restore"), "{error}");
    }
}

#[test]
fn linear_scaling_has_three_spellings_in_a_gguf() {
    let angles = |added: &[_], position| {
        let (_, resources) = minke_models::Model::load(&rewritten("llama.gguf", added, "nothing")).unwrap();
        Vec::from_iter(resources.rope_cos_sin(position, None))
    };
    let factor = ("llama.rope.scaling.factor", GgufValue::F32(4.0));
    let kind = ("llama.rope.scaling.type", GgufValue::String("linear".to_owned()));
    for keys in
        [vec![factor.clone(), kind], vec![factor], vec![("llama.rope.scale_linear", GgufValue::F32(4.0))]]
    {
        assert_eq!(angles(&keys, 40), angles(&[], 10), "{keys:?}");
    }
}
