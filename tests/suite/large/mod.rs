//! Models larger than a device (pipeline parallelism and expert streaming): wherever their parts lie, the logits have the
//! same bits.

mod plans;
mod ranks;
mod split;
mod streaming;

use minke_engine::{Engine, Event, PAGE_TOKENS, Request};
use minke_graph::{Home, Placement};
use minke_models::Sampling;
use minke_testing::placement::{SyntheticModel, load_model};
use minke_testing::{Device, Driver, Outcome, bits, greedy, random_tokens, scoring};

use crate::Suite;

pub fn register(suite: &mut Suite) {
    for preset in ["tiny", "v41-tiny"] {
        suite.on_both(&format!("large::no_placement_changes_a_bit/{preset}"), &[], move |device| {
            no_placement_changes_a_bit(&format!("--preset {preset} --experts 24 --drafter dspark"), device);
        });
    }
    for register in [plans::register, ranks::register, split::register, streaming::register] {
        register(suite);
    }
}

/// Runs three drafted answers at once, and then a next turn from the prefix cache. Returns every token event, with its
/// logprobs, and the bits of the next turn's logits.
fn run_workload(engine: &mut Engine) -> (Vec<String>, Vec<u32>) {
    let mut generation = greedy(9);
    generation.sampling = Sampling::at(8.0);
    generation.logprobs = Some(3);
    let prompts = [70, 9, 33].map(|len| random_tokens(len as u64, len));
    let started = prompts.each_ref().map(|ids| engine.start(Request::answer(ids, generation.clone())));
    let events = engine.drain();
    let outcomes = started.map(|sequence| Outcome::of(sequence, &events));
    assert!(
        outcomes.iter().flat_map(|outcome| &outcome.drafts).any(|&[_, accepted]| accepted > 0),
        "{outcomes:?}"
    );

    let tokens = started.iter().flat_map(|sequence| events.iter().filter(move |(id, _)| id == sequence));
    let tokens = tokens
        .filter(|(_, event)| matches!(event, Event::Token { .. }))
        .map(|(_, event)| format!("{event:?}"));
    let turn = [&prompts[0][..], &outcomes[0].tokens, &random_tokens(1, 5)].concat();
    let next = engine.serve(scoring(&turn, turn.len(), turn.len() - 2));
    assert!(next.cached >= 78, "{}", next.cached);
    (tokens.collect(), bits(&next.logits))
}

/// The cuts fall where it matters: V4.1's layer 1 writes the compressed entries that layer 2 reads, and layer 4 those of
/// all later layers.
fn no_placement_changes_a_bit(options: &str, device: &Device) {
    let synthetic = SyntheticModel::new(options);
    let run = |backends, placement| {
        let mut engine = synthetic.engine(backends, placement, |s| {
            s.sequences = 3;
            s.chunk = 16;
            s.context = Some(256);
            s.pool = 6 * PAGE_TOKENS;
        });
        run_workload(&mut engine)
    };
    let expected = run(vec![device.open()], Placement::default());
    let last = load_model(&synthetic.path).0.info().layers - 1;
    let fewest = synthetic.homes(Home::Slots);
    let two = || vec![device.open(), synthetic.remote(device.open())];
    assert!(run(two(), Placement { cuts: vec![2], ..fewest }) == expected, "split and streamed");
    let three = vec![device.open(), device.open(), synthetic.remote(device.open())];
    assert!(run(three, Placement::cut_at(&[2, last])) == expected, "split");
    assert!(run(vec![device.open()], synthetic.homes(|k| Home::Slots(k + 7))) == expected, "streamed");
    if let Device::Cpu = device {
        assert!(run(two(), synthetic.homes(|_| Home::Host)) == expected, "with experts on the host");
    }
}
