//! Pipeline parallelism: what is sent between devices, and what does not depend on where the layers are split.

use minke_engine::Finish;
use minke_gpu::{Kernels, Stress};
use minke_graph::Placement;
use minke_testing::placement::SyntheticModel;
use minke_testing::{Device, Driver, Outcome, fixture, random_tokens, scoring};

use crate::common::minke;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.add([Need::Adapter]): two_adapters_answer_as_one, a_failed_device_elsewhere_is_rebuilt);
}

fn two_adapters_answer_as_one() {
    let run = |devices: &str| {
        minke(&format!("run Hi -n 12 --seed 1 --device {devices}")).model(&fixture("trained")).both()
    };
    let (one, _) = run("0");
    let (two, log) = run("0,0");
    assert!(one == two && log.matches("running on").count() == 2 && log.contains(", with layer"), "{log}");
}

fn a_failed_device_elsewhere_is_rebuilt() {
    let synthetic = SyntheticModel::new("--layers 0,0");
    let wgpu = Device::Wgpu(Kernels::Auto);
    let failing = synthetic.remote(wgpu.open_under(Stress { lose_device: Some(0), ..Stress::default() }));
    let mut engine = synthetic.engine(vec![wgpu.open(), failing], Placement::cut_at(&[1]), |s| s.chunk = 4);
    let [first, second] = [(); 2].map(|()| engine.start(scoring(&random_tokens(0, 14), 14, 13)));
    let events = engine.drain();
    assert!(Outcome::of(first, &events).end.unwrap().unwrap_err().starts_with("on rank 1, "));
    assert_eq!(
        (Outcome::of(second, &events).end, engine.stats().device_restarts),
        (Some(Ok(Finish::Stop)), 1)
    );
}
