//! The embedding fixture against sentence-transformers, on both backends.

use std::path::Path;

use minke_formats::Checkpoint;
use minke_runtime::{EmbeddingOptions, Event, OpenModel, Overrides};
use minke_testing::embeddings::{MODEL, assert_close, copy_with_pooling, texts};
use minke_testing::{Device, bits, fixture, program, scratch, settings};
use pollster::block_on;
use serde_json::json;

use crate::common::serve;
use crate::support::{Need, client, example};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    for file in [MODEL, "qwen3-embedding.gguf"] {
        suite.on_both(&format!("embeddings::fixture/{file}"), &[], move |device| {
            assert_close(&embed(&fixture(file), device, 512, 4), "last");
        });
    }
    tests!(suite.on_both([]): a_mean_is_the_same_in_any_chunks_and_batches);
    tests!(suite.add([Need::Clients]): the_openai_sdk_embeds);
    tests!(suite.add([Need::Examples]): the_example_runs);
}

fn embed(model: &Path, device: &Device, chunk: usize, sequences: usize) -> Vec<Vec<f32>> {
    let settings = settings(|s| {
        s.context = Some(512);
        s.chunk = chunk;
        s.sequences = sequences;
        s.pool = 2048;
    });
    let model = OpenModel::new(Checkpoint::open(model).unwrap(), Overrides::default()).unwrap();
    let mut runtime = block_on(model.load_on(device.open(), &settings)).unwrap();
    let inputs = texts().into_iter().map(Into::into).collect();
    let request = runtime.input().embedding_request(inputs, &EmbeddingOptions::default(), 512).unwrap();
    runtime.submit_embedding(request).unwrap();
    loop {
        match block_on(runtime.step()).pop() {
            None => assert!(!runtime.is_idle()),
            Some((_, Event::Embedded { vectors, .. })) => return vectors,
            Some((_, event)) => panic!("{event:?}"),
        }
    }
}

fn a_mean_is_the_same_in_any_chunks_and_batches(device: &Device) {
    let folder = scratch();
    copy_with_pooling(folder.path(), &json!({ "pooling_mode": "mean" }));
    let together = embed(folder.path(), device, 512, 4);
    assert_close(&together, "mean");
    assert_eq!(bits(&embed(folder.path(), device, 37, 1)), bits(&together));
}

fn the_openai_sdk_embeds() {
    let server = serve(&fixture(MODEL), "--api-key secret --precision exact");
    client("embeddings.py").arg(format!("http://{}", server.address)).stdout();
}

fn the_example_runs() {
    let output = program(example("embed")).arg(fixture(MODEL)).stdout();
    let similarity = |line: &str| line.split(' ').next().unwrap().parse::<f32>().unwrap();
    let similarities = Vec::from_iter(output.lines().map(similarity));
    assert!(matches!(similarities[..], [a, b] if a != b && a.abs().max(b.abs()) < 1.0), "{output}");
}
