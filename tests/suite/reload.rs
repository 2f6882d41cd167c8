//! Editing kernels under a running model.

use minke_engine::Request;
use minke_gpu::{Edit, Gpu, Options};
use minke_testing::http::{COMPLETIONS, Server, with};
use minke_testing::shaders::{DOT, REORDERED, Shaders, WRONG, edited};
use minke_testing::{Driver, Outcome, adapter, engine, fixture, greedy, random_tokens, settings};
use minke_wgsl::Library;
use serde_json::{Value, json};

use crate::common::minke;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]):
        only_a_sound_edit_takes_effect_under_a_running_answer,
        an_edit_keeps_weights_and_sequences_and_compiles_only_itself,
    );
    // It would stall a real GPU under the other tests.
    tests!(suite.add([Need::Software]): an_endless_loop_hangs_nothing);
}

fn only_a_sound_edit_takes_effect_under_a_running_answer() {
    let shaders = Shaders::new();
    // The running answer, which nobody reads, must outlast every check of an edit, however long the adapter takes to compile.
    let serve = minke(
        "serve --port 0 -m synth:tiny:1 -c 1000000 --draft off --temp 0 --ignore-eos --idle-timeout 3600",
    );
    let server = Server::start(shaders.with(serve));
    assert!(server.banner.contains("shaders: no change"));
    let request = json!({ "prompt": "The minke", "logprobs": 0, "max_tokens": 6 });
    let ask = || {
        let mut reply = server.ask(COMPLETIONS, &request);
        (reply["choices"][0]["logprobs"].take(), reply["timings"]["cache_n"] != 0)
    };
    let expected = ask().0;
    let mut running =
        server.stream(COMPLETIONS, &with(request.clone(), json!({ "prompt": "On", "max_tokens": -1 })));
    running.next().unwrap();

    let line =
        1 + Library::embedded().file(DOT.0).unwrap().lines().position(|line| line.contains(DOT.1)).unwrap();
    let x = ("lib/product.wgsl", "var<storage> x:");
    let mistakes = [
        (DOT, "return sums.x + ;", format!("lib/product_dots.wgsl:{line}:21: expected expression")),
        (DOT, "return sums;", "expected `f32`, found `vec4<f32>`".to_owned()),
        (DOT, WRONG, "the reference has".to_owned()),
        (x, "var<storage, read_write> x:", "it lacks the read binding `x`".to_owned()),
    ];
    for (place, text, message) in mistakes {
        shaders.edit(place, text);
        let log = server.log_until("the old kernels stay");
        assert!(log.contains(&message), "{log}");
        assert_eq!(ask(), (expected.clone(), true));
        shaders.edit(place, place.1);
        server.log_until("no change");
    }

    shaders.edit(DOT, REORDERED);
    assert!(server.log_until("is in effect").contains("correct (error"));
    let (found, was_cached) = ask();
    let (_, is_cached) = ask();
    let values = |logprobs: &Value| {
        Vec::from_iter(
            logprobs["token_logprobs"].as_array().unwrap().iter().map(|logprob| logprob.as_f64().unwrap()),
        )
    };
    let [before, after] = [&expected, &found].map(values);
    assert_eq!([before.len(), after.len()], [6, 6]);
    assert!(found != expected && before.iter().zip(after).all(|(a, b)| (a - b).abs() < 1e-2));
    assert!(!was_cached && is_cached, "only what the new kernels have computed is used again");
    assert!(server.metric("sequences_running") >= 1.0 && server.metric("device_restarts_total") == 0.0);
}

fn an_edit_keeps_weights_and_sequences_and_compiles_only_itself() {
    let options = Options::default();
    let prompt = random_tokens(0, 20);
    let gpu = Box::new(pollster::block_on(Gpu::open(adapter(), options.clone())).unwrap());
    let mut engine = engine(&fixture("llama"), [gpu as _], &settings(|s| s.snapshot_bytes = 0));
    let expected = engine.continuation(&prompt, 8).tokens;

    let id = engine.start(Request::answer(&prompt, greedy(8)));
    let mut events = engine.steps(2);
    let mut made_by = |file: &str, old: &str, new: &str, report| {
        let mut library = Library::embedded();
        let before = engine.counters();
        library.insert(file, edited(file, old, new));
        options.edits.exchange(Some(Edit { library, report }));
        events.extend(engine.steps(1));
        engine.counters().since(before)
    };
    let unrelated = made_by("kernels/top_k.wgsl", "fn main", "fn  main", |outcome| outcome.unwrap());
    let related = made_by("kernels/add.wgsl", "fn main", "fn  main", |outcome| outcome.unwrap());
    assert_eq!((related.objects - unrelated.objects, related.imported_bytes), (1, 0));
    // A workgroup size that only the device rejects.
    made_by("kernels/add.wgsl", "@workgroup_size(", "@workgroup_size(128u * ", |outcome| {
        let error = outcome.unwrap_err();
        // On Vulkan minke checks the limit itself, and elsewhere wgpu does.
        let names_the_limit =
            ["threads, and the device allows", "workgroup"].iter().any(|words| error.contains(words));
        assert!(error.starts_with("cannot compile") && names_the_limit, "{error}");
    });
    events.extend(engine.drain());
    assert_eq!((Outcome::of(id, &events).tokens, engine.stats().device_restarts), (expected, 0));
}

/// Mesa 22 ends any loop after 65,535 turns, and then the result is wrong.
fn an_endless_loop_hangs_nothing() {
    let shaders = Shaders::new();
    let run = || minke("run Hi -m synth:tiny:1 -n 3 --temp 0 --backend wgpu --kernel-timeout 3");
    shaders.edit(DOT, "var spin = sums.x; while spin != 12345.0 { spin = fract(spin); } return spin;");
    let (answer, log) = shaders.with(run()).both();
    assert!(
        answer == run().stdout() && log.contains("FAILS") && log.contains("the old kernels stay"),
        "{log}"
    );
}
