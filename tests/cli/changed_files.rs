//! Model files that change between runs, and during one.

use std::fs;
use std::fs::File;
use std::path::Path;

use minke_formats::Checkpoint;
use minke_models::Model;
use minke_testing::damage::{flip_bit, middle_of};
use minke_testing::http::{COMPLETIONS, asking};
use minke_testing::{scratch, synth};
use serde_json::json;

use crate::common::{minke, serve};

#[test]
fn entries_belong_to_every_byte_of_the_weights() {
    let folder = scratch();
    let cache = scratch();
    let model = synth(folder.path(), "--experts 400");
    let fingerprint = || {
        let (model, resources) = Model::load(&Checkpoint::open(&model).unwrap()).unwrap();
        model.identity(&resources)
    };
    let is_hit = |model: &Path| {
        let run = minke("run --backend cpu --raw -n 1 0123456789 --cache-reuse all --cache-dir");
        run.arg(cache.path()).model(model).both().1.contains("cached)")
    };
    assert_eq!([is_hit(&model), is_hit(&model)], [false, true]);

    // A byte that the fingerprint does not sample.
    let original = fingerprint();
    let unsampled = (0..8).map(|step| middle_of(&model) + 4096 * step).find(|&offset| {
        flip_bit(&model, offset, true);
        let is_unseen = fingerprint() == original;
        flip_bit(&model, offset, true);
        is_unseen
    });
    flip_bit(&model, unsampled.unwrap(), true);
    assert!(!is_hit(&model));

    flip_bit(&model, unsampled.unwrap(), true);
    let renamed = folder.path().join("renamed.gguf");
    fs::rename(&model, &renamed).unwrap();
    assert!(is_hit(&renamed));
}

#[test]
fn a_server_ends_with_the_name_of_a_file_that_has_been_overwritten() {
    let folder = scratch();
    let model = synth(folder.path(), "");
    let mut server = serve(&model, "-n 2");
    let request = asking(COMPLETIONS, "Hi", json!({}));
    // Giving its name to another file changes nothing.
    let moved = folder.path().join("moved.gguf");
    fs::rename(&model, &moved).unwrap();
    fs::write(&model, "another file").unwrap();
    server.ask(COMPLETIONS, &request);

    flip_bit(&moved, middle_of(&moved), false);
    let reply = server.post(COMPLETIONS, &request);
    assert!(reply.status == 500 && reply.text().contains("model.gguf any more: it has been written to"));
    assert_eq!(server.child.wait().unwrap().code(), Some(1));
    server.log_until("error: cannot read");
}

#[test]
fn streamed_experts_are_not_taken_from_other_weights() {
    let folder = scratch();
    let model = synth(folder.path(), "--experts 24");
    let server = serve(&model, "-n 2 --expert-cache 1MB");
    let statuses = [(); 2].map(|()| {
        flip_bit(&model, middle_of(&model), false);
        server.post(COMPLETIONS, &asking(COMPLETIONS, "Hi", json!({}))).status
    });
    assert_eq!(statuses, [500, 200]);
}

/// Steps of 4,096 rows take so long that the file nearly always shrinks during one, where only SIGBUS reveals it.
#[test]
#[cfg_attr(windows, ignore = "Windows lets no mapped file shrink")]
fn a_file_that_is_truncated_within_a_step_is_named() {
    let folder = scratch();
    let model = synth(folder.path(), "");
    let mut server = serve(&model, "--chunk 4096");
    let _reply = server.stream(COMPLETIONS, &asking(COMPLETIONS, &"1".repeat(500_000), json!({})));
    server.await_metric("sequences_running", 1.0);
    File::options().write(true).open(&model).unwrap().set_len(0).unwrap();
    assert_eq!(server.child.wait().unwrap().code(), Some(1));
    server.log_until("model.gguf any more: it has shrunk");
}
