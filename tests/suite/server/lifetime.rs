//! Starting, waiting, hanging up, failing and stopping.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use minke_chat::Reasoning;
use minke_formats::Checkpoint;
use minke_gpu::{Kernels, Stress};
use minke_runtime::{OpenModel, Runtime, SettingNames};
use minke_server::{Access, Config, Defaults, Served};
use serde_json::{Value, json};

use crate::support::server::{
    CHAT, COMPLETIONS, Client, MESSAGES, RESPONSES, Server, asking, dialogue, serve, serve_trained, with,
};
use crate::support::{Device, Need, engine, fixture, greedy, minke, scratch, settings, synth};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([]):
        what_cannot_be_served_is_refused_before_loading,
        hanging_up_stops_the_work_and_keeps_the_prefill,
        a_waiting_stream_gets_events_and_a_full_queue_a_429,
        a_reader_that_stalls_holds_up_nobody,
    );
    if cfg!(unix) {
        tests!(suite.add([]): sigterm_lets_answers_end_and_saves_the_cache);
    }
    tests!(suite.add([Need::Adapter]): health_shows_loading_and_a_lost_device);
}

/// An answer that outlasts any test, on a model with a context of a million tokens.
fn endless() -> Value {
    json!({ "prompt": "Go", "ignore_eos": true })
}

fn long_prompt(tokens: usize) -> Value {
    json!({ "prompt": Vec::from_iter((0..tokens).map(|at| 10 + at % 251)), "max_tokens": 1 })
}

fn what_cannot_be_served_is_refused_before_loading() {
    let trained = |options: &str| minke(&format!("serve --backend cpu {options}")).model(&fixture("trained"));
    trained("--port 0 --memory 2MB").fails("needs", "--");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    trained(&format!("--port {}", taken.local_addr().unwrap().port())).fails("cannot listen", "--port");
    trained("--port 0 --top-p 2").fails("--top-p is 2", "from 0 to 1");
}

fn hanging_up_stops_the_work_and_keeps_the_prefill() {
    let folder = scratch();
    let server = serve(&synth(folder.path(), "--layers 0,4"), "--chunk 32 --keep-alive 0.01");
    let words = |count| asking(CHAT, &"1".repeat(count), json!({ "return_progress": true, "max_tokens": 1 }));
    let until = |request: &Value, least: u64| {
        let mut progress = server.stream(CHAT, request).map(|mut chunk| chunk["prompt_progress"].take());
        progress.find(|progress| progress["processed"].as_u64() >= Some(least)).unwrap()
    };
    let seen = until(&words(500_000), 100)["processed"].as_u64().unwrap();
    server.await_metric("sequences_running", 0.0);
    let kept = until(&words(500_000), 0)["cache"].as_u64().unwrap();
    assert!((seen..100_000).contains(&kept), "{kept} of {seen}");
    server.await_metric("sequences_running", 0.0);

    // A reply that is not streamed has nothing to write, and notices all the same.
    let socket = server.open(&format!("POST {COMPLETIONS}"), &[], endless().to_string().as_bytes());
    server.await_metric("sequences_running", 1.0);
    drop(socket);
    server.await_metric("requests_total{outcome=\"cancelled\"}", 3.0);
    server.await_metric("sequences_running", 0.0);
}

fn a_waiting_stream_gets_events_and_a_full_queue_a_429() {
    let folder = scratch();
    let server =
        serve(&synth(folder.path(), "--layers 0"), "--parallel 1 --queue 4 --keep-alive 0.01 --ignore-eos");
    let running = server.stream(COMPLETIONS, &endless());
    let idle = [
        (CHAT, "/choices/0/delta"),
        (COMPLETIONS, "/choices/0/text"),
        (MESSAGES, "/delta/thinking"),
        (RESPONSES, "/response/status"),
    ];
    let waiting = idle.map(|(route, place)| {
        let mut stream =
            server.stream(route, &asking(route, "Hi", json!({ "max_tokens": 3, "thinking": true })));
        let event = stream.nth(10).unwrap();
        assert!(
            [json!({}), json!(""), json!("in_progress")].contains(event.pointer(place).unwrap()),
            "{event}"
        );
        stream
    });
    for route in [CHAT, MESSAGES] {
        let reply = server.post(route, &asking(route, "Hi", json!({})));
        assert!(
            reply.status == 429
                && reply.head.contains("retry-after")
                && reply.json()["error"]["type"] == "rate_limit_error"
        );
    }
    drop(running);
    for stream in waiting {
        let events: Vec<_> = stream.collect();
        assert!(
            events.iter().any(|event| event.get("response").unwrap_or(event)["stop_detail"] == "max_tokens")
        );
        let numbers: Vec<_> = events.iter().filter_map(|event| event["sequence_number"].as_u64()).collect();
        assert!(numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]));
    }
}

