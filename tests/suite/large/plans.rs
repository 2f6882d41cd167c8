//! What the plan chooses for V4-Flash in 2 bits, and what it refuses.

use crate::common::minke;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]): impossible_splits_across_devices_are_named);
}

fn impossible_splits_across_devices_are_named() {
    let run = |options: &str| minke(&format!("{options} -m synth:tiny:2"));
    for cuts in ["0", "2", "1,1"] {
        run(&format!("run Hi --device 0,0 --split-at {cuts}"))
            .fails("does not suit 2 devices", "from 1 to 1");
    }
    run("run Hi --device 0,0,0").fails("cannot share 2 layers", "fewer");
    run("run Hi --device 0,9").fails("no adapter matches", "--device");
    run("profile --device 0,0").fails("on one device", "only one");
    run("profile --experts disk").fails("every expert on the device", "drop --experts");
}
