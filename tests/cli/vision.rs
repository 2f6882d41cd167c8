//! Images: from files to patches, through the vision encoder, and into the prefix cache.

use std::fs;

use minke_testing::{fixture, scratch};

use crate::common::images::with_vision_encoder;
use crate::common::minke;

#[test]
fn run_and_chat_find_the_vision_encoder_beside_the_model() {
    let folder = scratch();
    let model = with_vision_encoder(folder.path());
    let options = "--backend cpu --temp 0 -n 12 --nothink -c 256";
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

#[test]
fn an_unusable_image_or_vision_encoder_is_named() {
    let folder = scratch();
    let model = with_vision_encoder(folder.path());
    let path = folder.path().join("image");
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
    show().model(&model).arg("--no-mmproj").fails("no vision encoder", "--mmproj");
    show().model(&model).arg("--mmproj").arg(&model).fails("other contents", "mmproj");
    show()
        .model(&fixture("v4"))
        .arg("--mmproj")
        .arg(fixture("mmproj.gguf"))
        .fails("no routing for images", "drop --mmproj");
    show().model(&fixture("mmproj.gguf")).fails("only a vision encoder", "--mmproj");
}
