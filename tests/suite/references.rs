//! Whole models against `transformers`, and V4.1 against mlx-vlm.

use minke_engine::{Event, Report, Request, Token};
use minke_graph::Phase;
use minke_testing::{
    Device, Driver, EXACT, Recorded, distance, engine, fixture, read_json, read_npy, read_safetensors,
    reference, scratch, settings, synth,
};
use serde_json::from_value;

use crate::common::minke;
use crate::support::{Need, SMOLLM2};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    let recipes = ["synth-q2", "synth-mxfp4", "synth-hf2q-q2", "synth-ud-q2_k_xl", "synth-mlx-2bit-dq"];
    for name in ["v4", "saved", "saved-native", "llama", "llama.gguf"].into_iter().chain(recipes) {
        let test = move |device: &Device| {
            let folder = scratch();
            let model = name
                .strip_prefix("synth-")
                .map_or(fixture(name), |recipe| synth(folder.path(), &format!("--recipe {recipe}")));
            check_exact(
                &Recorded::from_fixture(model, name.trim_end_matches(".gguf").trim_end_matches("-native")),
                device,
                &[250],
            );
        };
        match name {
            "v4" | "llama" | "synth-q2" => suite.on_all(&format!("references::fixture/{name}"), &[], test),
            _ => suite.on_both(&format!("references::fixture/{name}"), &[], test),
        }
    }
    for file in decoder_fixtures() {
        suite.on_both(&format!("references::fixture/{file}"), &[], move |device| {
            let name = file.trim_end_matches(".gguf").trim_end_matches("-native");
            let recorded = Recorded::from_fixture(fixture(&file), name);
            check_exact(&recorded, device, &[recorded.tokens.len() - 6]);
        });
    }
    // The V2 fixtures apply YaRN scaling beyond 64 positions.
    for (file, name) in [("v2", "v2"), ("v2.gguf", "v2"), ("v2-old.gguf", "v2"), ("v2-ranked", "v2-ranked")] {
        suite.on_both(&format!("references::fixture/{file}"), &[], move |device| {
            let recorded = Recorded::from_fixture(fixture(file), name);
            check_exact(&recorded, device, &[recorded.tokens.len() - 12]);
        });
    }
    for file in ["official", "bf16.gguf", "mlx"] {
        suite.on_both(&format!("references::v4_tiny/{file}/exact"), &[Need::Reference], move |device| {
            check_exact(&Recorded::v4_tiny(file), device, &[usize::MAX, 0]);
        });
    }
    for file in ["official", "bf16.gguf"] {
        suite.on_both(&format!("references::v4_tiny/{file}/fast"), &[Need::Reference], move |device| {
            check_fast(&Recorded::v4_tiny(file), device);
        });
    }
    suite.on_both("references::fixture/synth-v41", &[], |device| {
        let folder = scratch();
        let model = synth(folder.path(), "--preset v41-tiny --recipe official");
        check_exact(&Recorded::from_fixture(model, "synth-v41"), device, &[150]);
    });
    for file in ["safetensors", "gguf/model.gguf", "gguf-split-mxfp8"] {
        suite.on_both(&format!("references::v41_tiny/{file}"), &[Need::Reference], move |device| {
            // Decoding is slow on a software adapter, and the spellings differ only in how they load.
            let in_full = file == "safetensors" || matches!(device, Device::Cpu);
            check_exact(&Recorded::v41_tiny(file), device, if in_full { &[usize::MAX, 0] } else { &[380] });
        });
    }
    tests!(suite.on_both([]): the_fixture_is_close_with_an_f16_cache);
    tests!(suite.on_both([Need::Reference]): taps_match_the_trace);
    tests!(suite.on_both([Need::SmolLm2]): smollm2_says_what_transformers_says);
}

