//! From image files to patches.

use minke_image::Geometry;
use minke_testing::vision::{TINY_GEOMETRY, V41_GEOMETRY, read_image};
use minke_testing::{distance, files_under, fixture, read_safetensors};

#[test]
fn no_size_is_planned_past_the_limits() {
    let sides = Vec::from_iter(
        std::iter::successors(Some(1), |side| Some(side + side / 9 + 1)).take_while(|&side| side <= 1 << 27),
    );
    for geometry in [V41_GEOMETRY, Geometry { max_tokens: 4, ..TINY_GEOMETRY }] {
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

#[test]
fn files_give_pillows_patches() {
    let recorded = read_safetensors(&fixture("images.expected.safetensors"));
    let files = files_under(&fixture("images"));
    assert!(!files.is_empty());
    for file in files {
        let name = file.file_name().unwrap().to_str().unwrap();
        let found = read_image(&file, Geometry { max_tokens: 30, ..TINY_GEOMETRY }).patches();
        // JPEG's standard lets decoders differ by a level before the conversion to RGB, and so by three after it.
        let allowed = if name.ends_with("jpg") { 4.0 / 127.5 } else { 0.0 };
        let error = distance(&found, &recorded.tensor(name).unwrap().to_f32());
        assert!(error <= allowed, "{name} is off by {error}");
    }
}
