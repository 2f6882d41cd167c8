//! Reusing, rewinding and forking a sequence's cache never changes what it computes.

use minke_engine::{Error, Event, Token, Want};
use minke_formats::Checkpoint;
use minke_graph::Class::{Output, Prompt};
use pollster::block_on;

use crate::support::{Device, Driver, bits, engine, fixture, random_tokens, settings};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]):
        a_new_prompt_reuses_what_the_cache_can_still_reach,
        forks_share_pages_and_never_write_them,
        an_embedding_stands_in_for_its_token,
    );
    tests!(suite.add([]): misuse_is_an_error);
}

fn a_new_prompt_reuses_what_the_cache_can_still_reach(device: &Device) {
    let mut engine = engine(&fixture("v4"), [device.open()], &settings(|s| (s.sequences, s.chunk) = (2, 16)));
    let (sequence, first) = (engine.open().unwrap(), random_tokens(0, 262));
    // Generates, and checks the state that this leaves against a cold run.
    let mut turn = |prompt: &[u32], answer: usize| {
        let (tokens, cached) = engine.continuation(sequence, prompt, answer);
        let warm = engine.feed(sequence, &tokens[answer - 1..], Output);
        let cold = engine.logits(&[prompt, &tokens].concat(), prompt.len());
        assert!(bits(&warm) == bits(&cold[cold.len() - 1..]), "with {cached} tokens cached");
        cached
    };
    let changed = |at: usize| [&first[..at], &[first[at] ^ 1, 7, 7]].concat();

    assert_eq!(turn(&first, 40), 0);
    // The rings have moved on, but the turn's snapshot is just before the prompt's last token.
    assert_eq!(turn(&changed(261), 2), 261);
    // Nothing before a restored snapshot is kept.
    assert_eq!(turn(&changed(260), 2), 0);
    // Within the rings' slack, and back over a page's edge.
    assert_eq!(turn(&changed(254), 2), 254);
    assert_eq!(turn(&changed(100), 2), 0);
}

fn forks_share_pages_and_never_write_them(device: &Device) {
    for model in ["v4", "llama"] {
        let settings = settings(|s| (s.sequences, s.chunk, s.context) = (2, 32, Some(512)));
        let mut engine = engine(&fixture(model), [device.open()], &settings);
        let (tokens, parent, child) = (random_tokens(0, 270), engine.open().unwrap(), engine.open().unwrap());
        let expected = engine.feed(parent, &tokens, Prompt);
        let snapshot = block_on(engine.snapshot(parent, 261)).unwrap();

        // The parent goes back into the page that the snapshot holds, and overwrites its own copy.
        let other = [&tokens[..250], &random_tokens(1, 20)].concat();
        assert_eq!(engine.continuation(parent, &other, 1).1, 250);
        engine.restore(child, &snapshot).unwrap();
        assert!(
            bits(&engine.feed(child, &tokens[261..], Prompt)) == bits(&expected[261..]),
            "{model}: the child"
        );

        let continued = engine.feed(parent, &[5], Output);
        engine.close(child);
        drop(snapshot);
        assert!(
            bits(&continued) == bits(&engine.logits(&[other, vec![5]].concat(), 270)[270..]),
            "{model}: the parent"
        );
    }
}

fn an_embedding_stands_in_for_its_token(device: &Device) {
    let mut engine = engine(&fixture("llama"), [device.open()], &settings(|_| {}));
    let expected = engine.logits(&[4, 9, 6], 3);
    let mut embedding = vec![0.0; engine.model().hidden];
    Checkpoint::open(&fixture("llama"))
        .unwrap()
        .tensor("model.embed_tokens.weight")
        .unwrap()
        .decode_row(9, &mut embedding);

    let sequence = engine.open().unwrap();
    let given = Token { embedding: Some(embedding.into()), ..Token::new(0, Prompt, Want::Nothing) };
    engine
        .append(
            sequence,
            vec![Token::new(4, Prompt, Want::Nothing), given, Token::new(6, Prompt, Want::Logits)],
        )
        .unwrap();
    assert!(matches!(engine.drain().last(), Some(Event::Logits { logits, .. }) if *logits == expected[2]));
}

fn misuse_is_an_error() {
    let load =
        || engine(&fixture("v4"), [Device::Cpu.open()], &settings(|s| (s.chunk, s.context) = (8, Some(256))));
    let (mut engine, mut other) = (load(), load());
    let sequence = engine.open().unwrap();
    assert!(matches!(engine.open(), Err(Error::NoFreeSequence(1))));
    let short = Token { embedding: Some([0.0; 3].into()), ..Token::new(0, Prompt, Want::Nothing) };
    assert!(matches!(engine.append(sequence, vec![short]), Err(Error::BadEmbedding { .. })));

    engine.feed(sequence, &random_tokens(0, 256), Prompt);
    assert!(matches!(block_on(engine.snapshot(sequence, 100)), Err(Error::StateGone(100))));
    let (snapshot, foreign) = (block_on(engine.snapshot(sequence, 256)).unwrap(), other.open().unwrap());
    assert!(matches!(other.restore(foreign, &snapshot), Err(Error::ForeignSnapshot)));

    // The snapshot holds the only page.
    engine.close(sequence);
    let sequence = engine.open().unwrap();
    engine.queue(sequence, &[1], Prompt);
    assert!(matches!(block_on(engine.step()), Err(Error::NoFreePage)));
    drop(snapshot);
    assert_eq!(engine.drain().len(), 2);
}
