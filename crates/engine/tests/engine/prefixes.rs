//! The prefix cache, in memory and on disk: what it saves, and what may happen to its folder.

use std::fs;
use std::path::Path;

use minke_engine::{Request, Reuse};
use minke_graph::CacheType;
use minke_testing::prefixes::load_with_disk_cache;
use minke_testing::{
    Device, Disk, Driver, Outcome, bits, engine, files_under, fixture, greedy, on_disk, random_tokens,
    scoring, scratch, settings, synth,
};

#[test]
fn generated_tokens_count_unless_reuse_is_strict() {
    for (reuse, expected) in [(Reuse::All, 49), (Reuse::Matching, 49), (Reuse::Strict, 39), (Reuse::Off, 0)] {
        let folder = scratch();
        let prompt = random_tokens(0, 40);
        let start = || load_with_disk_cache(&fixture("v4"), &Device::Cpu, folder.path(), reuse);
        let next = [prompt.clone(), start().continuation(&prompt, 10).tokens, vec![1, 2]].concat();
        assert_eq!(start().continuation(&next, 1).cached, expected);
    }
}

#[test]
fn entries_follow_the_models_content_and_the_cache_type() {
    let cache = scratch();
    let here = scratch();
    let there = scratch();
    let cached = |model: &Path, cache_type| {
        let engine = engine(model, [Device::Cpu.open()], &settings(|s| s.cache_type = cache_type));
        on_disk(engine, cache.path()).continuation(&random_tokens(0, 9), 1).cached
    };
    let model = synth(here.path(), "--seed 1");
    let renamed = there.path().join("other-name.gguf");
    fs::copy(&model, &renamed).unwrap();
    assert_eq!(
        [cached(&model, CacheType::F16), cached(&renamed, CacheType::F16), cached(&model, CacheType::Packed)],
        [0, 8, 0]
    );
    assert_eq!(cached(&synth(here.path(), "--seed 2"), CacheType::F16), 0);
}

/// The default chunk follows free memory, so it may differ from one run to the next.
#[test]
fn entries_are_found_whatever_the_chunk() {
    let folder = scratch();
    let ids = random_tokens(0, 600);
    let run = |chunk, known| {
        let engine = engine(&fixture("v4"), [Device::Cpu.open()], &settings(|s| s.chunk = chunk));
        on_disk(engine, folder.path()).continuation(&ids[..known], 4)
    };
    let outcomes = [run(512, 300), run(2048, 600), run(512, 600)];
    assert_eq!(outcomes.each_ref().map(|outcome| outcome.cached), [0, 299, 599]);
    assert_eq!(outcomes[1].tokens, outcomes[2].tokens);
}

#[test]
fn a_damaged_entry_is_computed_again() {
    let folder = scratch();
    let ids = random_tokens(0, 300);
    let run = || {
        load_with_disk_cache(&fixture("v4"), &Device::Cpu, folder.path(), Reuse::All)
            .serve(scoring(&ids, 300, 299))
    };
    let expected = bits(&run().logits);
    let damages: [fn(&Path); 4] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::write(file, &fs::read(file).unwrap()[..1000]).unwrap(),
        |file| {
            fs::write(
                file,
                Vec::from_iter(
                    (0..).zip(fs::read(file).unwrap()).map(|(at, byte)| byte ^ u8::from(at == 999)),
                ),
            )
            .unwrap()
        },
        |file| fs::write(file, "a file of some other program").unwrap(),
    ];
    for (namespace, damage) in
        ["-pages", "-states"].into_iter().flat_map(|namespace| damages.map(|damage| (namespace, damage)))
    {
        for file in files_under(folder.path()) {
            if file.to_string_lossy().contains(namespace) {
                damage(&file);
            }
        }
        let recomputed = run();
        let healed = run();
        assert_eq!((recomputed.cached, healed.cached), (0, 299), "{namespace}");
        assert!(bits(&recomputed.logits) == expected && bits(&healed.logits) == expected, "{namespace}");
    }
}

#[test]
fn a_hit_on_disk_stalls_no_other_sequence() {
    let folder = scratch();
    let ids = random_tokens(0, 900);
    let settings = settings(|s| {
        s.sequences = 2;
        s.pool = 2048;
        s.disk_pages_per_step = 1;
    });
    let start = || on_disk(engine(&fixture("v4"), [Device::Cpu.open()], &settings), folder.path());
    let expected = start().continuation(&ids, 3).tokens;
    let mut engine = start();
    let [short, long] = [&[1][..], &ids].map(|ids| engine.start(Request::answer(ids, greedy(3))));
    let early = engine.steps(2);
    assert!(Outcome::of(short, &early).tokens.len() == 2 && early.iter().all(|(id, _)| *id != long));
    let outcome = Outcome::of(long, &engine.drain());
    assert_eq!((outcome.cached, outcome.tokens), (899, expected));
}

/// The folder has room for about ten snapshots, and each request adds two.
#[test]
fn a_snapshot_that_keeps_being_hit_stays_on_disk() {
    let folder = scratch();
    let cached = |number: u64| {
        let engine = engine(&fixture("v4"), [Device::Cpu.open()], &settings(|_| {}));
        let mut engine = Disk::open(folder.path(), 2_000_000).attach(engine);
        let ids = [random_tokens(0, 300), random_tokens(1 + number, 5)].concat();
        engine.serve(Request { boundaries: vec![300], ..Request::answer(&ids, greedy(2)) }).cached
    };
    assert_eq!(Vec::from_iter((0..12).map(cached))[1..], [300; 11]);
    assert!(files_under(&folder.path().join("prefixes-v1")).len() < 20);
}

#[test]
fn work_on_the_disk_grows_with_the_context_and_no_faster() {
    let folder = scratch();
    let model = synth(folder.path(), "--layers 0");
    let operations = |tokens: usize| {
        let settings = settings(|s| {
            s.context = Some(16_384);
            s.snapshot_interval = 256;
        });
        let disk = Disk::open(&folder.path().join(tokens.to_string()), 1 << 30);
        disk.attach(engine(&model, [Device::Cpu.open()], &settings))
            .continuation(&random_tokens(0, tokens), 1);
        disk.operations.load(std::sync::atomic::Ordering::Relaxed)
    };
    let [short, long] = [1024, 10_240].map(operations);
    assert!(short > 8 && long <= 12 * short, "{short} and {long}");
}
