//! Starting, waiting, hanging up, failing and stopping.

use minke_gpu::{Kernels, Stress};
use minke_testing::http::{CHAT, MESSAGES, dialogue};
use minke_testing::in_process::LoadingServer;
use minke_testing::{Device, engine, fixture, settings};
use serde_json::json;

use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]): health_shows_loading_and_a_lost_device);
}

/// The server runs in this process, where its device can be made to fail.
fn health_shows_loading_and_a_lost_device() {
    let path = fixture("trained");
    let server = LoadingServer::start(&path, 5);
    let client = server.client.clone();

    let health = client.get("/health");
    assert_eq!((health.status, &health.json()["status"]), (503, &json!("loading")));

    let early = client.stream(MESSAGES, &dialogue("greeting", 1));
    let device =
        || Device::Wgpu(Kernels::Auto).open_under(Stress { lose_device: Some(3), ..Stress::default() });
    server.run(move || engine(&path, [device()], &settings(|_| {})));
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
