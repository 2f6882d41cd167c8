//! Clients that hold on to a connection, or to the server's time or memory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use minke_testing::http::{CHAT, COMPLETIONS, asking};
use minke_testing::{scratch, synth};
use serde_json::{Value, json};

use crate::common::serve;

#[test]
fn quiet_connections_are_closed_and_slow_answers_are_not() {
    let folder = scratch();
    let server = serve(&synth(folder.path(), "--layers 0"), "--idle-timeout 0.5 --keep-alive 1");
    let mut slow = server.stream(COMPLETIONS, &asking(COMPLETIONS, &"1".repeat(900_000), json!({})));
    for sent in [
        "",
        "POST /v1/comple",
        "POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{",
        "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n",
    ] {
        let mut socket = TcpStream::connect(&server.address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
        socket.write_all(sent.as_bytes()).unwrap();
        let mut received = String::new();
        socket.read_to_string(&mut received).unwrap();
        assert_eq!(received.starts_with("HTTP/1.1 200"), sent.starts_with("GET"));
    }
    assert!(slow.nth(2).is_some());
}

/// llguidance takes about 10 ms for each of the 4,000 patterns.
#[test]
fn slow_grammars_hold_up_nobody() {
    let folder = scratch();
    let server = serve(&synth(folder.path(), "--layers 0"), "-n 1");
    let format = |properties: Value| {
        asking(CHAT, "Hi", json!({ "json_schema": { "type": "object", "properties": properties } }))
    };
    let slow = |request: usize| {
        let property = |number| json!({ "pattern": format!("^{request}\\p{{L}}{{{number}}}$") });
        let body =
            format(Value::from_iter((0..4000).map(|number: usize| (number.to_string(), property(number)))));
        server.open("POST /v1/chat/completions", &[], body.to_string().as_bytes())
    };
    let waiting = Vec::from_iter((0..6).map(slow));
    std::thread::sleep(Duration::from_millis(200));
    server.ask(CHAT, &format(json!({ "ok": { "type": "boolean" } })));
    for socket in waiting {
        socket.set_nonblocking(true).unwrap();
        let peeked = socket.peek(&mut [0]).map_err(|error| error.kind());
        assert_eq!(peeked, Err(std::io::ErrorKind::WouldBlock), "a slow request ended before the small one");
    }
}

#[test]
fn a_reply_holds_a_bounded_number_of_logprobs() {
    let folder = scratch();
    let server =
        serve(&synth(folder.path(), "--layers 0"), "--parallel 64 -c 65536 --ignore-eos --draft off");
    let request = json!({ "prompt": "Hi", "n": 64, "max_tokens": 800, "logprobs": 20 });
    server.refuses(COMPLETIONS, &request, "more than 1048576 logprobs");
    assert_eq!(server.stream(COMPLETIONS, &request).last().unwrap()["timings"]["predicted_n"], 64 * 800);
}
