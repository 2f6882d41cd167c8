//! Bad input gets one line that names the cause and the way out.

use minke_testing::fixture;

use crate::common::minke;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]): an_unknown_adapter);
}

fn an_unknown_adapter() {
    minke("run Hi --device abacus").model(&fixture("v4")).fails("no adapter matches \"abacus\"", "0 for ");
}