/// Its events are some 20 MB, far more than a socket's buffers hold.
fn a_reader_that_stalls_holds_up_nobody() {
    let server = serve_trained("--parallel 8");
    let fields =
        json!({ "n": 6, "max_tokens": 2000, "ignore_eos": true, "top_logprobs": 20, "thinking": false });
    let stalled = server.stream(CHAT, &asking(CHAT, "Hi", fields));
    std::thread::scope(|scope| {
        for client in std::iter::repeat_n(&server.client, 8) {
            scope.spawn(|| {
                assert_eq!(client.ask(CHAT, &dialogue("parallel", 1))["stop_detail"], "tool_calls")
            });
        }
    });
    server.await_metric("requests_total{outcome=\"max_tokens\"}", 1.0);
    assert_eq!(stalled.last().unwrap()["timings"]["predicted_n"], 12_000);
}

fn sigterm_lets_answers_end_and_saves_the_cache() {
    let folder = scratch();
    let model = synth(folder.path(), "--layers 0,4");
    let start = || {
        Server::start(
            minke("serve --port 0 --backend cpu --chunk 32 --keep-alive 0.01 --drain 9999 --cache-dir")
                .arg(folder.path())
                .model(&model),
        )
    };
    let terminate = |server: &Server| {
        assert!(
            std::process::Command::new("kill").arg(server.child.id().to_string()).status().unwrap().success()
        )
    };

    let mut server = start();
    let long = server.stream(COMPLETIONS, &long_prompt(900_000));
    server.await_metric("sequences_running", 1.0);
    let short = server.stream(COMPLETIONS, &with(endless(), json!({ "max_tokens": 60 })));
    terminate(&server);
    server.log_until("stopping");
    assert_eq!(short.last().unwrap()["timings"]["predicted_n"], 60);
    terminate(&server);
    assert!(long.last().unwrap()["error"]["message"].as_str().unwrap().contains("stopping"));
    assert!(server.child.wait().unwrap().success());

    let mut server = start();
    let again = server.stream(COMPLETIONS, &long_prompt(900_000));
    server.await_metric("disk_hits_total", 1.0);
    drop(again);
    terminate(&server);
    assert!(server.child.wait().unwrap().success());
}

/// In this process, where a device can be made to fail.
fn health_shows_loading_and_a_lost_device() {
    let (path, socket) = (fixture("trained"), TcpListener::bind("127.0.0.1:0").unwrap());
    let client = Client { address: socket.local_addr().unwrap().to_string() };
    let defaults = Defaults {
        generation: greedy(5),
        seed: None,
        is_temperature_set: true,
        thinking: false,
        is_thinking_set: true,
        effort: Reasoning::Low,
        reasoning_budget: None,
        stops: Vec::new(),
        system: None,
        forced: Vec::new(),
    };
    let access = Access { keys: Vec::new(), loopback: true, hosts: Vec::new(), origins: Vec::new() };
    let second = Duration::from_secs(1);
    let config = Config {
        access,
        defaults,
        parallel: 1,
        queue: 1,
        keep_alive: second,
        drain: second,
        idle_timeout: Duration::from_secs(30),
        store: None,
        setting_names: SettingNames::LIBRARY,
        log: drop,
        log_prompts: false,
    };
    let input = Arc::new(OpenModel::new(Checkpoint::open(&path).unwrap(), Default::default()).unwrap().input);
    let served = Served { name: String::new(), kind: String::new(), context: 1024, input: input.clone() };
    let server = minke_server::Server::start(socket, config, served).unwrap();
    let health = client.get("/health");
    assert_eq!((health.status, &health.json()["status"]), (503, &json!("loading")));

    let early = client.stream(MESSAGES, &dialogue("greeting", 1));
    let device =
        || Device::Wgpu(Kernels::Auto).open_under(Stress { lose_device: Some(3), ..Stress::default() });
    std::thread::spawn(move || server.run(Runtime::new(engine(&path, [device()], &settings(|_| {})), input)));
    assert_eq!(early.last().unwrap()["error"]["type"], "api_error");
    client.await_metric("device_restarts_total", 1.0);
    let health = client.get("/health").json();
    assert!(
        health["status"] == "ok" && health["last_device_error"].as_str().unwrap().contains("failed"),
        "{health}"
    );
    assert!(
        client.ask(CHAT, &dialogue("greeting", 1))["choices"][0]["message"]["content"]
            .as_str()
            .unwrap()
            .starts_with("Hello!")
    );
}