/// Every model in `fixtures/decoders`: the Llama-style families as safetensors, GGUF and MLX.
fn decoder_fixtures() -> Vec<String> {
    let entries = std::fs::read_dir(fixture("decoders")).unwrap();
    let names = entries.map(|entry| format!("decoders/{}", entry.unwrap().file_name().display()));
    names.filter(|name| !name.ends_with(".expected.safetensors")).collect()
}

/// Runs `minke logits`.
pub fn compute(recorded: &Recorded, options: &str) -> Vec<Vec<f32>> {
    let folder = scratch();
    let tokens = folder.path().join("tokens.json");
    let out = folder.path().join("logits.npy");
    std::fs::write(&tokens, serde_json::json!({ "tokens": recorded.tokens }).to_string()).unwrap();
    minke(&format!("logits {options}"))
        .model(&recorded.model)
        .arg("--tokens")
        .arg(tokens)
        .arg("--out")
        .arg(&out)
        .stdout();
    read_npy(&out)
}

fn check_exact(recorded: &Recorded, device: &Device, prefills: &[usize]) {
    for prefill in prefills {
        recorded.assert_exact(&compute(
            recorded,
            &format!("{} --precision exact --prefill {prefill}", device.flags()),
        ));
    }
    let mut engine = engine(&recorded.model, [device.open()], &settings(|_| {}));
    assert_eq!(
        engine.continuation(&recorded.tokens, recorded.continuation.len()).tokens,
        recorded.continuation
    );
}

fn check_fast(recorded: &Recorded, device: &Device) {
    let found = compute(
        recorded,
        &format!("{} --precision fast --prefill {}", device.flags(), recorded.tokens.len() - 100),
    );
    recorded.assert_close(&found, 0..found.len());
}

fn the_fixture_is_close_with_an_f16_cache(device: &Device) {
    check_fast(&Recorded::from_fixture(fixture("v4"), "v4"), device);
}

fn taps_match_the_trace(device: &Device) {
    let recorded = Recorded::v4_tiny("official");
    let folder = reference("reference/v4-tiny");
    let positions: Vec<usize> =
        from_value(read_json(&folder.join("tokens.json"))["trace_positions"].clone()).unwrap();
    assert!(!positions.is_empty());
    let trace = read_safetensors(&folder.join("trace.safetensors"));
    let report_at = |position| if positions.contains(&position) { Report::Taps } else { Report::Nothing };
    let tokens = recorded
        .tokens
        .iter()
        .enumerate()
        .map(|(position, &id)| Token::new(id, Phase::Prefill, report_at(position)));

    let mut engine = engine(&recorded.model, [device.open()], &settings(|_| {}));
    engine.start(Request { tokens: tokens.collect(), ..Request::default() });
    let taps = |(_, event)| if let Event::Logits { taps, .. } = event { Some(taps) } else { None };
    let tapped: Vec<_> = engine.drain().into_iter().filter_map(taps).collect();
    assert_eq!(tapped.iter().map(Vec::len).collect::<Vec<_>>(), vec![4; positions.len()]);
    for (index, taps) in tapped.iter().enumerate() {
        for (name, streams) in taps {
            let expected = trace.tensor(name).unwrap().to_f32();
            assert!(distance(&expected[index * streams.len()..][..streams.len()], streams) < EXACT, "{name}");
        }
    }
}

fn smollm2_says_what_transformers_says(device: &Device) {
    let answers = read_json(&fixture("smollm2.json"));
    let answers = answers.as_array().unwrap();
    assert!(!answers.is_empty());
    for answer in answers {
        let prompt = answer["prompt"].as_str().unwrap();
        assert_eq!(
            minke(&format!("tokenize -m {SMOLLM2} --offline --chat")).arg(prompt).ids(),
            from_value::<Vec<u32>>(answer["tokens"].clone()).unwrap()
        );
        let options = format!(
            "run -m {SMOLLM2} --offline {} --precision exact --temp 0 -c 256 -n {}",
            device.flags(),
            answer["max_tokens"]
        );
        assert_eq!(minke(&options).arg(prompt).stdout(), format!("{}\n", answer["text"].as_str().unwrap()));
    }
}
