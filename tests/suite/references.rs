//! Whole models against `transformers`, and V4.1 against mlx-vlm.

use std::ops::Range;
use std::path::PathBuf;

use minke_engine::{Event, Report, Request, Token};
use minke_graph::Phase;
use serde_json::from_value;

use crate::support::{
    Device, Driver, Need, distance, engine, fixture, minke, read_json, read_npy, read_safetensors, reference,
    scratch, settings, synth,
};
use crate::{Suite, tests};

/// Outside implementations agree with each other to 5e-5 in F32, and the smallest known fault moves logits by 2e-3.
pub const EXACT: f32 = 1e-3;

pub fn register(suite: &mut Suite) {
    let recipes = ["synth-q2", "synth-mxfp4", "synth-hf2q-q2", "synth-ud-q2_k_xl", "synth-mlx-2bit-dq"];
    for name in ["v4", "saved", "saved-native", "llama", "llama.gguf"].into_iter().chain(recipes) {
        let test = move |device: &Device| {
            let folder = scratch();
            let model = name
                .strip_prefix("synth-")
                .map_or(fixture(name), |recipe| synth(folder.path(), &format!("--recipe {recipe}")));
            Recorded::own(model, name.trim_end_matches(".gguf").trim_end_matches("-native"))
                .check_exact(device, &[250]);
        };
        match name {
            "v4" | "llama" | "synth-q2" => suite.on_all(&format!("references::fixture/{name}"), &[], test),
            _ => suite.on_both(&format!("references::fixture/{name}"), &[], test),
        }
    }
    // Their YaRN starts from 64 positions.
    for (file, name) in [("v2", "v2"), ("v2.gguf", "v2"), ("v2-old.gguf", "v2"), ("v2-ranked", "v2-ranked")] {
        suite.on_both(&format!("references::fixture/{file}"), &[], move |device| {
            let recorded = Recorded::own(fixture(file), name);
            recorded.check_exact(device, &[recorded.tokens.len() - 12]);
        });
    }
    for file in ["official", "bf16.gguf", "mlx"] {
        suite.on_both(&format!("references::v4_tiny/{file}/exact"), &[Need::Reference], move |device| {
            Recorded::v4_tiny(file).check_exact(device, &[usize::MAX, 0]);
        });
    }
    for file in ["official", "bf16.gguf"] {
        suite.on_both(&format!("references::v4_tiny/{file}/fast"), &[Need::Reference], move |device| {
            Recorded::v4_tiny(file).check_fast(device);
        });
    }
    suite.on_both("references::fixture/synth-v41", &[], |device| {
        let folder = scratch();
        let model = synth(folder.path(), "--preset v41-tiny --recipe official");
        Recorded::own(model, "synth-v41").check_exact(device, &[150]);
    });
    for file in ["safetensors", "gguf/model.gguf", "gguf-split-mxfp8"] {
        suite.on_both(&format!("references::v41_tiny/{file}"), &[Need::Reference], move |device| {
            // Decoding is slow on a software adapter, and the spellings differ only in how they load.
            let in_full = file == "safetensors" || matches!(device, Device::Cpu);
            Recorded::v41_tiny(file).check_exact(device, if in_full { &[usize::MAX, 0] } else { &[380] });
        });
    }
    tests!(suite.on_both([]): the_fixture_is_close_with_an_f16_cache);
    tests!(suite.on_both([Need::Reference]): taps_match_the_trace);
    tests!(suite.on_both([Need::SmolLm2]): smollm2_says_what_transformers_says);
}

/// What another implementation made of a model.
pub struct Recorded {
    pub model: PathBuf,
    pub tokens: Vec<u32>,
    /// The positions that have logits.
    pub logits: Vec<(usize, Vec<f32>)>,
    argmax: Vec<usize>,
    continuation: Vec<u32>,
}

