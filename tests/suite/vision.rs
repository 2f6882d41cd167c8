//! Images: from files to patches, through the tower, and into the prefix cache.

use std::fs;
use std::path::{Path, PathBuf};

use minke_engine::{Engine, Event, Request, Settings};
use minke_image::{Geometry, Image};
use pollster::block_on;

use crate::references::EXACT;
use crate::support::{
    Device, Driver, Need, Outcome, bits, distance, files_under, fixture, greedy, minke, on_disk,
    random_tokens, read_json, read_safetensors, reference, scoring, scratch, seeing, settings, synth,
};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Reference]): plans_are_deepseeks);
    tests!(suite.on_both([Need::Reference]): an_image_prompt_has_the_references_logits);
    tests!(suite.on_all([]): the_tower_has_mlx_vlms_embeddings);
    tests!(suite.add([]):
        files_give_pillows_patches,
        no_size_is_planned_past_the_limits,
        the_cache_keys_on_pixels,
        a_picture_holds_up_nobody_and_changes_with_nobody,
        forks_and_checkpoints_within_a_picture_change_no_bit,
        run_and_chat_find_the_tower_beside_the_model,
        an_unusable_image_or_tower_is_named,
    );
}

const REAL: Geometry = Geometry { patch: 14, merge: 3, max_tokens: 1024, min_pixels: 544 * 544 };
/// That of the fixture's tower.
const TINY: Geometry = Geometry { patch: 4, merge: 2, max_tokens: 1024, min_pixels: 900 };

fn picture(path: &Path, geometry: Geometry) -> Image {
    Image::read(fs::read(path).unwrap(), geometry).unwrap()
}

fn load(model: &Path, device: &Device, adjust: impl FnOnce(&mut Settings)) -> Engine {
    seeing(model, Some(&fixture("mmproj.gguf")), [device.open()], &settings(adjust))
}

/// Nine tokens, a picture, and five more, for the last one's logits.
fn showing(picture: Image) -> Request {
    let ids = random_tokens(0, 14 + picture.plan().tokens());
    Request { images: vec![(9, picture)], boundaries: vec![9], ..scoring(&ids, ids.len(), ids.len() - 1) }
}

fn plans_are_deepseeks() {
    for case in read_json(&reference("reference/v41-tiny/expected/resize_plans.json")).as_array().unwrap() {
        let pair = |names: [&str; 2]| names.map(|name| case[name].as_u64().unwrap() as usize);
        let [width, height] = pair(["width", "height"]);
        let plan = REAL.plan(width, height);
        let expected = [pair(["token_rows", "token_cols"]), pair(["pixel_height", "pixel_width"])];
        assert_eq!([plan.grid(), plan.patches.map(|side| side * REAL.patch)], expected, "{case}");
    }
}

fn no_size_is_planned_past_the_limits() {
    let sides = Vec::from_iter(
        std::iter::successors(Some(1), |side| Some(side + side / 9 + 1)).take_while(|&side| side <= 1 << 27),
    );
    for geometry in [REAL, Geometry { max_tokens: 4, ..TINY }] {
        for plan in
            sides.iter().flat_map(|&width| sides.iter().map(move |&height| geometry.plan(width, height)))
        {
            let patches = plan.patches.iter().product();
            assert!(
                plan.tokens() <= geometry.max_tokens && (1..=geometry.max_patches()).contains(&patches),
                "{plan:?}"
            );
        }
    }
}

fn files_give_pillows_patches() {
    let recorded = read_safetensors(&fixture("images.expected.safetensors"));
    for file in files_under(&fixture("images")) {
        let name = file.file_name().unwrap().to_str().unwrap();
        let found = picture(&file, Geometry { max_tokens: 30, ..TINY }).patches();
        // JPEG's standard lets decoders differ by a level before the conversion to RGB, and so by three after it.
        let allowed = if name.ends_with("jpg") { 4.0 / 127.5 } else { 0.0 };
        let error = distance(&found, &recorded.tensor(name).unwrap().to_f32());
        assert!(error <= allowed, "{name} is off by {error}");
    }
}

