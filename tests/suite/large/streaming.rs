//! Expert streaming: what is read from disk, and what a failing file does.

use std::fs::File;
use std::io::Write;

use minke_engine::{Finish, Request};
use minke_gpu::{Kernels, Stress};
use minke_graph::Home;
use minke_testing::placement::SyntheticModel;
use minke_testing::{
    Device, Driver, Outcome, Recorded, bits, fixture, greedy, random_tokens, read_npy, rewrite_header,
    scoring, scratch,
};
use serde_json::json;

use crate::common::minke;
use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    // Windows lets no mapped file shrink.
    if cfg!(unix) {
        tests!(suite.on_both([]): a_file_that_shrinks_fails_only_the_request);
    }
    tests!(suite.on_both([]): experts_without_a_shared_one_are_streamed_and_offloaded_alike);
    tests!(suite.on_all([]): experts_in_three_planes_and_at_odd_offsets_stream_alike);
    tests!(suite.add([Need::Adapter]): a_lost_wave_is_noticed, experts_on_the_cpu_give_the_references_logits);
}

fn experts_in_three_planes_and_at_odd_offsets_stream_alike(device: &Device) {
    let synthetic = SyntheticModel::new("--recipe mlx-2bit-dq --layers 4 --experts 12");
    rewrite_header(&synthetic.path.join("model.safetensors"), 3, |_| {});
    let stress = Stress { guards: true, window_bytes: Some(256 << 10), ..Stress::default() };
    let [resident, streamed] = [Home::Device, Home::Slots(5)].map(|home| {
        let mut engine =
            synthetic.engine(vec![device.open_under(stress)], synthetic.homes(|_| home), |s| s.chunk = 16);
        bits(&engine.logits(&random_tokens(0, 14), 12))
    });
    assert!(resident == streamed);
}

fn experts_without_a_shared_one_are_streamed_and_offloaded_alike(device: &Device) {
    // In Granite's files, an expert's gate and up matrices are the halves of one slice of a stacked tensor.
    let model = SyntheticModel::at(fixture("decoders/granite-moe"));
    let logits = |backends, home| {
        let mut engine = model.engine(backends, model.homes(|_| home), |s| s.chunk = 16);
        bits(&engine.logits(&random_tokens(0, 24), 20))
    };
    let resident = logits(vec![device.open()], Home::Device);
    assert!(logits(vec![device.open()], Home::Slots(2)) == resident);
    if let Device::Cpu = device {
        assert!(logits(vec![device.open(), device.open()], Home::Host) == resident);
    }
}

/// The file loses all its weights, so a mapping that was touched would end the tests with a signal.
fn a_file_that_shrinks_fails_only_the_request(device: &Device) {
    let synthetic = SyntheticModel::new("--experts 24 --layers 0,4");
    let ids = random_tokens(0, 12);
    let mut engine = synthetic.engine(vec![device.open()], synthetic.homes(Home::Slots), |_| {});
    let expected = bits(&engine.logits(&ids, 10));
    let bytes = std::fs::read(&synthetic.path).unwrap();
    let mut file = File::options().append(true).open(&synthetic.path).unwrap();
    file.set_len(0).unwrap();
    let failed = Outcome::of(engine.start(Request::answer(&random_tokens(1, 9), greedy(3))), &engine.drain());
    let message = failed.end.unwrap().unwrap_err();
    assert!(message.contains("model.gguf any more: it has shrunk; check"), "{message}");

    // A removed file stays readable for as long as it is open.
    file.write_all(&bytes).unwrap();
    std::fs::remove_file(&synthetic.path).unwrap();
    assert!(bits(&engine.logits(&ids, 10)) == expected && engine.stats().device_restarts == 0);
}

/// The first three submissions run up to MoE routing, run the shared expert, and run the first wave of streamed experts.
fn a_lost_wave_is_noticed() {
    let synthetic = SyntheticModel::new("--layers 0");
    for lost in 0..3 {
        let stress = Stress { lose_submission: Some(lost), ..Stress::default() };
        let backend = Device::Wgpu(Kernels::Auto).open_under(stress);
        let mut engine = synthetic.engine(vec![backend], synthetic.homes(Home::Slots), |_| {});
        let [first, second] = [(); 2].map(|()| engine.start(scoring(&[7], 1, 0)));
        let events = engine.drain();
        assert!(Outcome::of(first, &events).end.unwrap().unwrap_err().contains("did not finish"), "{lost}");
        assert_eq!(Outcome::of(second, &events).end, Some(Ok(Finish::Stop)));
    }
}

fn experts_on_the_cpu_give_the_references_logits() {
    let recorded = Recorded::from_fixture(fixture("v4"), "v4");
    let folder = scratch();
    let [tokens, out] = ["tokens.json", "out.npy"].map(|name| folder.path().join(name));
    std::fs::write(&tokens, json!(recorded.tokens).to_string()).unwrap();
    let command =
        minke("logits --backend wgpu --precision exact --cpu-moe --prefill 290 --tokens").arg(tokens);
    let (_, log) = command.arg("--out").arg(&out).model(&recorded.model).both();
    assert!(log.contains("experts: on the CPU, for"), "{log}");
    recorded.assert_exact(&read_npy(&out));
}
