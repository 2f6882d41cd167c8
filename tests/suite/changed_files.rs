//! Model files that change between runs, and during one.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use minke_engine::Request;
use minke_formats::Checkpoint;
use minke_models::Model;
use serde_json::json;

use crate::support::server::{COMPLETIONS, asking, serve};
use crate::support::{
    Device, Driver, Outcome, engine, files_under, greedy, minke, on_disk, random_tokens, scratch, settings,
    synth,
};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]):
        entries_belong_to_every_byte_of_the_weights,
        nothing_is_reported_or_cached_from_a_file_that_has_been_overwritten,
        a_server_ends_with_the_name_of_a_file_that_has_been_overwritten,
        streamed_experts_are_not_taken_from_other_weights,
    );
    #[cfg(unix)]
    tests!(suite.add([]): a_file_that_is_truncated_within_a_step_is_named);
}

/// Flips the lowest bit of a byte in place, and leaves the file's size and time as they were if `keeps_time`.
fn flip(path: &Path, offset: u64, keeps_time: bool) {
    let byte = fs::read(path).unwrap()[offset as usize];
    let mut file = File::options().write(true).open(path).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    file.seek(SeekFrom::Start(offset)).unwrap();
    file.write_all(&[byte ^ 1]).unwrap();
    if keeps_time {
        file.set_modified(time).unwrap();
    }
}

fn middle(path: &Path) -> u64 {
    path.metadata().unwrap().len() / 2
}

fn entries_belong_to_every_byte_of_the_weights() {
    let (folder, cache) = (scratch(), scratch());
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
    let unsampled = (0..8).map(|step| middle(&model) + 4096 * step).find(|&offset| {
        flip(&model, offset, true);
        let is_unseen = fingerprint() == original;
        flip(&model, offset, true);
        is_unseen
    });
    flip(&model, unsampled.unwrap(), true);
    assert!(!is_hit(&model));

    flip(&model, unsampled.unwrap(), true);
    let renamed = folder.path().join("renamed.gguf");
    fs::rename(&model, &renamed).unwrap();
    assert!(is_hit(&renamed));
}

fn nothing_is_reported_or_cached_from_a_file_that_has_been_overwritten() {
    let (folder, cache) = (scratch(), scratch());
    let model = synth(folder.path(), "");
    let settings = settings(|s| {
        s.chunk = 16;
        s.snapshot_interval = 16;
    });
    let mut engine = on_disk(engine(&model, [Device::Cpu.open()], &settings), cache.path());
    let request = || Request::answer(&random_tokens(0, 100), greedy(3));
    let sequence = engine.start(request());
    engine.steps(2);
    let cached = files_under(cache.path());

    flip(&model, middle(&model), true);
    let outcome = Outcome::of(sequence, &engine.drain());
    assert!(outcome.tokens.is_empty() && outcome.end.unwrap().unwrap_err().contains("model.gguf any more"));
    assert_eq!(files_under(cache.path()), cached);

    flip(&model, middle(&model), false);
    assert_eq!(engine.serve(request()).cached, 32);
}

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

    flip(&moved, middle(&moved), false);
    let reply = server.post(COMPLETIONS, &request);
    assert!(reply.status == 500 && reply.text().contains("model.gguf any more: it has been written to"));
    assert_eq!(server.child.wait().unwrap().code(), Some(1));
    server.log_until("error: cannot read");
}

fn streamed_experts_are_not_taken_from_other_weights() {
    let folder = scratch();
    let model = synth(folder.path(), "--experts 24");
    let server = serve(&model, "-n 2 --expert-cache 1MB");
    let statuses = [(); 2].map(|()| {
        flip(&model, middle(&model), false);
        server.post(COMPLETIONS, &asking(COMPLETIONS, "Hi", json!({}))).status
    });
    assert_eq!(statuses, [500, 200]);
}

/// Steps of 4,096 rows take long enough that the file nearly always shrinks within one, where only the signal shows it.
#[cfg(unix)]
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
