//! The browser example, in headless Chromium on its WebGPU.

use minke_testing::{Minke, Recorded, fixture, root, scratch, synth};

use crate::support::{Need, browser_page, chromium, client};
use crate::{Suite, tests};

const NEEDS: [Need; 3] = [Need::Browser, Need::Chromium, Need::Clients];

pub fn register(suite: &mut Suite) {
    tests!(suite.add(NEEDS): the_page_chats, v4_matches_transformers);
}

/// Chromium takes a minute to compile each model's kernels.
pub fn register_matrix(suite: &mut Suite) {
    suite.add("matrix::browser::a_quantised_gguf_without_subgroups", &NEEDS, || {
        let folder = scratch();
        check(&Recorded::from_fixture(synth(folder.path(), "--recipe q2"), "synth-q2"), "plain");
    });
}

fn page(task: &str) -> Minke {
    client("browser.py").arg(chromium()).arg(browser_page()).arg(task)
}

fn the_page_chats() {
    page("chat").arg(fixture("trained")).arg(root().join("target/browser.png")).stdout();
}

/// Compares the browser's logits with the recorded ones. The last 8 tokens are decoded one by one, and the rest
/// prefilled.
fn check(recorded: &Recorded, features: &str) {
    let request = serde_json::json!([recorded.tokens, recorded.tokens.len() - 8]).to_string();
    let logits: Vec<f32> =
        serde_json::from_str(&page("logits").arg(&recorded.model).arg(features).stdin(request).stdout())
            .unwrap();
    recorded
        .assert_exact(&Vec::from_iter(logits.chunks(logits.len() / recorded.tokens.len()).map(Vec::from)));
}

/// Uses the model of the reference data if that is there, and otherwise the fixture.
fn v4_matches_transformers() {
    check(
        &if Need::Reference.is_met() {
            Recorded::v4_tiny("official")
        } else {
            Recorded::from_fixture(fixture("v4"), "v4")
        },
        "all",
    );
}
