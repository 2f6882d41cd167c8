//! The library and its examples.

use minke_testing::text::GREETING;
use minke_testing::{fixture, program};

use crate::support::{Need, example};
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Examples]): the_examples_run);
}

fn the_examples_run() {
    let output = |name| program(example(name)).arg(fixture("trained")).stdout();
    assert_eq!(output("stream"), format!("{GREETING}\n"));
    let generated = output("generate");
    let cancelled = output("cancel");
    assert!(
        generated.contains("Krill and herring, mostly.") && generated.matches("[0 tokens").count() == 1,
        "{generated}"
    );
    let called = output("tools");
    assert!(
        called.contains(r#"get_weather({"city": "Lima"}) -> sun"#) && called.ends_with("Lima has sun.\n"),
        "{called}"
    );
    let batch = output("batch");
    assert!(
        batch.starts_with("[skipped a prompt of") && batch.contains(&format!("{GREETING}\n# Whales")),
        "{batch}"
    );
    assert!(cancelled.starts_with("Some(Cancelled)") && cancelled.contains(GREETING), "{cancelled}");
}
