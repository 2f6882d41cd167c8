//! A fault ends the requests that it touches, and nothing else.

use std::sync::{Arc, LazyLock};

use minke_engine::Request;
use minke_testing::{Device, Driver, engine, fixture, greedy, settings};

#[test]
fn the_machine_is_kept_awake_only_while_there_are_sequences() {
    static LOCK: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
    let holders = || Arc::strong_count(&LOCK) - 1;
    let settings = settings(|settings| settings.keep_awake = Some(|| Box::new(LOCK.clone())));
    let mut engine = engine(&fixture("llama"), [Device::Cpu.open()], &settings);
    assert_eq!(holders(), 0);
    engine.start(Request::answer(&[1, 2], greedy(5)));
    engine.steps(2);
    assert_eq!(holders(), 1);
    engine.drain();
    assert_eq!(holders(), 0);
}