fn argmax(row: &[f32]) -> usize {
    (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap()
}

impl Recorded {
    pub fn own(model: PathBuf, name: &str) -> Self {
        let file = read_safetensors(&fixture(&format!("{name}.expected.safetensors")));
        let ids =
            |name| file.tensor(name).unwrap().to_i64().unwrap().into_iter().map(|id| id as u32).collect();
        let logits = file.tensor("logits").unwrap();
        let logits: Vec<_> = logits.to_f32().chunks(logits.cols()).map(<[f32]>::to_vec).enumerate().collect();
        let argmax = logits.iter().map(|(_, row)| argmax(row)).collect();
        Self { model, tokens: ids("tokens"), logits, argmax, continuation: ids("continuation") }
    }

    pub fn v4_tiny(file: &str) -> Self {
        let folder = reference("reference/v4-tiny");
        let json = read_json(&folder.join("tokens.json"));
        let positions: Vec<usize> = from_value(json["positions"].clone()).unwrap();
        // MLX quantised the weights again, and only their logits are recorded.
        let (logits, continuation) = match file {
            "mlx" => ("logits.transformers.mlx.npy", Vec::new()),
            _ => ("logits.transformers.npy", from_value(json["greedy_continuation"].clone()).unwrap()),
        };
        Self {
            model: folder.join(file),
            tokens: from_value(json["tokens"].clone()).unwrap(),
            logits: positions.into_iter().zip(read_npy(&folder.join(logits))).collect(),
            argmax: from_value(json["argmax"].clone()).unwrap(),
            continuation,
        }
    }

    pub fn v41_tiny(file: &str) -> Self {
        let folder = reference("reference/v41-tiny");
        let json = read_json(&folder.join("expected/tokens.json"));
        let logits = read_npy(&folder.join("expected/logits.npy"));
        Self {
            model: folder.join(file),
            tokens: from_value(json["tokens"].clone()).unwrap(),
            argmax: logits.iter().map(|row| argmax(row)).collect(),
            logits: logits.into_iter().enumerate().collect(),
            continuation: from_value(json["greedy_continuation"].clone()).unwrap(),
        }
    }

    /// Runs `minke logits`.
    pub fn compute(&self, options: &str) -> Vec<Vec<f32>> {
        let folder = scratch();
        let (tokens, out) = (folder.path().join("tokens.json"), folder.path().join("logits.npy"));
        std::fs::write(&tokens, serde_json::json!({ "tokens": self.tokens }).to_string()).unwrap();
        minke(&format!("logits {options}"))
            .model(&self.model)
            .arg("--tokens")
            .arg(tokens)
            .arg("--out")
            .arg(&out)
            .stdout();
        read_npy(&out)
    }

    /// The largest error at each of these positions that is recorded, ascending.
    fn errors(&self, found: &[Vec<f32>], positions: Range<usize>) -> Vec<f32> {
        let recorded = self.logits.iter().filter(|(position, _)| positions.contains(position));
        let mut errors = Vec::from_iter(recorded.map(|(position, row)| distance(row, &found[*position])));
        errors.sort_by(f32::total_cmp);
        errors
    }

    #[track_caller]
    pub fn assert_exact(&self, found: &[Vec<f32>]) {
        let worst = self.errors(found, 0..usize::MAX).pop().unwrap();
        assert!(worst < EXACT, "off by {worst}");
    }

    fn check_exact(&self, device: &Device, prefills: &[usize]) {
        for prefill in prefills {
            self.assert_exact(
                &self.compute(&format!("{} --precision exact --prefill {prefill}", device.flags())),
            );
        }
        let mut engine = engine(&self.model, [device.open()], &settings(|_| {}));
        assert_eq!(engine.continuation(&self.tokens, self.continuation.len()).tokens, self.continuation);
    }

    fn check_fast(&self, device: &Device) {
        let found = self.compute(&format!("{} --prefill {}", device.flags(), self.tokens.len() - 100));
        self.assert_close(&found, 0..found.len());
    }

    /// Holds some positions to the tolerance of the default precision. Rounding flips near-ties in selection and routing, so
    /// single ones may be far off.
    #[track_caller]
    pub fn assert_close(&self, found: &[Vec<f32>], positions: Range<usize>) {
        let errors = self.errors(found, positions.clone());
        let median = errors[errors.len() / 2];
        let agreeing =
            positions.clone().filter(|&position| argmax(&found[position]) == self.argmax[position]).count();
        let figures =
            format!("at {positions:?}, the median error is {median:.1e} and {agreeing} argmaxes agree");
        println!("{figures}");
        assert!(median < 0.03 && 100 * agreeing >= 97 * positions.len(), "{figures}");
    }
}

fn the_fixture_is_close_with_an_f16_cache(device: &Device) {
    Recorded::own(fixture("v4"), "v4").check_fast(device);
}

fn taps_match_the_trace(device: &Device) {
    let (recorded, folder) = (Recorded::v4_tiny("official"), reference("reference/v4-tiny"));
    let positions: Vec<usize> =
        from_value(read_json(&folder.join("tokens.json"))["trace_positions"].clone()).unwrap();
    let trace = read_safetensors(&folder.join("trace.safetensors"));
    let want = |position| if positions.contains(&position) { Report::Taps } else { Report::Nothing };
    let tokens = recorded
        .tokens
        .iter()
        .enumerate()
        .map(|(position, &id)| Token::new(id, Phase::Prefill, want(position)));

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
    for answer in read_json(&fixture("smollm2.json")).as_array().unwrap() {
        let prompt = answer["prompt"].as_str().unwrap();
        assert_eq!(
            minke("tokenize --offline --chat").arg(prompt).ids(),
            from_value::<Vec<u32>>(answer["tokens"].clone()).unwrap()
        );
        let options = format!(
            "run --offline {} --precision exact --temp 0 -c 256 -n {}",
            device.flags(),
            answer["max_tokens"]
        );
        assert_eq!(minke(&options).arg(prompt).stdout(), format!("{}\n", answer["text"].as_str().unwrap()));
    }
}
