//! Starting, waiting, hanging up, failing and stopping.

use std::net::TcpListener;

use minke_testing::http::{CHAT, COMPLETIONS, MESSAGES, RESPONSES, Server, asking, dialogue, with};
use minke_testing::{fixture, scratch, synth};
use serde_json::{Value, json};

use crate::common::{minke, serve, serve_trained};

/// An answer that outlasts any test, on a model with a context of a million tokens.
fn endless() -> Value {
    json!({ "prompt": "Go", "ignore_eos": true })
}

fn long_prompt(tokens: usize) -> Value {
    json!({ "prompt": Vec::from_iter((0..tokens).map(|at| 10 + at % 251)), "max_tokens": 1 })
}

#[test]
fn what_cannot_be_served_is_refused_before_loading() {
    let trained = |options: &str| minke(&format!("serve --backend cpu {options}")).model(&fixture("trained"));
    trained("--port 0 --memory 2MB").fails("but the budget is", "--");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    trained(&format!("--port {}", taken.local_addr().unwrap().port())).fails("cannot listen", "--port");
    trained("--port 0 --top-p 2").fails("--top-p is 2", "from 0 to 1");
}

#[test]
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

#[test]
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
    for (stream, (route, _)) in waiting.into_iter().zip(idle) {
        let events: Vec<_> = stream.collect();
        assert!(
            events.iter().any(|event| event.get("response").unwrap_or(event)["stop_detail"] == "max_tokens")
        );
        let numbers: Vec<_> = events.iter().filter_map(|event| event["sequence_number"].as_u64()).collect();
        assert_eq!(numbers.len() > 1, route == RESPONSES, "{route}");
        assert!(numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]));
    }
}

/// The stalled stream's events are some 20 MB, far more than a socket's buffers hold.
#[test]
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

#[test]
#[cfg_attr(windows, ignore = "it sends a Unix signal")]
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
