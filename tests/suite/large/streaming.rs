//! Experts from disk: what is read, and what a failing file does.

use std::fs::File;
use std::io::Write;

use minke_engine::{Finish, Request};
use minke_gpu::{Kernels, Stress};
use minke_graph::{Counters, Home};
use serde_json::json;

use super::{Subject, load};
use crate::references::Recorded;
use crate::support::server::{COMPLETIONS, asking, serve};
use crate::support::{
    Device, Driver, Need, Outcome, bits, fixture, greedy, minke, random_tokens, read_npy, scoring, scratch,
};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    // Windows lets no mapped file shrink.
    if cfg!(unix) {
        tests!(suite.on_both([]): a_file_that_shrinks_fails_only_the_request);
        tests!(suite.add([]): a_server_outlives_its_file);
    }
    tests!(suite.on_all([]): experts_in_three_planes_and_at_odd_offsets_stream_alike);
    tests!(suite.add([]):
        a_chunk_reads_each_expert_once_and_hashed_ones_ahead,
        the_next_layers_experts_are_foreseen,
        a_second_run_starts_with_its_favourites,
    );
    tests!(suite.add([Need::Adapter]): a_lost_wave_is_noticed, experts_on_the_cpu_give_the_references_logits);
}

fn a_chunk_reads_each_expert_once_and_hashed_ones_ahead() {
    let subject = Subject::new("--experts 40 --layers 0,4");
    let mut engine = subject.engine(vec![Device::Cpu.open()], subject.homes(Home::Slots), |_| {});
    engine.serve(scoring(&random_tokens(0, 400), 400, 399));
    let (counters, each) = (engine.counters(), load(&subject.path).1.expert_bytes(0));
    let Counters { expert_uses, expert_misses, streamed_bytes, imported_bytes, .. } = counters;
    assert!(
        (60..=80).contains(&expert_uses) && expert_misses == expert_uses && imported_bytes == 0,
        "{counters:?}"
    );
    // The second layer's first guesses may be wrong.
    assert!((expert_uses..expert_uses + 4).contains(&(streamed_bytes / each)), "{counters:?}");
    assert!(counters.experts_foreseen > 16, "{counters:?}");
}

/// Guessing blindly, one in thirty would be.
fn the_next_layers_experts_are_foreseen() {
    let subject = Subject::new("--experts 64 --layers 4,4,4,4,4,4,4,4 --skewed");
    let mut engine = subject.engine(vec![Device::Cpu.open()], subject.homes(Home::Slots), |_| {});
    engine.logits(&random_tokens(0, 8), 1);
    let Counters { expert_misses, experts_foreseen, .. } = engine.counters();
    assert!(5 * experts_foreseen > expert_misses, "{experts_foreseen} of {expert_misses}");
}

fn a_second_run_starts_with_its_favourites() {
    let (subject, cache) = (Subject::new("--experts 64"), scratch());
    let misses = || {
        let mut placement = subject.homes(|_| Home::Slots(20));
        placement.streamer_factory = Some(std::sync::Arc::new(
            minke_stream::FileStreamerFactory::remembering(crate::support::Disk::open(cache.path(), 1 << 20)),
        ));
        let mut engine = subject.engine(vec![Device::Cpu.open()], placement, |_| {});
        (bits(&engine.logits(&random_tokens(0, 10), 5)), engine.counters().expert_misses)
    };
    let (cold, warm) = (misses(), misses());
    assert!(cold.0 == warm.0 && cold.1 > 40 && warm.1 == 0, "{} {}", cold.1, warm.1);
}

fn experts_in_three_planes_and_at_odd_offsets_stream_alike(device: &Device) {
    let subject = Subject::new("--recipe mlx-2bit-dq --layers 4 --experts 12");
    crate::support::rewrite_header(&subject.path.join("model.safetensors"), 3, |_| {});
    let stress = Stress { guards: true, window_bytes: Some(256 << 10), ..Stress::default() };
    let [resident, streamed] = [Home::Device, Home::Slots(5)].map(|home| {
        let mut engine =
            subject.engine(vec![device.open_under(stress)], subject.homes(|_| home), |s| s.chunk = 16);
        bits(&engine.logits(&random_tokens(0, 14), 12))
    });
    assert!(resident == streamed);
}

/// The file loses all its weights, so a mapping that was touched would end the tests with a signal.
fn a_file_that_shrinks_fails_only_the_request(device: &Device) {
    let (subject, ids) = (Subject::new("--experts 24 --layers 0,4"), random_tokens(0, 12));
    let mut engine = subject.engine(vec![device.open()], subject.homes(Home::Slots), |_| {});
    let (expected, bytes) = (bits(&engine.logits(&ids, 10)), std::fs::read(&subject.path).unwrap());
    let mut file = File::options().append(true).open(&subject.path).unwrap();
    file.set_len(0).unwrap();
    let failed = Outcome::of(engine.start(Request::answer(&random_tokens(1, 9), greedy(3))), &engine.drain());
    let message = failed.end.unwrap().unwrap_err();
    assert!(message.contains("model.gguf any more: it has shrunk; check"), "{message}");

    // One that is removed stays readable for as long as it is open.
    file.write_all(&bytes).unwrap();
    std::fs::remove_file(&subject.path).unwrap();
    assert!(bits(&engine.logits(&ids, 10)) == expected && engine.stats().device_restarts == 0);
}

fn a_server_outlives_its_file() {
    let subject = Subject::new("--experts 24");
    let server = serve(&subject.path, "--expert-cache 1MB");
    assert!(server.banner.contains("experts: read from disk"), "{}", server.banner);
    let bytes = std::fs::read(&subject.path).unwrap();
    let ask = |text| server.post(COMPLETIONS, &asking(COMPLETIONS, text, json!({ "max_tokens": 4 })));
    std::fs::write(&subject.path, "").unwrap();
    let reply = ask("one");
    assert!(reply.status >= 500 && reply.text().contains("has shrunk"));
    std::fs::write(&subject.path, bytes).unwrap();
    assert_eq!((ask("two").status, server.get("/health").status), (200, 200));
    assert!(server.metric("expert_misses_total") > 0.0);
}

/// The first three submissions lead up to the choice, run the shared expert and run a wave.
fn a_lost_wave_is_noticed() {
    let subject = Subject::new("--layers 0");
    for lost in 0..3 {
        let stress = Stress { lose_submission: Some(lost), ..Stress::default() };
        let backend = Device::Wgpu(Kernels::Auto).open_under(stress);
        let mut engine = subject.engine(vec![backend], subject.homes(Home::Slots), |_| {});
        let [first, second] = [(); 2].map(|()| engine.start(scoring(&[7], 1, 0)));
        let events = engine.drain();
        assert!(Outcome::of(first, &events).end.unwrap().unwrap_err().contains("did not finish"), "{lost}");
        assert_eq!(Outcome::of(second, &events).end, Some(Ok(Finish::Stop)));
    }
}

fn experts_on_the_cpu_give_the_references_logits() {
    let (recorded, folder) = (Recorded::own(fixture("v4"), "v4"), scratch());
    let [tokens, out] = ["tokens.json", "out.npy"].map(|name| folder.path().join(name));
    std::fs::write(&tokens, json!(recorded.tokens).to_string()).unwrap();
    let command =
        minke("logits --backend wgpu --precision exact --cpu-moe --prefill 290 --tokens").arg(tokens);
    let (_, log) = command.arg("--out").arg(&out).model(&recorded.model).both();
    assert!(log.contains("experts: on the CPU, for"), "{log}");
    recorded.assert_exact(&read_npy(&out));
}
