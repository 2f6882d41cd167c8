//! Images: from files to patches, through the vision encoder, and into the prefix cache.

use std::fs;

use minke_engine::{Event, Request};
use minke_image::Image;
use minke_testing::vision::{TINY_GEOMETRY, load_with_vision, read_image};
use minke_testing::{
    Device, Driver, Outcome, bits, engine_with_vision, fixture, greedy, on_disk, random_tokens, scoring,
    scratch, settings, synth,
};

/// A request of nine tokens, an image and five more tokens, for the last token's logits.
fn showing(image: Image) -> Request {
    let ids = random_tokens(0, 14 + image.plan().tokens());
    Request { images: vec![(9, image)], boundaries: vec![9], ..scoring(&ids, ids.len(), ids.len() - 1) }
}

#[test]
fn the_cache_keys_on_pixels() {
    let folder = scratch();
    let cache = scratch();
    let model = synth(folder.path(), "--preset v41-tiny");
    let open = || on_disk(load_with_vision(&model, &Device::Cpu, |_| {}), cache.path());
    let [grey, deep] =
        ["grey", "deep"].map(|name| read_image(&fixture(&format!("images/{name}.png")), TINY_GEOMETRY));
    let padded = [fs::read(fixture("images/grey.png")).unwrap(), vec![0; 9]].concat();
    let mut engine = open();
    let all_but_one = 13 + grey.plan().tokens();
    assert_eq!(grey.plan(), deep.plan());

    let cold = engine.serve(showing(grey.clone()));
    let other = engine.serve(showing(deep));
    assert!(other.cached == 9 && other.logits != cold.logits);
    for again in [
        engine.serve(showing(Image::read(padded, TINY_GEOMETRY).unwrap())),
        open().serve(showing(grey.clone())),
    ] {
        assert_eq!((again.cached, bits(&again.logits)), (all_but_one, bits(&cold.logits)));
    }
    assert_eq!(engine.serve(Request { images: Vec::new(), ..showing(grey.clone()) }).cached, 9);

    // The file's last bytes belong to the embedding of an image marker token.
    let mut retrained = fs::read(fixture("mmproj.gguf")).unwrap();
    let path = folder.path().join("other.gguf");
    *retrained.last_mut().unwrap() ^= 0x80;
    fs::write(&path, retrained).unwrap();
    let engine = engine_with_vision(&model, Some(&path), [Device::Cpu.open()], &settings(|_| {}));
    assert_eq!(on_disk(engine, cache.path()).serve(showing(grey)).cached, 0);
}

#[test]
fn an_image_stalls_no_other_sequence_and_is_batch_invariant() {
    let folder = scratch();
    let model = synth(folder.path(), "--preset v41-tiny");
    let [large, small] =
        ["picture.png", "images/small.png"].map(|name| read_image(&fixture(name), TINY_GEOMETRY));
    let alone = [&large, &small]
        .map(|image| load_with_vision(&model, &Device::Cpu, |_| {}).serve(showing(image.clone())).logits);

    let mut engine = load_with_vision(&model, &Device::Cpu, |s| {
        s.sequences = 4;
        s.chunk = 37;
    });
    let talker = engine.start(Request::answer(&[1, 2, 3], greedy(40)));
    let [cancelled, first, second] =
        [&small, &large, &small].map(|image| engine.start(showing(image.clone())));
    let mut events = engine.steps(3);
    engine.cancel(cancelled);
    events.extend(engine.steps(7));
    assert_eq!(Outcome::of(talker, &events).tokens.len(), 10);
    assert!(
        !events.iter().any(|(id, event)| *id == first && matches!(event, Event::Prefilled { done: 10.. }))
    );
    events.extend(engine.drain());
    assert!([first, second].map(|id| Outcome::of(id, &events).logits) == alone);
}

#[test]
fn forks_and_snapshots_within_an_image_change_no_bit() {
    let folder = scratch();
    let model = synth(folder.path(), "--preset v41-tiny");
    let large = read_image(&fixture("picture.png"), TINY_GEOMETRY);
    let cold = load_with_vision(&model, &Device::Cpu, |_| {}).serve(showing(large.clone())).logits;

    let mut engine = load_with_vision(&model, &Device::Cpu, |s| {
        s.sequences = 2;
        s.chunk = 20;
        s.snapshot_interval = 60;
    });
    let cancelled = engine.start(showing(large.clone()));
    while !engine.steps(1).iter().any(|(_, event)| matches!(event, Event::Prefilled { done: 70.. })) {}
    engine.cancel(cancelled);
    engine.drain();
    let choices = vec![greedy(3).into(), greedy(3).into()];
    let forks = engine.submit(Request { choices, ..showing(large) }).unwrap();
    let events = engine.drain();
    let [first, second] = [0, 1].map(|fork| Outcome::of(forks[fork], &events));
    assert!((60..100).contains(&first.cached) && second.cached == 183, "{} {}", first.cached, second.cached);
    assert!(first.logits == cold && second.logits == cold && first.tokens == second.tokens);
}
