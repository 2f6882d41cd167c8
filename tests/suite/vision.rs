//! Images: from files to patches, through the vision encoder, and into the prefix cache.

use minke_engine::Request;
use minke_image::Geometry;
use minke_testing::vision::{TINY_GEOMETRY, V41_GEOMETRY, load_with_vision, read_image};
use minke_testing::{
    Device, Driver, EXACT, distance, engine_with_vision, fixture, read_json, read_safetensors, reference,
    scoring, scratch, settings, synth,
};
use pollster::block_on;

use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Reference]): plans_are_deepseeks);
    tests!(suite.on_both([Need::Reference]): an_image_prompt_has_the_references_logits);
    tests!(suite.on_all([]): the_vision_encoder_gives_mlx_vlms_embeddings);
}

fn plans_are_deepseeks() {
    let cases = read_json(&reference("reference/v41-tiny/expected/resize_plans.json"));
    let cases = cases.as_array().unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let pair = |names: [&str; 2]| names.map(|name| case[name].as_u64().unwrap() as usize);
        let [width, height] = pair(["width", "height"]);
        let plan = V41_GEOMETRY.plan(width, height);
        let expected = [pair(["token_rows", "token_cols"]), pair(["pixel_height", "pixel_width"])];
        assert_eq!([plan.grid(), plan.patches.map(|side| side * V41_GEOMETRY.patch)], expected, "{case}");
    }
}

fn an_image_prompt_has_the_references_logits(device: &Device) {
    let folder = reference("reference/v41-tiny");
    let file = read_safetensors(&folder.join("expected/vision.safetensors"));
    let [ids, kinds] = ["tokens", "span_kinds"].map(|name| file.tensor(name).unwrap().to_i64().unwrap());
    let [patches, embeddings, logits] =
        ["patches", "span_embeddings", "logits"].map(|name| file.tensor(name).unwrap().to_f32());
    let image = read_image(&folder.join("expected/image.png"), Geometry { min_pixels: 7056, ..V41_GEOMETRY });
    assert!(image.patches() == patches);
    for (model, vision_encoder) in [("safetensors", "safetensors"), ("gguf/model.gguf", "gguf/mmproj.gguf")] {
        let mut engine = engine_with_vision(
            &folder.join(model),
            Some(&folder.join(vision_encoder)),
            [device.open()],
            &settings(|_| {}),
        );
        assert!(distance(&block_on(engine.embed(image.clone())).unwrap().concat(), &embeddings) < EXACT);
        let images = vec![(kinds.iter().position(|&kind| kind == 0).unwrap(), image.clone())];
        let request =
            Request { images, ..scoring(&Vec::from_iter(ids.iter().map(|&id| id as u32)), usize::MAX, 0) };
        assert!(distance(&engine.serve(request).logits.concat(), &logits) < EXACT);
    }
}

fn the_vision_encoder_gives_mlx_vlms_embeddings(device: &Device) {
    let folder = scratch();
    let recorded = read_safetensors(&fixture("images.expected.safetensors"));
    let mut engine = load_with_vision(&synth(folder.path(), "--preset v41-tiny"), device, |_| {});
    let found = block_on(engine.embed(read_image(&fixture("picture.png"), TINY_GEOMETRY))).unwrap().concat();
    assert!(distance(&found, &recorded.tensor("embeddings").unwrap().to_f32()) < EXACT);
}