fn an_image_prompt_has_the_references_logits(device: &Device) {
    let folder = reference("reference/v41-tiny");
    let file = read_safetensors(&folder.join("expected/vision.safetensors"));
    let [ids, kinds] = ["tokens", "span_kinds"].map(|name| file.tensor(name).unwrap().to_i64().unwrap());
    let [patches, embeddings, logits] =
        ["patches", "span_embeddings", "logits"].map(|name| file.tensor(name).unwrap().to_f32());
    let picture = picture(&folder.join("expected/image.png"), Geometry { min_pixels: 7056, ..REAL });
    assert!(picture.patches() == patches);
    for (model, vision_encoder) in [("safetensors", "safetensors"), ("gguf/model.gguf", "gguf/mmproj.gguf")] {
        let mut engine = seeing(
            &folder.join(model),
            Some(&folder.join(vision_encoder)),
            [device.open()],
            &settings(|_| {}),
        );
        assert!(distance(&block_on(engine.embed(picture.clone())).unwrap().concat(), &embeddings) < EXACT);
        let images = vec![(kinds.iter().position(|&kind| kind == 0).unwrap(), picture.clone())];
        let request =
            Request { images, ..scoring(&Vec::from_iter(ids.iter().map(|&id| id as u32)), usize::MAX, 0) };
        assert!(distance(&engine.serve(request).logits.concat(), &logits) < EXACT);
    }
}

fn the_tower_has_mlx_vlms_embeddings(device: &Device) {
    let (folder, recorded) = (scratch(), read_safetensors(&fixture("images.expected.safetensors")));
    let mut engine = load(&synth(folder.path(), "--preset v41-tiny"), device, |_| {});
    let found = block_on(engine.embed(picture(&fixture("picture.png"), TINY))).unwrap().concat();
    assert!(distance(&found, &recorded.tensor("embeddings").unwrap().to_f32()) < EXACT);
}

fn the_cache_keys_on_pixels() {
    let (folder, cache) = (scratch(), scratch());
    let model = synth(folder.path(), "--preset v41-tiny");
    let open = || on_disk(load(&model, &Device::Cpu, |_| {}), cache.path());
    let [grey, deep] = ["grey", "deep"].map(|name| picture(&fixture(&format!("images/{name}.png")), TINY));
    let padded = [fs::read(fixture("images/grey.png")).unwrap(), vec![0; 9]].concat();
    let (mut engine, all_but_one) = (open(), 13 + grey.plan().tokens());
    assert_eq!(grey.plan(), deep.plan());

    let cold = engine.serve(showing(grey.clone()));
    let other = engine.serve(showing(deep));
    assert!(other.cached == 9 && other.logits != cold.logits);
    for again in
        [engine.serve(showing(Image::read(padded, TINY).unwrap())), open().serve(showing(grey.clone()))]
    {
        assert_eq!((again.cached, bits(&again.logits)), (all_but_one, bits(&cold.logits)));
    }
    assert_eq!(engine.serve(Request { images: Vec::new(), ..showing(grey.clone()) }).cached, 9);

    // The file's last bytes are a marker's.
    let (mut retrained, path) = (fs::read(fixture("mmproj.gguf")).unwrap(), folder.path().join("other.gguf"));
    *retrained.last_mut().unwrap() ^= 0x80;
    fs::write(&path, retrained).unwrap();
    let engine = seeing(&model, Some(&path), [Device::Cpu.open()], &settings(|_| {}));
    assert_eq!(on_disk(engine, cache.path()).serve(showing(grey)).cached, 0);
}

