//! The prefix cache, in memory and on disk: what it saves, and what may happen to its folder.

use minke_engine::{Engine, Request, Reuse};
use minke_gpu::Kernels;
use minke_testing::prefixes::load_with_disk_cache;
use minke_testing::{Device, Driver, bits, distance, fixture, greedy, random_tokens, scoring, scratch};

use crate::support::Need;
use crate::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.on_both([]): a_repeated_prompt_costs_one_token_and_a_changed_message_only_itself);
    tests!(suite.add([Need::Adapter]): another_devices_entries_count_only_with_reuse_all);
}

fn a_repeated_prompt_costs_one_token_and_a_changed_message_only_itself(device: &Device) {
    let lengths = [2, 5, 127, 128, 129, 130, 256, 257, 258, 400];
    for (model, lengths) in [("v4", &lengths[..]), ("llama", &lengths[6..9])] {
        let folder = scratch();
        let start = || load_with_disk_cache(&fixture(model), device, folder.path(), Reuse::All);
        // The last message starts two thirds in.
        let ask = |engine: &mut Engine, len: usize, wording: u64| {
            let ids =
                [random_tokens(len as u64, 2 * len / 3), random_tokens(1000 + wording, len - 2 * len / 3)]
                    .concat();
            let outcome = engine.serve(Request {
                boundaries: vec![len / 3, 2 * len / 3],
                ..Request::answer(&ids, greedy(3))
            });
            (outcome.cached, outcome.tokens)
        };
        let mut first = start();
        let mut answers = Vec::new();
        for &len in lengths {
            let (cached, answer) = ask(&mut first, len, 0);
            assert_eq!(
                (cached, ask(&mut first, len, 0), ask(&mut first, len, 1).0),
                (0, (len - 1, answer.clone()), 2 * len / 3)
            );
            answers.push(answer);
        }
        let mut restarted = start();
        for (&len, answer) in lengths.iter().zip(answers) {
            assert_eq!(
                (ask(&mut restarted, len, 2).0, ask(&mut restarted, len, 0)),
                (2 * len / 3, (len - 1, answer))
            );
        }
    }
}

fn another_devices_entries_count_only_with_reuse_all() {
    let folder = scratch();
    let ids = random_tokens(0, 300);
    let wgpu = Device::Wgpu(Kernels::Auto);
    let start = |device, reuse| load_with_disk_cache(&fixture("v4"), device, folder.path(), reuse);
    let on_cpu = start(&Device::Cpu, Reuse::All).serve(scoring(&ids, 300, 299));
    let mixed = start(&wgpu, Reuse::All).serve(scoring(&ids, 300, 299));
    assert!(mixed.cached == 299 && distance(&mixed.logits[0], &on_cpu.logits[0]) < 1e-3);

    // Entries that the adapter built on top of the CPU's must not count as computed by the adapter.
    let longer = [&ids[..], &[7]].concat();
    let matching = start(&wgpu, Reuse::default()).serve(scoring(&longer, 301, 300));
    assert!(
        matching.cached == 0
            && bits(&matching.logits) == bits(&start(&wgpu, Reuse::Off).logits(&longer, 301)[300..])
    );
}
