//! DSpark and MTP: their maths against mlx-vlm and llama.cpp, and the files that they come in.

use std::path::Path;

use minke_engine::Reuse;
use minke_formats::Checkpoint;
use minke_testing::drafters::drafts;
use minke_testing::{
    Device, EXACT, distance, fixture, read_json, read_safetensors, reference, scratch, synth,
};

use crate::Suite;
use crate::support::Need;

pub fn register(suite: &mut Suite) {
    for (preset, kind) in [("tiny", "dspark"), ("tiny", "mtp"), ("v41-tiny", "dspark")] {
        suite.on_both(&format!("drafters::fixture/{preset}-{kind}"), &[], move |device| {
            let folder = scratch();
            let name = format!("{preset}-{kind}.expected.safetensors");
            let model =
                synth(folder.path(), &format!("--preset {preset} --recipe official --drafter {kind}"));
            let expected = read_safetensors(&fixture(&name));
            compare(
                [&model, &model],
                device,
                &integers(&expected, "tokens"),
                &expected,
                (kind == "dspark").then_some(&expected),
            );
        });
    }
    for (model, drafter) in [("safetensors", "safetensors"), ("gguf/model.gguf", "gguf/dspark.gguf")] {
        suite.on_both(&format!("drafters::v41_tiny/{drafter}"), &[Need::Reference], move |device| {
            let path = |name: &str| reference("reference/v41-tiny").join(name);
            let tokens: Vec<u32> =
                serde_json::from_value(read_json(&path("expected/tokens.json"))["tokens"].take()).unwrap();
            let [logits, confidence] = ["dspark", "dspark_confidence.llama_cpp"]
                .map(|name| read_safetensors(&path(&format!("expected/{name}.safetensors"))));
            compare([&path(model), &path(drafter)], device, &tokens, &logits, Some(&confidence));
        });
    }
}

fn integers(file: &Checkpoint, name: &str) -> Vec<u32> {
    file.tensor(name).unwrap().to_i64().unwrap().into_iter().map(|id| id as u32).collect()
}

fn compare(
    files: [&Path; 2],
    device: &Device,
    ids: &[u32],
    expected: &Checkpoint,
    confidence_file: Option<&Checkpoint>,
) {
    let found = drafts(files, device, ids, &integers(expected, "anchor_positions"), Reuse::All).concat();
    let logits = Vec::from_iter(found.iter().flat_map(|drafted| drafted.logits.clone()));
    let worst = distance(&logits, &expected.tensor("draft_logits").unwrap().to_f32());
    assert!(worst < EXACT, "{worst}");
    assert_eq!(Vec::from_iter(found.iter().map(|drafted| drafted.token)), integers(expected, "draft_tokens"));
    if let Some(file) = confidence_file {
        let confidences = Vec::from_iter(found.iter().map(|drafted| drafted.confidence));
        let worst = distance(&confidences, &file.tensor("confidence").unwrap().to_f32());
        assert!(worst < EXACT, "{worst}");
    }
}