fn a_picture_holds_up_nobody_and_changes_with_nobody() {
    let folder = scratch();
    let model = synth(folder.path(), "--preset v41-tiny");
    let [large, small] = ["picture.png", "images/small.png"].map(|name| picture(&fixture(name), TINY));
    let alone =
        [&large, &small].map(|own| load(&model, &Device::Cpu, |_| {}).serve(showing(own.clone())).logits);

    let mut engine = load(&model, &Device::Cpu, |s| (s.sequences, s.chunk) = (4, 37));
    let talker = engine.start(Request::answer(&[1, 2, 3], greedy(40)));
    let [cancelled, first, second] = [&small, &large, &small].map(|own| engine.start(showing(own.clone())));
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

fn forks_and_checkpoints_within_a_picture_change_no_bit() {
    let folder = scratch();
    let (model, large) = (synth(folder.path(), "--preset v41-tiny"), picture(&fixture("picture.png"), TINY));
    let cold = load(&model, &Device::Cpu, |_| {}).serve(showing(large.clone())).logits;

    let mut engine =
        load(&model, &Device::Cpu, |s| (s.sequences, s.chunk, s.snapshot_interval) = (2, 20, 60));
    let cancelled = engine.start(showing(large.clone()));
    while !engine.steps(1).iter().any(|(_, event)| matches!(event, Event::Prefilled { done: 70.. })) {}
    engine.cancel(cancelled);
    engine.drain();
    let choices = vec![greedy(3).into(), greedy(3).into()];
    let (forks, events) = (engine.submit(Request { choices, ..showing(large) }).unwrap(), engine.drain());
    let [first, second] = [0, 1].map(|fork| Outcome::of(forks[fork], &events));
    assert!((60..100).contains(&first.cached) && second.cached == 183, "{} {}", first.cached, second.cached);
    assert!(first.logits == cold && second.logits == cold && first.tokens == second.tokens);
}

/// A model whose tower lies beside it.
pub fn with_tower(folder: &Path) -> PathBuf {
    fs::copy(fixture("mmproj.gguf"), folder.join("mmproj-BF16.gguf")).unwrap();
    synth(folder, "--preset v41-tiny")
}

fn run_and_chat_find_the_tower_beside_the_model() {
    let folder = scratch();
    let (model, options) = (with_tower(folder.path()), "--backend cpu --temp 0 -n 12 --nothink -c 256");
    let run =
        |name: &str| minke(&format!("run What? {options} --image")).arg(fixture(name)).model(&model).both();
    let (answer, log) = run("images/small.png");
    assert!(
        log.contains("mmproj-BF16.gguf") && log.contains("vision ") && answer != run("images/grey.png").0,
        "{log}"
    );
    let lines = format!("/image nowhere.png\n/image '{}'\nWhat?\n", fixture("images/small.png").display());
    let (said, log) = minke(&format!("chat {options}")).model(&model).stdin(lines).both();
    assert!(said == answer && log.contains("cannot read nowhere.png"), "{log}");
}

fn an_unusable_image_or_tower_is_named() {
    let folder = scratch();
    let (model, path) = (with_tower(folder.path()), folder.path().join("image"));
    let png = fs::read(fixture("picture.png")).unwrap();
    // A GIF's header states its size with no checksum.
    let mut huge = fs::read(fixture("images/palette.gif")).unwrap();
    huge[6..10].fill(0xff);
    let show = || minke("run What? --backend cpu --image").arg(&path);
    for (file, cause, advice) in [
        (&b"%PDF-1.7"[..], "not a PNG", "convert it"),
        (&[], "not a PNG", "convert it"),
        (&png[..png.len() / 2], "damaged", "save it again"),
        (&huge, "65535 by 65535 pixels", "scale it down"),
    ] {
        fs::write(&path, file).unwrap();
        show().model(&model).fails(cause, advice);
    }
    fs::write(&path, png).unwrap();
    show().model(&fixture("v4")).fails("reads only text", "V4.1");
    show().model(&model).arg("--no-mmproj").fails("no vision tower", "--mmproj");
    show().model(&model).arg("--mmproj").arg(&model).fails("other contents", "mmproj");
    show()
        .model(&fixture("v4"))
        .arg("--mmproj")
        .arg(fixture("mmproj.gguf"))
        .fails("no routing for images", "drop --mmproj");
    show().model(&fixture("mmproj.gguf")).fails("only a vision tower", "--mmproj");
}
