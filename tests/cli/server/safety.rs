//! Who may ask, how much, and what is logged.

use minke_testing::http::{CHAT, MESSAGES, RESPONSES, Server, asking, dialogue};
use minke_testing::{fixture, scratch};
use serde_json::json;

use crate::common::{minke, serve_trained};

#[test]
fn a_key_is_needed_for_all_but_health_and_the_page() {
    let folder = scratch();
    let file = folder.path().join("keys");
    std::fs::write(&file, "\u{feff}two\r\n\r\nthree\r\n").unwrap();
    let server = Server::start(
        minke("serve --port 0 --api-key one --api-key-file").arg(&file).model(&fixture("trained")),
    );
    let headers = [
        "Authorization: Bearer one",
        "Authorization: bearer two",
        "x-api-key: three",
        "x-api-key: on",
        "x-api-key: ",
        "Authorization: one",
    ];
    assert_eq!(
        headers.map(|header| server.send("GET /v1/models", &[header], b"").status),
        [200, 200, 200, 401, 401, 401]
    );
    assert_eq!(
        ["/health", "/", "/page.js", "/props", "/metrics"].map(|path| server.get(path).status),
        [200, 200, 200, 401, 401]
    );
    assert_eq!(server.post(MESSAGES, &json!({})).json()["error"]["type"], "authentication_error");
    assert_eq!(server.post(CHAT, &json!({})).json()["error"]["code"], "invalid_api_key");
    minke("serve --api-key=").fails("--api-key is empty", "pass a key");

    let warns = |options| serve_trained(options).banner.contains("anyone who can reach");
    assert_eq!(["", "--host 0.0.0.0", "--host 0.0.0.0 --api-key k"].map(warns), [false, true, false]);
}

#[test]
fn foreign_hosts_and_origins_are_refused_unless_allowed() {
    let server = serve_trained("--allow-host mac.local --allow-origin http://localhost:3000/");
    let status = |header: &str| server.send("GET /props", &[header], b"").status;
    let same_origin = format!("Origin: http://{}", server.address);
    for allowed in [
        "Host: localhost:1",
        "Host: [::1]:1",
        "Host: Mac.local:1",
        &same_origin,
        "Origin: http://localhost:3000",
    ] {
        assert_eq!(status(allowed), 200, "{allowed}");
    }
    for foreign in [
        "Host: example.com",
        "Host: localhost.example.com",
        "Host: 192.0.2.1",
        "Origin: null",
        "Origin: http://localhost:3001",
    ] {
        assert_eq!(status(foreign), 403, "{foreign}");
    }
    let preflight = |origin| {
        server
            .send(&format!("OPTIONS {CHAT}"), &[origin, "Access-Control-Request-Headers: authorization"], b"")
            .head
    };
    let head = preflight("Origin: http://localhost:3000");
    assert!(
        head.contains("allow-origin: http://localhost:3000\r")
            && head.contains("allow-headers: authorization"),
        "{head}"
    );
    assert!(!preflight("Origin: http://example.com").contains("access-control"));
}

#[test]
fn bad_bodies_and_routes_get_a_4xx_in_their_apis_shape() {
    let server = serve_trained("-n 1");
    let bodies = [
        (b"".to_vec(), 400, "not JSON"),
        (b"{\"a\": \"\xff\"}".to_vec(), 400, "not UTF-8 at byte 7"),
        (b"\xff\xfe{\0}\0\r\0\n\0".to_vec(), 400, "UTF-16"),
        (b"\xfe\xff\0{\0}".to_vec(), 400, "UTF-16"),
        (b"{\0}\0".to_vec(), 400, "UTF-16"),
        (b"[]".to_vec(), 400, "not a JSON object"),
        ([b"[".repeat(127), b"]".repeat(127)].concat(), 400, "not a JSON object"),
        (b"[".repeat(100_000), 400, "nested more than 127 levels"),
        (b" ".repeat((32 << 20) + 1), 413, "more than 33554432 bytes"),
    ];
    for route in [CHAT, MESSAGES, RESPONSES, "/v1/messages/count_tokens", "/tokenize"] {
        for (body, status, cause) in &bodies {
            let reply = server.send(&format!("POST {route}"), &[], body);
            let found = reply.status;
            let error = reply.json();
            assert!(
                found == *status && error["error"]["message"].as_str().unwrap().contains(cause),
                "{found} {error}"
            );
            assert_eq!(error["type"] == "error", route.starts_with(MESSAGES));
        }
    }
    let tools = |count: usize, about: &str| {
        Vec::from_iter(
            (0..count).map(|name| json!({ "name": name.to_string(), "parameters": { "title": about } })),
        )
    };
    server.refuses(CHAT, &asking(CHAT, "Hi", json!({ "tools": tools(1025, "") })), "1025 tools");
    server.refuses(
        CHAT,
        &asking(CHAT, "Hi", json!({ "tools": tools(3, &"a".repeat(1 << 20)) })),
        "schemas have",
    );

    for end in ["", "\n"] {
        let saved = format!("\u{feff}{:#}{end}", dialogue("greeting", 1)).replace('\n', "\r\n");
        assert_eq!(server.send(&format!("POST {MESSAGES}?beta=true"), &[], saved.as_bytes()).status, 200);
    }
    assert_eq!(
        ["/api/tags", "/api/v1/models", "/version", CHAT].map(|path| server.get(path).status),
        [404, 404, 404, 405]
    );
}

#[test]
fn prompts_are_logged_only_on_request() {
    for (options, is_logged) in [("", false), ("--log-prompts", true)] {
        let server = serve_trained(options);
        server.ask(CHAT, &dialogue("greeting", 1));
        server.ask(CHAT, &asking(CHAT, "\u{1b}[2J\nready", json!({ "max_tokens": 1 })));
        server.get("/end");
        let log = server.log_until("/end");
        assert!(["Hello!", "small whale"].iter().all(|text| log.contains(text) == is_logged), "{log}");
        assert!(
            log.contains("answer 1 tokens, max_tokens")
                && !log.contains(['\u{1b}'])
                && !log.contains("\nready"),
            "{log}"
        );
    }
}
