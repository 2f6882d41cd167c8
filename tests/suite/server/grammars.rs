//! Constrained decoding, on models that would write anything.

use minke_testing::http::{CHAT, Server, asking};
use serde_json::json;

use crate::common::json::{assert_valid, object};
use crate::common::minke;
use crate::support::{Need, SMOLLM2};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::SmolLm2]): smollm2_writes_50_valid_objects);
}

fn smollm2_writes_50_valid_objects() {
    let server = Server::start(minke(&format!(
        "serve --port 0 -m {SMOLLM2} --offline --backend cpu -c 4096 --parallel 8"
    )));
    let schema = object(
        json!({ "name": { "type": "string", "maxLength": 12 }, "age": { "type": "integer", "minimum": 0, "maximum": 99 } }),
        &["name", "age"],
    );
    let fields = json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": schema } }, "n": 50, "seed": 0, "temperature": 1 });
    let reply = server.ask(CHAT, &asking(CHAT, "Invent a person, as JSON.", fields));
    let choices = reply["choices"].as_array().unwrap();
    let people: std::collections::HashSet<_> =
        choices.iter().map(|choice| assert_valid(&schema, &choice["message"]["content"])).collect();
    assert!(
        choices.len() == 50
            && choices.iter().all(|choice| choice["finish_reason"] == "stop")
            && people.len() > 25
    );
}
