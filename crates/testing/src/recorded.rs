//! Logits and greedy tokens that other implementations computed, and the tolerances for comparing with them.

use std::ops::Range;
use std::path::PathBuf;

use serde_json::from_value;

use crate::{distance, fixture, read_json, read_npy, read_safetensors, reference};

/// Outside implementations agree with each other to 5e-5 in F32, and the smallest known fault moves logits by 2e-3.
pub const EXACT: f32 = 1e-3;

/// What another implementation computed for a model and a token sequence.
pub struct Recorded {
    pub model: PathBuf,
    pub tokens: Vec<u32>,
    /// Each position whose logits were recorded, with those logits.
    pub logits: Vec<(usize, Vec<f32>)>,
    argmax: Vec<usize>,
    /// The greedy tokens that follow `tokens`.
    pub continuation: Vec<u32>,
}

fn argmax(row: &[f32]) -> usize {
    (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap()
}

impl Recorded {
    /// What the fixture `NAME.expected.safetensors` records for `model`.
    pub fn from_fixture(model: PathBuf, name: &str) -> Self {
        let file = read_safetensors(&fixture(&format!("{name}.expected.safetensors")));
        let ids =
            |name| file.tensor(name).unwrap().to_i64().unwrap().into_iter().map(|id| id as u32).collect();
        let logits = file.tensor("logits").unwrap();
        let logits: Vec<_> = logits.to_f32().chunks(logits.cols()).map(<[f32]>::to_vec).enumerate().collect();
        let argmax = logits.iter().map(|(_, row)| argmax(row)).collect();
        Self { model, tokens: ids("tokens"), logits, argmax, continuation: ids("continuation") }
    }

    /// What `transformers` computed for the tiny V4 of the reference data. `file` is one of that model's formats.
    pub fn v4_tiny(file: &str) -> Self {
        let folder = reference("reference/v4-tiny");
        let json = read_json(&folder.join("tokens.json"));
        let positions: Vec<usize> = from_value(json["positions"].clone()).unwrap();
        // MLX quantised the weights again, and only their logits are recorded.
        let (logits, continuation) = match file {
            "mlx" => ("logits.transformers.mlx.npy", Vec::new()),
            _ => ("logits.transformers.npy", from_value(json["greedy_continuation"].clone()).unwrap()),
        };
        let rows = read_npy(&folder.join(logits));
        assert_eq!(rows.len(), positions.len());
        Self {
            model: folder.join(file),
            tokens: from_value(json["tokens"].clone()).unwrap(),
            logits: positions.into_iter().zip(rows).collect(),
            argmax: from_value(json["argmax"].clone()).unwrap(),
            continuation,
        }
    }

    /// What mlx-vlm computed for the tiny V4.1 of the reference data. `file` is one of that model's formats.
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

    /// Checks these positions against the tolerance of the default precision. Rounding flips near-ties in top-k selection
    /// and MoE routing, so single positions may be far off.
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
