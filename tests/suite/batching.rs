//! Scheduling and continuous batching: the queue, chunked prefill, forks, preemption and cancellation.

use minke_engine::{Error, Report, Token};
use minke_formats::Checkpoint;
use minke_graph::Phase::Prefill;
use minke_testing::{Device, Driver, engine, fixture, scoring, settings};

use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): an_embedding_stands_in_for_its_token);
}

fn an_embedding_stands_in_for_its_token(device: &Device) {
    let mut engine = engine(&fixture("llama"), [device.open()], &settings(|_| {}));
    let mut embedding = vec![0.0; engine.model().hidden];
    let checkpoint = Checkpoint::open(&fixture("llama")).unwrap();
    checkpoint.tensor("model.embed_tokens.weight").unwrap().decode_row(9, &mut embedding);
    let with = |embedding: &[f32]| {
        let mut request = scoring(&[4, 0, 6], 3, 2);
        request.tokens[1] =
            Token { embedding: Some(embedding.into()), ..Token::new(0, Prefill, Report::Nothing) };
        request
    };
    // The prefix cache now has the same token ids, which must not stand in for the embedding.
    engine.continuation(&[4, 0, 6], 1);
    assert!(engine.serve(with(&embedding)).logits == engine.logits(&[4, 9, 6], 3)[2..]);
    assert!(matches!(engine.submit(with(&[0.0; 3])), Err(Error::BadEmbedding { .. })));
}
